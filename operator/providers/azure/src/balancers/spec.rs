//! What one Service asks for, read from it alone.

use std::{collections::BTreeSet, net::IpAddr};

use cloudseed_core::{
    finding::{Finding, reason},
    model::{IpFamily, Protocol, Service},
    text::clip,
};
use ipnet::IpNet;

use super::{
    annotations::{self as a, Annotation, Annotations},
    names::{Names, Side},
    rules::{self, Listeners},
};
use crate::{
    arm::{Id, is_name, name},
    config::Config,
    resources::{Access, CLUSTER_TAG, DNS_TAG, SERVICE_TAG},
    tags::{self, Tags},
};

/// Azure's limit for a whole security group.
const SOURCE_LIMIT: usize = 4000;
const SERVICE_TAG_LIMIT: usize = 100;

pub struct Spec {
    pub side: Side,
    pub names: Names,
    /// One for each of its families, IPv4 first.
    pub halves: Vec<Half>,
    /// None leaves it as found, as with `ip_tags`.
    pub dns_label: Option<String>,
    pub public_ip_tags: Tags,
    pub ip_tags: Option<Tags>,
    pub additional_ips: Vec<IpAddr>,
    /// Whether the security rules name the Nodes and not the frontends.
    pub to_node_ports: bool,
    pub ipv4_access: Vec<Access>,
    pub ipv6_access: Vec<Access>,
    /// Findings that do not stop it.
    pub remarks: Vec<Finding>,
}

pub struct Half {
    pub family: IpFamily,
    pub wish: Wish,
    pub listeners: Listeners,
}

/// Where an address is to come from.
pub enum Wish {
    /// A public IP that is made for the Service.
    Managed {
        id: Id,
        prefix: Option<Id>,
    },
    Named(Id),
    AtAddress {
        collection: Id,
        address: IpAddr,
    },
    Private {
        subnet: Id,
        subnet_chosen: bool,
        address: Option<IpAddr>,
    },
}

pub fn invalid(service: &Service, message: impl AsRef<str>) -> Finding {
    Finding::new(service.object(), reason::INVALID_SERVICE, message)
}

/// Where the Service's public IPs are. A malformed annotation names no place, so it is passed over here.
pub fn public_ip_collection(service: &Service, config: &Config) -> Id {
    let group = Annotations::of(service).name(&a::PIP_GROUP).unwrap_or_default();
    let group = group.map_or(config.network_group.clone(), |g| Id::of_group(config.network_group.subscription(), g));
    group.network("publicIPAddresses")
}

/// Whether the Service pins this address or this public IP, however malformed the rest of it is.
pub fn pins(service: &Service, address: Option<IpAddr>, public_ip: Option<&Id>) -> bool {
    let annotations = Annotations::of(service);
    let addresses = [annotations.text(&a::IPV4), annotations.text(&a::IPV6), service.load_balancer_ip.as_deref()];
    let mut names = [&a::PIP_NAME, &a::PIP_NAME_IPV6].into_iter().filter_map(|key| annotations.text(key));
    addresses.into_iter().flatten().filter_map(|text| text.trim().parse().ok()).any(|ip| Some(ip) == address)
        || public_ip.is_some_and(|id| names.any(|name| name.eq_ignore_ascii_case(id.name())))
}

impl Spec {
    pub fn parse(service: &Service, config: &Config, cluster: &str) -> Result<Self, Finding> {
        let annotations = Annotations::of(service);
        annotations.check_keys()?;
        let side = if annotations.flag(&a::INTERNAL)? { Side::Internal } else { Side::Public };
        if side == Side::Internal
            && service.annotations.iter().any(|(k, v)| k.ends_with(a::INTERNAL.key) && v != "true")
        {
            let remedy = "the stock controller takes only an exact true for internal, so write true or false";
            return Err(annotations.invalid(&a::INTERNAL, remedy));
        }
        let subnet = if side == Side::Internal { annotations.name(&a::SUBNET)? } else { None };
        let names = Names::new(service, subnet);
        let mut families = BTreeSet::from_iter(service.ip_families.iter().copied());
        if families.is_empty() {
            families.insert(IpFamily::IPv4);
        }
        let mut halves = Vec::new();
        for family in families {
            let address = pinned_address(service, family)?;
            let wish = match side {
                Side::Public => public_wish(service, config, &names, cluster, family, address)?,
                Side::Internal => {
                    let (vnet, name) =
                        config.vnet.as_ref().zip(subnet.or(config.subnet.as_deref())).ok_or_else(|| {
                            invalid(
                                service,
                                "an internal Service needs vnetName and subnetName in azure.json; set them",
                            )
                        })?;
                    Wish::Private { subnet: vnet.child("subnets", name), subnet_chosen: subnet.is_some(), address }
                }
            };
            halves.push(Half {
                family,
                wish,
                listeners: rules::listeners(service, config, cluster, &names, side, family)?,
            });
        }
        let (to_node_ports, mut remarks) = (annotations.flag(&a::NO_FLOATING_IP)?, Vec::new());
        let [ipv4_access, ipv6_access] = access(service, side, to_node_ports, &mut remarks)?;
        let tags = |key| annotations.parsed(key, "write key=value pairs, separated by commas", |t| tags::parse(t).ok());
        let public_ip_tags = tags(&a::PIP_TAGS)?.unwrap_or_default();
        if [SERVICE_TAG, CLUSTER_TAG, DNS_TAG].iter().any(|[key, _]| public_ip_tags.contains_key(&name(*key))) {
            return Err(annotations.invalid(&a::PIP_TAGS, "the tags k8s-azure-* record the owner, so remove them"));
        }
        Ok(Self {
            side,
            names,
            halves,
            dns_label: dns_label(annotations)?,
            public_ip_tags,
            ip_tags: tags(&a::PIP_IP_TAGS)?.or(annotations.given(&a::PIP_IP_TAGS).map(|_| Tags::new())),
            additional_ips: annotations.ips(&a::ADDITIONAL_IPS)?,
            to_node_ports,
            ipv4_access,
            ipv6_access,
            remarks,
        })
    }

