//! The stock `azure.json`.

use std::collections::BTreeMap;

use cloudseed_core::text::clip;
use secrecy::SecretString;
use serde_json::Value;

use crate::{
    arm::{Id, Name, is_name, name},
    tags::{self, TagPolicy},
};

const SIZE_LIMIT: usize = 256 << 10;

#[derive(Debug, PartialEq, Eq)]
pub struct Cloud {
    names: &'static [&'static str],
    pub authority: &'static str,
    pub endpoint: &'static str,
    pub audience: &'static str,
}

const PUBLIC: Cloud = Cloud {
    names: &["AzurePublicCloud", "AzureCloud"],
    authority: "https://login.microsoftonline.com",
    endpoint: "https://management.azure.com",
    audience: "https://management.core.windows.net/",
};
const US_GOVERNMENT: Cloud = Cloud {
    names: &["AzureUSGovernmentCloud", "AzureUSGovernment"],
    authority: "https://login.microsoftonline.us",
    endpoint: "https://management.usgovcloudapi.net",
    audience: "https://management.core.usgovcloudapi.net/",
};
const CHINA: Cloud = Cloud {
    names: &["AzureChinaCloud"],
    authority: "https://login.chinacloudapi.cn",
    endpoint: "https://management.chinacloudapi.cn",
    audience: "https://management.core.chinacloudapi.cn/",
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolType {
    /// `nodeIPConfiguration`: each NIC names its pools.
    Nics,
    /// `nodeIP`: the pool lists addresses.
    Addresses,
}

#[derive(Debug)]
pub struct Config {
    pub cloud: &'static Cloud,
    pub tenant: String,
    pub client: String,
    /// None with workload identity.
    pub secret: Option<SecretString>,
    pub location: String,
    /// Where the machines are.
    pub group: Id,
    /// The group of the same name in the subscription of network resources: where public IPs are by default.
    pub network_group: Id,
    pub balancer_group: Id,
    pub balancer_name: Option<String>,
    pub vnet: Option<Id>,
    pub subnet: Option<String>,
    pub security_group: Option<Id>,
    pub route_table: Option<Id>,
    /// `vmType: standard`, whose principal may have no right to list scale sets.
    pub standard_vms: bool,
    pub pool_type: PoolType,
    pub exclude_control_plane: bool,
    pub disable_outbound_snat: bool,
    pub preconfigured_public: bool,
    pub preconfigured_internal: bool,
    /// The port and path of the one probe for all Services with the Cluster policy.
    pub shared_probe: Option<(u16, String)>,
    pub mutable_ip_tags: bool,
    pub tags: TagPolicy,
    pub grace_seconds: u32,
}

impl Config {
    /// The error names the key and the remedy, and quotes no value: after a slip, any may hold the secret.
    pub fn parse(text: &str) -> Result<Self, String> {
        let file = File::parse(text)?;
        let cloud = cloud(&file)?;
        refuse_other_layouts(&file)?;
        let secret = secret(&file)?;
        let tenant = file.required("tenantId")?;
        if file.name("networkResourceTenantID")?.is_some_and(|other| !other.eq_ignore_ascii_case(&tenant)) {
            return Err("network resources in another tenant are not supported; remove networkResourceTenantID".into());
        }
        let (subscription, group) = (file.required("subscriptionId")?, file.required("resourceGroup")?.to_lowercase());
        let network = file.name("networkResourceSubscriptionID")?.unwrap_or_else(|| subscription.clone());
        let group_in = |key| Ok::<_, String>(Id::of_group(&network, file.name(key)?.as_ref().unwrap_or(&group)));
        let resource = |key, group_key, collection| {
            let collection = group_in(group_key)?.network(collection);
            Ok::<_, String>(file.name(key)?.map(|name| collection.join(&name)))
        };
        let pools = [("nodeIPConfiguration", PoolType::Nics), ("nodeIP", PoolType::Addresses)];
        let sides = [("external", (true, false)), ("internal", (false, true)), ("all", (true, true))];
        let (preconfigured_public, preconfigured_internal) =
            file.choice("preConfiguredBackendPoolLoadBalancerTypes", &sides)?.unwrap_or_default();
        let vm_types = [("vmss", false), ("standard", true), ("vmssflex", false)];
        Ok(Self {
            cloud,
            tenant,
            client: file.required("aadClientId")?,
            secret,
            location: region(&file)?,
            group: Id::of_group(&subscription, &group),
            network_group: Id::of_group(&network, &group),
            balancer_group: group_in("loadBalancerResourceGroup")?,
            balancer_name: file.name("loadBalancerName")?,
            vnet: resource("vnetName", "vnetResourceGroup", "virtualNetworks")?,
            subnet: file.name("subnetName")?,
            security_group: resource("securityGroupName", "securityGroupResourceGroup", "networkSecurityGroups")?,
            route_table: resource("routeTableName", "routeTableResourceGroup", "routeTables")?,
            standard_vms: file.choice("vmType", &vm_types)?.unwrap_or_default(),
            pool_type: file.choice("loadBalancerBackendPoolConfigurationType", &pools)?.unwrap_or(PoolType::Nics),
            exclude_control_plane: file.flag("excludeMasterFromStandardLB")?.unwrap_or(true),
            disable_outbound_snat: file.is_on("disableOutboundSNAT")?,
            preconfigured_public,
            preconfigured_internal,
            shared_probe: shared_probe(&file)?,
            mutable_ip_tags: file.is_on("enableIPTagMutationForExistingPublicIP")?,
            tags: tag_policy(&file)?,
            grace_seconds: file.number("nodeInstanceNotFoundGracePeriodInSeconds")?.unwrap_or_default(),
        })
    }
}

/// `West Europe` as `westeurope`.
pub fn location(text: &str) -> String {
    text.to_lowercase().replace(' ', "")
}

fn region(file: &File) -> Result<String, String> {
    let region = location(&file.text("location")?.ok_or("location is missing")?);
    let is_plain = region.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_plain.then_some(region).ok_or_else(|| "location must be a region's name, such as westeurope".to_owned())
}

fn cloud(file: &File) -> Result<&'static Cloud, String> {
    let clouds = [&PUBLIC, &US_GOVERNMENT, &CHINA].into_iter();
    let names: Vec<_> = clouds.flat_map(|cloud| cloud.names.iter().map(move |name| (*name, cloud))).collect();
    let cloud = file.choice("cloud", &names)?.unwrap_or(&PUBLIC);
    match file.text("resourceManagerEndpoint")? {
        Some(url) if !url.trim_end_matches('/').eq_ignore_ascii_case(cloud.endpoint) => {
            Err("a config cannot choose its own endpoint; remove resourceManagerEndpoint and set cloud, or ask the \
             operator's owner for --azure-endpoint"
                .into())
        }
        _ => Ok(cloud),
    }
}

