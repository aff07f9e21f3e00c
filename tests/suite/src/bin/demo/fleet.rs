//! One operator serves three clusters of different minors.

use futures::future::join_all;
use sandbox::{Object, ServiceBuilder, UNINITIALIZED_TAINT, path};
use suite::{Status, UserCluster};

use crate::stage::Stage;

/// Name, minor, and the logic version that the minor gets by default.
const CLUSTERS: [(&str, &str, &str); 3] = [("legacy", "1.24", "v1"), ("prod", "1.29", "v2"), ("dev", "1.34", "v4")];
const NODE_COLUMNS: &str = "get nodes -o custom-columns=NAME:.metadata.name,PROVIDER-ID:.spec.providerID,\
    IP:.status.addresses[?(@.type==\"ExternalIP\")].address,TAINTS:.spec.taints[*].key";

pub async fn play(stage: &mut Stage) {
    stage.heading("Three user clusters (1.24, 1.29, 1.34) with no cloud-controller-manager");
    let fleet = join_all(CLUSTERS.map(|(name, minor, _)| stage.world.tenant(name, minor))).await;
    let mut servers = Vec::new();
    for tenant in &fleet {
        let name = &tenant.config.name;
        stage.introduce(name, &tenant.cluster);
        servers.push([tenant.join(&format!("{name}-1")).await, tenant.join(&format!("{name}-2")).await]);
        tenant.cluster.create_service(ServiceBuilder::new("web")).await;
        assert!(tenant.cluster.list(path::NODES).await.iter().all(|node| node.has_taint(UNINITIALIZED_TAINT)));
    }
    println!("\nIn each, the Nodes are tainted and the Service is pending.");
    show(stage, "prod").await;

    stage.heading("One cloudseed process starts in the seed");
    stage.start_operator().await;
    for ((tenant, servers), (name, _, logic)) in fleet.iter().zip(&servers).zip(CLUSTERS) {
        for server in servers {
            let node = tenant.cluster.wait_untainted(&server.name).await;
            assert_eq!(node.provider_id(), Some(server.provider_id().as_str()));
        }
        let service = tenant.cluster.wait_address("web").await;
        let balancer = tenant.wait_targets(&service, &servers.each_ref()).await;
        assert!(service.ingress_ips().contains(&balancer.ipv4.to_string().as_str()));
        let config = tenant.config.wait("Ready, with an address for every Service", |config| {
            config.is_ready() && config["status"]["loadBalancers"]["pending"] == 0
        });
        assert_eq!(config.await.logic(), logic);
        show(stage, name).await;
    }

    stage.heading("Each cluster runs the logic version of its minor");
    stage.kubectl("seed", "get ccc -A").await;
    stage.fleet = fleet;
}

async fn show(stage: &Stage, cluster: &str) {
    stage.kubectl(cluster, NODE_COLUMNS).await;
    stage.kubectl(cluster, "get service web").await;
}