    pub fn access(&self, family: IpFamily) -> &[Access] {
        if family == IpFamily::IPv4 { &self.ipv4_access } else { &self.ipv6_access }
    }
}

fn pinned_address(service: &Service, family: IpFamily) -> Result<Option<IpAddr>, Finding> {
    let of_family = |ip: &IpAddr| IpFamily::of(*ip) == family;
    let key = if family == IpFamily::IPv4 { &a::IPV4 } else { &a::IPV6 };
    let remedy = format!("write one {family:?} address");
    if let Some(ip) = Annotations::of(service).parsed(key, &remedy, |text| text.parse().ok().filter(of_family))? {
        return Ok(Some(ip));
    }
    let Some(text) = service.load_balancer_ip.as_deref().map(str::trim).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    match text.parse() {
        Ok(ip) if of_family(&ip) => Ok(Some(ip)),
        Ok(_) if service.ip_families.len() > 1 => Ok(None),
        _ => Err(invalid(service, format!("spec.loadBalancerIP is {:?}; {remedy}", clip(text, 60)))),
    }
}

fn public_wish(
    service: &Service,
    config: &Config,
    names: &Names,
    cluster: &str,
    family: IpFamily,
    address: Option<IpAddr>,
) -> Result<Wish, Finding> {
    let annotations = Annotations::of(service);
    let of_family = |ipv4: &'static Annotation, ipv6: &'static Annotation| {
        let has_own = service.ip_families.len() > 1 || annotations.text(ipv6).is_some();
        if family == IpFamily::IPv6 && has_own { ipv6 } else { ipv4 }
    };
    annotations.name(&a::PIP_GROUP)?;
    let collection = public_ip_collection(service, config);
    if let Some(name) = annotations.name(of_family(&a::PIP_NAME, &a::PIP_NAME_IPV6))? {
        return Ok(Wish::Named(collection.join(name)));
    }
    let is_prefix = |id: &Id| id.segments().count() == 8 && id.segments().all(is_name) && id.is_in("publicIPPrefixes");
    let remedy = "write the whole resource ID of a public IP prefix";
    let key = of_family(&a::PIP_PREFIX, &a::PIP_PREFIX_IPV6);
    let prefix = annotations.parsed(key, remedy, |text| Some(Id::new(text)).filter(is_prefix))?;
    Ok(match address.filter(|_| prefix.is_none()) {
        Some(address) => Wish::AtAddress { collection, address },
        None => Wish::Managed { id: collection.join(&names.public_ip(cluster, prefix.as_ref(), family)), prefix },
    })
}

