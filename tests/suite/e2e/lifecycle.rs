//! The Nodes of stopped and vanished machines.

use hetzner_simulator::{Fault, Match};
use sandbox::{Object, path};
use suite::{MINOR, World};

const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

#[tokio::test]
async fn a_stopped_machine_taints_its_node_and_only_a_vanished_one_deletes_it() {
    let world = World::new().await;
    let prod = world.tenant("prod", MINOR).await;
    let (cluster, project) = (&prod.cluster, &prod.project);
    world.operator().await;
    let [stopped, vanished, still_ready, unanswered] = [
        prod.add_node("stopped").await,
        prod.add_node("vanished").await,
        prod.add_node("still-ready").await,
        prod.add_node("unanswered").await,
    ];
    let direct_read = |id: u64| Match::get(&format!("/servers/{id}"));

    // A proxy's 404 is not the cloud's word that a machine is gone.
    let fault = project.inject(direct_read(unanswered.id), Fault::Bare(404));
    project.power_off(stopped.id);
    [&vanished, &still_ready, &unanswered].into_iter().for_each(|server| project.remove_server(server.id));
    cluster.set_ready("stopped", false).await;
    cluster.set_ready("unanswered", false).await;
    cluster.set_unreachable("vanished").await;

    cluster.wait_for(&path::node("stopped"), "the shutdown taint", |node| node.has_taint(SHUTDOWN_TAINT)).await;
    cluster.wait_gone(&path::node("vanished")).await;
    assert!(project.count(direct_read(vanished.id)) >= 2, "one answer deleted a Node");
    let event = cluster.wait_for_event("Node", "vanished", "DeletingNode").await;
    assert_eq!(event.text("/source/component"), "cloud-node-lifecycle-controller");

    prod.config.wait_finding("Node/unanswered", "InstanceCheckFailed").await;
    let nodes = cluster.list(path::NODES).await;
    assert_eq!(nodes.iter().map(Object::name).collect::<Vec<_>>(), ["still-ready", "stopped", "unanswered"]);

    fault.clear();
    project.power_on(stopped.id);
    cluster.set_ready("stopped", true).await;
    cluster.wait_for(&path::node("stopped"), "no taint", |node| node.taints().is_empty()).await;
}
