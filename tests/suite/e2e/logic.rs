//! Logic versions: chosen by minor or by pin, and visible in which Nodes a balancer gets.

use std::sync::Arc;

use futures::future::join_all;
use sandbox::{Cluster, Object, ServiceBuilder, path};
use serde_json::json;
use suite::{MINOR, Status, Tenant, World};

const EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

#[tokio::test]
async fn one_operator_serves_three_minors_each_by_its_own_logic_and_with_the_least_rbac() {
    let world = &World::new().await;
    world.operator().await;
    let minors = [("1.24", "v1", 1), ("1.29", "v2", 2), ("1.34", "v4", 3)];
    join_all(minors.map(|(minor, logic, backends)| async move {
        let tenant = world.tenant(logic, minor).await;
        let servers = [
            tenant.add_node("ready").await,
            tenant.join_with("not-ready", |node| node.not_ready()).await,
            tenant.join_with("not-excluded", |node| node.label(EXCLUSION_LABEL, "false")).await,
            tenant.join_with("excluded", |node| node.label(EXCLUSION_LABEL, "true")).await,
        ];
        let all_initialised = json!({"total": 4, "uninitialized": 0});
        let config = tenant.config.wait("the Nodes", |config| config["status"]["nodes"] == all_initialised).await;
        assert_eq!((config.is_ready(), config.logic()), (true, logic));
        assert!(config.text("/status/kubernetesVersion").starts_with(&format!("v{minor}.")));

        let service = tenant.expose(ServiceBuilder::new("web")).await;
        tenant.cluster.wait_for_event("Service", "web", "EnsuredLoadBalancer").await;
        tenant.wait_targets(&service, &servers.each_ref()[..backends]).await;
        assert_eq!(service.text("/status/loadBalancer/ingress/0/ipMode"), if logic == "v4" { "VIP" } else { "" });

        tenant.cluster.delete(&path::service("default", "web")).await;
        tenant.cluster.wait_gone(&path::service("default", "web")).await;
        assert_eq!(tenant.project.balancers(), []);
        let mut refused = tenant.cluster.requests_by_operator();
        refused.retain(|request| request.status == 403);
        assert!(refused.is_empty(), "{refused:#?}");
    }))
    .await;
}

#[tokio::test]
async fn a_pin_beats_the_minor_and_a_node_that_is_scaled_away_drains() {
    let world = World::new().await;
    let prod = world.tenant_with("prod", MINOR, |config, _| config.pin("v1")).await;
    let cluster = &prod.cluster;
    world.operator().await;
    let (ready, sick, leaving) =
        (prod.add_node("ready").await, prod.add_node("sick").await, prod.add_node("old").await);
    let web = prod.expose(ServiceBuilder::new("web")).await;
    prod.wait_targets(&web, &[&ready, &sick, &leaving]).await;
    assert_eq!(prod.config.wait_ready().await.logic(), "v1");

    // The taint comes first, so the pass that drops the sick Node has seen it.
    let autoscaler = json!([{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]);
    cluster.patch(&path::node("old"), &json!({"spec": {"taints": autoscaler}})).await;
    cluster.set_ready("sick", false).await;
    prod.wait_targets(&web, &[&ready, &leaving]).await;
    let shop = prod.expose(ServiceBuilder::new("shop")).await;
    cluster.wait_for_event("Service", "shop", "EnsuredLoadBalancer").await;
    prod.wait_targets(&shop, &[&ready]).await;
    cluster.patch(&path::node("old"), &json!({"spec": {"taints": null}})).await;
    prod.wait_targets(&shop, &[&ready, &leaving]).await;

    prod.config.patch_spec(json!({"version": null})).await;
    prod.config.wait("the minor's logic", |config| config.is_ready() && config.logic() == "v4").await;
    prod.wait_targets(&web, &[&ready, &sick, &leaving]).await;
}

#[tokio::test]
async fn an_upgrade_of_the_control_plane_is_noticed_while_running() {
    let (world, cluster) = tokio::join!(World::new(), Cluster::private("1.24"));
    let project = world.hetzner.project();
    let config = world.config("prod", &cluster).hetzner(&project).create().await;
    let mut prod = Tenant { cluster: Arc::new(cluster), project, config };
    world.operator().await;
    let (ready, sick) = (prod.add_node("ready").await, prod.join_with("sick", |node| node.not_ready()).await);
    let service = prod.expose(ServiceBuilder::new("web")).await;
    let before = prod.wait_targets(&service, &[&ready]).await;
    assert_eq!(prod.config.wait_ready().await.logic(), "v1");

    Arc::get_mut(&mut prod.cluster).unwrap().restart_at("1.29").await;

    let config = prod.config.wait("the next logic", |config| config.is_ready() && config.logic() == "v2").await;
    assert!(config.text("/status/kubernetesVersion").starts_with("v1.29."));
    assert_eq!(prod.wait_targets(&service, &[&ready, &sick]).await.id, before.id);
}
