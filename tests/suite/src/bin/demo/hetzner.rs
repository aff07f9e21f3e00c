//! A Hetzner cluster whose Nodes the stock CCM gives no metadata, from Shadow mode to Active.

use suite::Status;
use suite::hetzner::MixedCluster;

use crate::stage::Stage;

const NODES: &str = "get nodes -o custom-columns=NAME:.metadata.name,PROVIDER-ID:.spec.providerID,\
    INTERNAL-IP:.status.addresses[?(@.type==\"InternalIP\")].address,\
    TYPE:.metadata.labels.node\\.kubernetes\\.io/instance-type,TAINTS:.spec.taints[*].key";

pub async fn play(stage: &mut Stage) {
    stage.heading("Hetzner cloud and dedicated servers, joined with --node-ip, some without the taint");
    let mixed = MixedCluster::new(&stage.world, "mixed", "1.29", "Shadow").await;
    let (cluster, config) = (&mixed.tenant.cluster, &mixed.tenant.config);
    stage.introduce("mixed", cluster);
    stage.kubectl("mixed", NODES).await;

    stage.heading("With only a token and a Robot login, Shadow mode plans and writes nothing");
    config
        .wait("a plan for every Node", |config| {
            let planned = |name| !config.planned_for(&format!("Node/{name}")).is_empty();
            config.is_ready()
                && config["status"]["plan"].is_object()
                && config.findings().len() == 1
                && mixed.members.iter().all(|member| planned(member.name))
        })
        .await;
    cloudseed(stage, "status", 3).await;
    cloudseed(stage, "plan mixed", 3).await;
    assert!(!cluster.requests_by_operator().iter().any(|request| request.is_write()));
    assert!(mixed.tenant.project.writes().is_empty());
    cloudseed(stage, "check mixed", 0).await;

    stage.heading("In Active mode every Node gets its metadata, and an IP that the server lacks is refused");
    config.set_mode("Active").await;
    mixed.verify().await;
    stage.kubectl("mixed", NODES).await;
    config.wait_settled().await;
    cloudseed(stage, "explain node/astray mixed", 3).await;
    // Later scenes count the Hetzner clusters.
    config.delete().await;
}

/// Shows a command and its output. It must end with `code`.
async fn cloudseed(stage: &Stage, args: &str, code: i32) {
    let output = stage.world.cli(&args.split(' ').collect::<Vec<_>>()).await;
    print!("\nseed$ cloudseed {args}\n{}", output.stdout);
    assert_eq!(output.status.code(), Some(code), "{}", output.stderr);
}
