//! What a KKP `Cluster` means: the settings with which KKP itself starts the cluster's CCM. Pure.

use std::collections::BTreeSet;

use cloudseed_core::text::some_of;
use serde_json::{Value, json};

use super::{
    object::{Kind, Listing, Object},
    selector::is_label_value,
    wanted::{DEFAULT_CLUSTER_NAME, Notice, Reason, Wanted, put},
};

const PAUSE: &str = "/spec/pause";
const EXTERNAL_PROVIDER: &str = "/spec/features/externalCloudProvider";
const NAMED_CLUSTER: &str = "/spec/features/ccmClusterName";
const PROVIDER: &str = "/spec/cloud/providerName";
const DATACENTER: &str = "/spec/cloud/dc";
const HETZNER_NETWORK: &str = "/spec/cloud/hetzner/network";
const POD_CIDRS: &str = "/spec/clusterNetwork/pods/cidrBlocks";
const NAMESPACE: &str = "/status/namespaceName";
const DATACENTERS: &str = "/spec/datacenters";

pub const CLUSTER: Kind = Kind {
    group: "kubermatic.k8c.io",
    name: "Cluster",
    plural: "clusters",
    namespaced: false,
    versions: &["v1"],
    fields: &[PAUSE, EXTERNAL_PROVIDER, NAMED_CLUSTER, PROVIDER, DATACENTER, HETZNER_NETWORK, POD_CIDRS, NAMESPACE],
};
pub const SEED: Kind = Kind { name: "Seed", plural: "seeds", namespaced: true, fields: &[DATACENTERS], ..CLUSTER };

/// KKP removes it once it has asked for the deletion of every Service of type LoadBalancer.
pub const SERVICES_FINALIZER: &str = "kubermatic.k8c.io/cleanup-in-cluster-lb";
const CREDENTIALS: &str = "cloud-credentials";
const DATACENTER_LABEL: &str = "cloudseed.dev/datacenter";

pub fn namespace(cluster: &str) -> String {
    format!("cluster-{cluster}")
}

pub fn is_paused(cluster: &Object) -> bool {
    cluster.flag(PAUSE)
}

pub fn wanted(cluster: &Object, seeds: &Listing) -> Result<Wanted, Notice> {
    let flagged_name = if cluster.flag(NAMED_CLUSTER) { cluster.name() } else { DEFAULT_CLUSTER_NAME };
    let cloud_config = json!({"name": "cloud-config", "key": "config"});
    let (cluster_name, mut spec) = match cluster.text(PROVIDER).unwrap_or_default() {
        "hetzner" => (DEFAULT_CLUSTER_NAME, json!({"provider": {"hetzner": hetzner(cluster, seeds)?}})),
        "azure" => {
            // KKP's addon cloud-node-manager goes on initialising the Nodes.
            let controllers = json!({"nodes": "Disabled"});
            (
                flagged_name,
                json!({"provider": {"azure": {"configSecretRef": cloud_config}}, "controllers": controllers}),
            )
        }
        name @ ("aws" | "openstack" | "vsphere" | "gcp") => {
            let mut stock = json!({"name": name, "configSecretRef": cloud_config});
            // The other two have their login in the cloud config.
            if matches!(name, "aws" | "gcp") {
                put(&mut stock, &["credentialsSecretRef", "name"], json!(CREDENTIALS));
            }
            let mut spec = json!({"provider": {"stock": stock}});
            // Only GCP's CCM keeps routes, and it always gets the cluster's name.
            if let Some(cidr) = pod_cidrs(cluster).find(|cidr| name == "gcp" && !cidr.contains(':')) {
                put(&mut spec, &["controllers", "routes", "clusterCIDRs"], json!([cidr]));
            }
            (if name == "gcp" { cluster.name() } else { flagged_name }, spec)
        }
        other => {
            let message = format!("cloudseed has no provider for {other:?}; leave the cluster out with the selector");
            return Err(Reason::UnknownProvider.because(message));
        }
    };
    if !cluster.flag(EXTERNAL_PROVIDER) {
        return Err(Reason::NoExternalProvider
            .because("spec.features.externalCloudProvider is off; have KKP migrate the cluster to an external CCM"));
    }
    let own = namespace(cluster.name());
    match cluster.text(NAMESPACE) {
        None => return Err(Reason::Provisioning.because("KKP has not made the cluster's namespace yet")),
        Some(named) if named != own => {
            return Err(Reason::InvalidSetting.because(format!("status.namespaceName is {named:?}, and not {own}")));
        }
        Some(_) => {}
    }
    let kubeconfig = json!({"name": "cloud-controller-manager-kubeconfig", "key": "kubeconfig"});
    put(&mut spec, &["kubeconfigSecretRef"], kubeconfig);
    let mut wanted = Wanted::new(cluster, cluster_name, spec);
    let datacenter = cluster.text(DATACENTER).filter(|name| is_label_value(name));
    wanted.labels.extend(datacenter.map(|name| (DATACENTER_LABEL.to_owned(), name.to_owned())));
    Ok(wanted)
}

fn pod_cidrs(cluster: &Object) -> impl Iterator<Item = &str> {
    cluster.field(POD_CIDRS).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}

fn hetzner(cluster: &Object, seeds: &Listing) -> Result<Value, Notice> {
    let network = match cluster.text(HETZNER_NETWORK) {
        Some(network) => network,
        None => datacenter_network(cluster.text(DATACENTER).unwrap_or_default(), seeds)?,
    };
    let families: BTreeSet<bool> = pod_cidrs(cluster).map(|cidr| cidr.contains(':')).collect();
    Ok(json!({
        "tokenSecretRef": {"name": CREDENTIALS, "key": "token"},
        "network": network,
        "addressFamily": if families.len() == 2 { "DualStack" } else { "IPv4" },
    }))
}

fn datacenter_network<'a>(datacenter: &str, seeds: &'a Listing) -> Result<&'a str, Notice> {
    let lacking = |why: &str| Reason::MissingSetting.because(format!("spec.cloud.hetzner.network is empty, and {why}"));
    let network =
        |seed: &'a Object| seed.field(DATACENTERS)?.get(datacenter)?.pointer("/spec/hetzner/network")?.as_str();
    let seeds = seeds.as_ref().map_err(|why| lacking(why))?;
    let networks: BTreeSet<&str> = seeds.values().filter_map(network).filter(|name| !name.is_empty()).collect();
    match networks.first() {
        Some(network) if networks.len() == 1 => Ok(network),
        Some(_) => Err(lacking(&format!("the Seeds give {datacenter:?} several: {}", some_of(&networks, 3)))),
        None => Err(lacking(&format!("no Seed gives the datacenter {datacenter:?} a network"))),
    }
}