fn refuse_other_layouts(file: &File) -> Result<(), String> {
    let keep_stock = "or keep the stock controller for this cluster";
    if file.text("loadBalancerSku")?.is_some_and(|sku| !sku.eq_ignore_ascii_case("standard")) {
        return Err(format!(
            "only loadBalancerSku standard is supported; upgrade the load balancers and public IPs to Standard and \
             set it to that, {keep_stock}"
        ));
    }
    let several = "multipleStandardLoadBalancerConfigurations";
    let layouts = [
        (several, file.get(several).is_some_and(|list| list.as_array().is_none_or(|list| !list.is_empty()))),
        ("enableMultipleStandardLoadBalancers", file.is_on("enableMultipleStandardLoadBalancers")?),
        ("serviceGatewayEnabled", file.is_on("serviceGatewayEnabled")?),
        ("extendedLocationName", file.text("extendedLocationName")?.is_some()),
    ];
    match layouts.into_iter().find(|(_, used)| *used) {
        Some((key, _)) => Err(format!(
            "{key} is not supported: there is one public and one internal load balancer, in the region itself; \
             move to that layout and remove the key, {keep_stock}"
        )),
        None => Ok(()),
    }
}

fn secret(file: &File) -> Result<Option<SecretString>, String> {
    let remedy = "set aadClientId and aadClientSecret to those of a service principal";
    let secret = file.text("aadClientSecret")?;
    if file.is_on("useFederatedWorkloadIdentityExtension")? {
        Ok(None)
    } else if file.is_on("useManagedIdentityExtension")? || secret.as_deref() == Some("msi") {
        Err(format!(
            "a managed identity would be that of the operator's host, not this cluster's; set \
             useManagedIdentityExtension to false, and {remedy}"
        ))
    } else if file.text("aadClientCertPath")?.is_some() {
        Err(format!("a config cannot name a file of the operator's; remove aadClientCertPath, and {remedy}"))
    } else {
        secret.map(|secret| Some(secret.into())).ok_or_else(|| format!("aadClientSecret is missing; {remedy}"))
    }
}