fn dns_label(annotations: Annotations) -> Result<Option<String>, Finding> {
    let is_label = |label: &String| {
        (3..=63).contains(&label.len())
            && label.starts_with(|c: char| c.is_ascii_lowercase())
            && !label.ends_with('-')
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let remedy = "write 3 to 63 letters, digits and hyphens, from a letter to a letter or digit";
    let label = annotations.parsed(&a::DNS_LABEL, remedy, |text| Some(text.to_lowercase()).filter(is_label))?;
    Ok(label.or(annotations.given(&a::DNS_LABEL).map(str::to_owned)))
}

/// The security rules for IPv4 and for IPv6 destinations.
fn access(
    service: &Service,
    side: Side,
    to_node_ports: bool,
    remarks: &mut Vec<Finding>,
) -> Result<[Vec<Access>; 2], Finding> {
    let annotations = Annotations::of(service);
    let (ranges, mut tags) = (source_ranges(service)?, service_tags(annotations)?);
    let deny_all = annotations.flag(&a::DENY_ALL)?;
    if deny_all && ranges.is_empty() {
        let message = format!("annotation {} does nothing without source ranges; add some", a::DENY_ALL.key);
        remarks.push(Finding::new(service.object(), crate::reason::ANNOTATION_IGNORED, message));
    }
    if annotations.flag(&a::NO_SECURITY_RULES)? {
        return Ok(Default::default());
    }
    if side == Side::Public && ranges.is_empty() && tags.is_empty() {
        tags.insert("Internet");
    }
    let protocols = [(Protocol::Tcp, "Tcp"), (Protocol::Udp, "Udp"), (Protocol::Sctp, "*")];
    Ok([IpFamily::IPv4, IpFamily::IPv6].map(|family| {
        let of_family = ranges.iter().filter(|range| IpFamily::of(range.addr()) == family).map(IpNet::to_string);
        let sources = tags.iter().map(|tag| BTreeSet::from([(*tag).to_owned()])).chain([of_family.collect()]);
        let mut rules = Vec::new();
        for sources in sources.filter(|sources| !sources.is_empty()) {
            for (protocol, word) in protocols {
                let ports = service.ports.iter().filter(|port| port.protocol == protocol);
                let ports = ports.filter_map(|port| if to_node_ports { port.node_port } else { Some(port.port) });
                let (sources, ports) = (sources.clone(), ports.map(|port| port.to_string()).collect());
                rules.push(Access { allow: true, inbound: true, protocol: name(word), sources, ports });
            }
        }
        rules.retain(|rule| !rule.ports.is_empty());
        rules.extend((deny_all && !ranges.is_empty()).then(Access::deny_all));
        rules
    }))
}

/// Merged. An empty annotation is malformed, since reading it as "no limit" would open the ports.
fn source_ranges(service: &Service) -> Result<Vec<IpNet>, Finding> {
    let annotations = Annotations::of(service);
    let parse = |text: &str| match text.trim().parse::<IpNet>() {
        Ok(range) if range == range.trunc() => Ok(range),
        Ok(range) => {
            Err(format!("{range} has host bits set; write {} or {}", range.trunc(), IpNet::from(range.addr())))
        }
        Err(_) => Err(format!("{:?} is not a CIDR such as 192.0.2.0/24", clip(text, 60))),
    };
    let ranges: Result<Vec<_>, _> = service.source_ranges.iter().map(|text| parse(text)).collect();
    let mut ranges = ranges.map_err(|why| invalid(service, format!("in spec.loadBalancerSourceRanges, {why}")))?;
    for key in [&a::SOURCE_RANGES, &a::ALLOWED_RANGES] {
        let Some(list) = annotations.given(key) else { continue };
        if !service.source_ranges.is_empty() {
            return Err(annotations.invalid(key, "spec.loadBalancerSourceRanges is set too, so remove one of them"));
        }
        for text in list.split(',') {
            ranges.push(parse(text).map_err(|why| annotations.invalid(key, why))?);
        }
    }
    let ranges = IpNet::aggregate(&ranges);
    if ranges.len() > SOURCE_LIMIT {
        return Err(invalid(
            service,
            format!("a security group takes at most {SOURCE_LIMIT} source ranges; use fewer"),
        ));
    }
    Ok(ranges)
}

fn service_tags<'a>(annotations: Annotations<'a>) -> Result<BTreeSet<&'a str>, Finding> {
    let tags: BTreeSet<_> =
        annotations.given(&a::SERVICE_TAGS).iter().flat_map(|t| t.split(',')).map(str::trim).collect();
    let is_tag = |tag: &&str| tag.starts_with(|c: char| c.is_ascii_alphabetic()) && is_name(tag);
    if tags.len() > SERVICE_TAG_LIMIT || !tags.iter().all(is_tag) {
        let remedy = format!("write up to {SERVICE_TAG_LIMIT} service tags such as AzureCloud, separated by commas");
        return Err(annotations.invalid(&a::SERVICE_TAGS, remedy));
    }
    Ok(tags)
}

/// The floating-IP annotation, however malformed the rest of the Service is.
pub fn sends_to_node_ports(service: &Service) -> bool {
    Annotations::of(service).flag(&a::NO_FLOATING_IP).unwrap_or_default()
}

/// The additional IPs, however malformed the rest of the Service is.
pub fn additional_ips(service: &Service) -> Vec<IpAddr> {
    Annotations::of(service).ips(&a::ADDITIONAL_IPS).unwrap_or_default()
}
