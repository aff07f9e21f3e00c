//! Runs a stock Hetzner CCM, on loopback only.

use std::path::Path;

use hetzner_simulator::Simulator;
use sandbox::{Identity, Launch, Process};

use crate::site::Site;

const BEST_FLAGS: [&str; 4] =
    ["--concurrent-node-syncs=20", "--concurrent-service-syncs=10", "--kube-api-qps=500", "--kube-api-burst=1000"];

/// Robot's URL cannot be changed, the check of the attached network asks the metadata service, and the metrics listen
/// on every interface.
const CONFINED: [&str; 3] =
    ["ROBOT_ENABLED=false", "HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK=true", "HCLOUD_METRICS_ENABLED=false"];

/// A private network, and the cluster CIDR of the routes in it.
pub struct Routing {
    pub network: &'static str,
    pub cluster_cidr: &'static str,
}

pub fn start(binary: &Path, hetzner: &Simulator, site: &Site, routing: Option<&Routing>) -> Process {
    let route_flags = routing.map(|routing| {
        [
            "--allocate-node-cidrs=true".to_owned(),
            format!("--cluster-cidr={}", routing.cluster_cidr),
            "--feature-gates=CloudControllerManagerWatchBasedRoutesReconciliation=true".to_owned(),
        ]
    });
    // An empty environment, so that no setting for a real project reaches it.
    Launch::new("env")
        .arg("-i")
        .args(CONFINED)
        .arg(format!("HCLOUD_ENDPOINT={}", hetzner.endpoint()))
        .arg(format!("HCLOUD_TOKEN={}", site.project.token()))
        .arg("HCLOUD_LOAD_BALANCERS_LOCATION=fsn1")
        .args(routing.map(|routing| format!("HCLOUD_NETWORK={}", routing.network)))
        .arg(binary)
        .args(["--cloud-provider=hcloud", "--allow-untagged-cloud", "--secure-port=0", "--webhook-secure-port=0"])
        .args(BEST_FLAGS)
        .args(route_flags.into_iter().flatten())
        .arg("--kubeconfig")
        // It needs more rights than cloudseed. This identity has all, and is audited as cloudseed's is.
        .arg(site.cluster.kubeconfig_file(Identity::SeedOperator))
        .spawn()
}