fn shared_probe(file: &File) -> Result<Option<(u16, String)>, String> {
    let modes = [("servicenodeport", false), ("shared", true)];
    let shared = file.choice("clusterServiceLoadBalancerHealthProbeMode", &modes)?.unwrap_or_default();
    let port = file.number("clusterServiceSharedLoadBalancerHealthProbePort")?.filter(|port| *port != 0);
    let path = file.text("clusterServiceSharedLoadBalancerHealthProbePath")?;
    Ok(shared.then(|| (port.unwrap_or(10256), path.unwrap_or_else(|| "/healthz".to_owned()))))
}

fn tag_policy(file: &File) -> Result<TagPolicy, String> {
    let listed = file.text("tags")?.unwrap_or_default();
    let mut wanted =
        tags::parse(&listed).map_err(|_| "tags has a malformed entry; write key=value, separated by commas")?;
    if let Some(map) = file.get("tagsMap") {
        for (key, value) in map.as_object().ok_or("tagsMap must map keys to text")? {
            wanted.insert(name(key.trim()), scalar(value).ok_or("tagsMap must map keys to text")?);
        }
    }
    wanted.remove(&name(""));
    let prefixes = file.text("systemTags")?.unwrap_or_default();
    let kept_prefixes = prefixes.split(',').map(str::trim).filter(|p| !p.is_empty()).map(str::to_owned).collect();
    Ok(TagPolicy { wanted, kept_prefixes })
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// The keys that are set. Null and empty text count as unset.
struct File(BTreeMap<Name, Value>);

impl File {
    fn parse(text: &str) -> Result<Self, String> {
        if text.len() > SIZE_LIMIT {
            return Err(format!("the file is larger than {} KiB", SIZE_LIMIT >> 10));
        }
        let text = text.trim_start_matches('\u{feff}');
        // The parsers' own messages quote the file.
        let value = serde_json::from_str::<Value>(text).or_else(|_| serde_saphyr::from_str(text)).map_err(|error| {
            let place = error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
            format!("the file is neither JSON nor YAML{}", place.unwrap_or_default())
        })?;
        let Value::Object(object) = value else {
            return Err("the file must be a JSON or YAML object; check that it is not base64-encoded twice".into());
        };
        // YAML takes a JSON comment, or a curly quote, for part of the next key, which would then be passed over.
        if object.keys().any(|key| key.contains(['"', '“', '”'])) {
            return Err("a key has a quotation mark in it; remove // and /* comments, and use straight quotes".into());
        }
        // A stock image gets the same file, and Go takes some other letters for s and k, as in a refused setting's name.
        if object.keys().any(|key| !key.is_ascii() || key == "<<") {
            return Err("a key has a character that is not ASCII, or is a YAML merge; type each key plainly".into());
        }
        let mut keys = BTreeMap::new();
        for (key, value) in object.into_iter().filter(|(_, v)| !v.is_null() && scalar(v).as_deref() != Some("")) {
            if keys.insert(name(&key), value.clone()).is_some_and(|other| other != value) {
                return Err(format!("{} is set twice, in different letter case; remove one", clip(&key, 60)));
            }
        }
        Ok(Self(keys))
    }

    fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(&name(key))
    }

    fn text(&self, key: &str) -> Result<Option<String>, String> {
        self.get(key).map(|value| scalar(value).ok_or_else(|| format!("{key} must be a single value"))).transpose()
    }

    fn name(&self, key: &str) -> Result<Option<String>, String> {
        match self.text(key)? {
            Some(text) if !is_name(&text) => {
                Err(format!("{key} must be a bare name or GUID, of letters, digits and the characters - _ . ( )"))
            }
            text => Ok(text),
        }
    }

    fn required(&self, key: &str) -> Result<String, String> {
        self.name(key)?.ok_or_else(|| format!("{key} is missing"))
    }

    fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, String> {
        let Some(text) = self.text(key)? else { return Ok(None) };
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text));
        chosen.map(|(_, value)| Some(*value)).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            format!("the value of {key} is not supported; use one of {}", names.join(", "))
        })
    }

    fn flag(&self, key: &str) -> Result<Option<bool>, String> {
        self.choice(key, &[("true", true), ("false", false)])
    }

    fn is_on(&self, key: &str) -> Result<bool, String> {
        Ok(self.flag(key)?.unwrap_or_default())
    }

    fn number<T: std::str::FromStr>(&self, key: &str) -> Result<Option<T>, String> {
        let parse = |text: String| text.parse().map_err(|_| format!("{key} must be a whole number in its range"));
        self.text(key)?.map(parse).transpose()
    }
}
