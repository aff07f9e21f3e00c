//! What a Cluster API `Cluster` means. Its CCM is an add-on, so annotations say what no object does. Pure.

use serde_json::{Map, Value, json};

use super::{
    object::{Kind, Listing, Object},
    wanted::{DEFAULT_CLUSTER_NAME, Notice, Reason, Wanted, put},
};

const PAUSED: &str = "/spec/paused";
const INFRASTRUCTURE_KIND: &str = "/spec/infrastructureRef/kind";
const INFRASTRUCTURE_NAME: &str = "/spec/infrastructureRef/name";
const TOKEN_SECRET: &str = "/spec/hetznerSecretRef/name";
const TOKEN_KEY: &str = "/spec/hetznerSecretRef/key/hcloudToken";
const HAS_NETWORK: &str = "/spec/hcloudNetwork/enabled";
const NETWORK_ID: &str = "/status/networkStatus/id";

pub const CLUSTER: Kind = Kind {
    group: "cluster.x-k8s.io",
    name: "Cluster",
    plural: "clusters",
    namespaced: true,
    versions: &["v1beta2", "v1beta1"],
    fields: &[PAUSED, INFRASTRUCTURE_KIND, INFRASTRUCTURE_NAME],
};
pub const HETZNER_CLUSTER: Kind = Kind {
    group: "infrastructure.cluster.x-k8s.io",
    name: "HetznerCluster",
    plural: "hetznerclusters",
    fields: &[TOKEN_SECRET, TOKEN_KEY, HAS_NETWORK, NETWORK_ID],
    ..CLUSTER
};

const PAUSED_ANNOTATION: &str = "cluster.x-k8s.io/paused";
const PROVIDER: &str = "cloudseed.dev/provider";
const CLUSTER_NAME: &str = "cloudseed.dev/cluster-name";
const SECRET: &str = "cloudseed.dev/cloud-secret";
const SECRET_KEY: &str = "cloudseed.dev/cloud-secret-key";
const CREDENTIALS: &str = "cloudseed.dev/credentials-secret";
const WEBHOOK: &str = "cloudseed.dev/webhook";

pub fn is_paused(cluster: &Object) -> bool {
    cluster.flag(PAUSED) || cluster.annotation(PAUSED_ANNOTATION).is_some()
}

pub fn wanted(cluster: &Object, hetzner_clusters: &Listing) -> Result<Wanted, Notice> {
    let provider = provider(cluster)?;
    let file = |default_key| annotated_secret(cluster, default_key).map(|secret| json!({"configSecretRef": secret}));
    let settings = match provider.as_str() {
        "hetzner" => json!({"hetzner": hetzner(cluster, hetzner_clusters)?}),
        "azure" => json!({"azure": file("control-plane-azure.json")?}),
        "huawei" => json!({"huawei": file("cloud-config")?}),
        "webhook" => json!({"webhook": {"endpoint": required(cluster, WEBHOOK, "the name of one of the operator's")?}}),
        "aws" | "openstack" | "vsphere" | "gcp" => {
            let mut stock = file("config")?;
            put(&mut stock, &["name"], json!(provider));
            if let Some(name) = annotation(cluster, CREDENTIALS) {
                put(&mut stock, &["credentialsSecretRef", "name"], json!(secret_name(name)?));
            }
            json!({"stock": stock})
        }
        other => return Err(Reason::UnknownProvider.because(format!("{PROVIDER} is {other:?}, which is unknown"))),
    };
    let cluster_name = match required(cluster, CLUSTER_NAME, "the present CCM's --cluster-name, or else kubernetes") {
        // These name nothing after it. For the others a wrong guess would rebuild balancers.
        Err(_) if matches!(provider.as_str(), "hetzner" | "webhook") => DEFAULT_CLUSTER_NAME,
        name => name?,
    };
    let kubeconfig = json!({"name": format!("{}-kubeconfig", cluster.name()), "key": "value"});
    let spec = json!({"kubeconfigSecretRef": kubeconfig, "provider": settings});
    Ok(Wanted::new(cluster, cluster_name, spec))
}

fn provider(cluster: &Object) -> Result<String, Notice> {
    if let Some(name) = annotation(cluster, PROVIDER) {
        return Ok(name.to_ascii_lowercase());
    }
    let name = match cluster.text(INFRASTRUCTURE_KIND) {
        Some("HetznerCluster") => "hetzner",
        Some("AzureCluster") => "azure",
        Some("AWSCluster") => "aws",
        Some("OpenStackCluster") => "openstack",
        Some("VSphereCluster") => "vsphere",
        Some("GCPCluster") => "gcp",
        Some(kind) => {
            let message = format!("no provider is known for a {kind}; name one in the annotation {PROVIDER}");
            return Err(Reason::UnknownProvider.because(message));
        }
        None => return Err(Reason::Provisioning.because("spec.infrastructureRef is not set yet")),
    };
    Ok(name.to_owned())
}

fn hetzner(cluster: &Object, hetzner_clusters: &Listing) -> Result<Value, Notice> {
    let mut settings = Map::new();
    let mut token = annotation(cluster, SECRET).map(|_| annotated_secret(cluster, "token")).transpose()?;
    if cluster.text(INFRASTRUCTURE_KIND) == Some(HETZNER_CLUSTER.name) {
        let all = hetzner_clusters.as_ref().map_err(|why| Reason::MissingSetting.because(why))?;
        // A v1beta1 reference may name another namespace, whose objects are none of this cluster's business.
        let (namespace, name) = (cluster.key().0, cluster.text(INFRASTRUCTURE_NAME).unwrap_or_default());
        let absent = Reason::MissingSetting.because(format!("there is no HetznerCluster {name:?} in {namespace}"));
        let own = all.get(&(namespace, name.to_owned())).ok_or(absent)?;
        if token.is_none() {
            let (name, key) = (own.text(TOKEN_SECRET).unwrap_or_default(), own.text(TOKEN_KEY));
            token = Some(secret(name, key.unwrap_or("hcloud-token"))?);
        }
        if own.flag(HAS_NETWORK) {
            let id = own.field(NETWORK_ID).and_then(Value::as_u64);
            let id = id.ok_or_else(|| Reason::Provisioning.because("the HetznerCluster has no network yet"))?;
            // As text, since the schema's integers have 32 bits.
            settings.insert("network".to_owned(), id.to_string().into());
        }
    }
    settings.insert("tokenSecretRef".to_owned(), token.map_or_else(|| annotated_secret(cluster, "token"), Ok)?);
    Ok(settings.into())
}

fn annotation<'a>(cluster: &'a Object, key: &str) -> Option<&'a str> {
    cluster.annotation(key).filter(|text| !text.is_empty())
}

fn required<'a>(cluster: &'a Object, key: &str, what: &str) -> Result<&'a str, Notice> {
    annotation(cluster, key)
        .ok_or_else(|| Reason::MissingSetting.because(format!("set the annotation {key} to {what}")))
}

fn annotated_secret(cluster: &Object, default_key: &str) -> Result<Value, Notice> {
    let name = required(cluster, SECRET, "the name of the Secret with the cloud's config or token")?;
    secret(name, annotation(cluster, SECRET_KEY).unwrap_or(default_key))
}

fn secret(name: &str, key: &str) -> Result<Value, Notice> {
    Ok(json!({"name": secret_name(name)?, "key": key}))
}

fn secret_name(name: &str) -> Result<&str, Notice> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    if name.is_empty() || !name.chars().all(allowed) {
        return Err(Reason::InvalidSetting.because(format!("{name:?} names no Secret in the cluster's own namespace")));
    }
    Ok(name)
}
