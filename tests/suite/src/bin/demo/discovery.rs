//! A seed shaped like KKP's goes from no config to every cluster in Shadow mode.

use sandbox::NodeBuilder;
use serde_json::json;
use suite::platforms::kkp_cluster;
use suite::{MINOR, World};

use crate::stage::Stage;

const CLUSTERS: &str = "get clusters.kubermatic.k8c.io -o custom-columns=NAME:.metadata.name,\
    PROVIDER:.spec.cloud.providerName,NAMESPACE:.status.namespaceName";

pub async fn play(stage: &mut Stage) {
    stage.heading("Another seed, shaped like KKP's: four Cluster objects and no config");
    let world = World::new().await;
    stage.introduce("kkp-seed", &world.seed);
    world.install_kkp().await;
    // Shadow mode takes no Lease, so two of the clusters can share an API server.
    let (empty, joining) = (world.cluster(MINOR).await, world.cluster(MINOR).await);
    let (project, network) = world.kkp_project();
    project.add_server_in("worker-1", network, "10.0.1.2");
    joining.register(NodeBuilder::new("worker-1")).await;
    let azure_json = world.azure().await.environment().kkp_azure_json().to_string();
    let on_azure = kkp_cluster("q8w2n", "azure", json!({}));
    let configs = [
        world.add_kkp_hetzner_cluster("h4k9d", &empty, &project).await,
        world.add_kkp_hetzner_cluster("m2x7c", &joining, &project).await,
        world.add_running_kkp_cluster(&on_azure, &empty, ("cloud-config", "config", &azure_json)).await,
    ];
    world.add_kkp_cluster(&kkp_cluster("z5r1t", "bringyourown", json!({}))).await;
    stage.kubectl("kkp-seed", CLUSTERS).await;
    assert!(world.seed.list(suite::CONFIGS).await.is_empty());

    stage.heading("cloudseed starts with --discover kkp");
    let operator = world.replica("cloudseed-0").args(["--discover", "kkp"]).start().await;
    for config in &configs {
        let planned = config.wait("a plan", |config| config["status"]["plan"].is_object()).await;
        assert_eq!(planned["spec"]["mode"], "Shadow");
    }
    operator.wait_metric("cloudseed_discovery_clusters_configured", &[], |count| count == 3.0).await;
    let status = sandbox::eventually("the report", || async {
        Some(world.cli(&["status"]).await.stdout).filter(|text| text.contains("4 selected, 3 with a config"))
    });
    let status = status.await;
    assert!(status.contains("2 of 3 Shadow clusters can go Active") && status.contains("UnknownProvider"), "{status}");
    print!("\nkkp-seed$ cloudseed status\n{status}");
    assert!(project.writes().is_empty());
    stage.world.keep(world);
}
