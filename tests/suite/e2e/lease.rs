//! Holding the user cluster's Lease, and letting go of it.

use sandbox::{Identity, Object, Proxy, ServiceBuilder, UNINITIALIZED_TAINT, eventually, path};
use suite::{MINOR, Status, Tenant, UserCluster, World};

#[tokio::test]
async fn suspending_sigterm_and_deletion_release_the_lease_and_delete_nothing() {
    let world = World::new().await;
    let (cluster, project) = (world.cluster(MINOR).await, world.hetzner.project());
    let network = Proxy::start(cluster.address()).await;
    let kubeconfig = cluster.kubeconfig_via(Identity::Operator, &network.url());
    let config = world.config("prod", &cluster).kubeconfig(&kubeconfig).hetzner(&project).create().await;
    let prod = Tenant { cluster, project, config };
    let (cluster, config) = (&prod.cluster, &prod.config);
    let first = world.replica("a").start().await;
    let w1 = prod.add_node("w1").await;
    let service = prod.expose(ServiceBuilder::new("web")).await;

    let lease = cluster.wait_holder("a").await;
    assert!(lease.holder().unwrap().ends_with(&format!("_{}", config.get().await.uid())), "{lease}");
    assert_eq!(lease["spec"]["leaseDurationSeconds"], 15);
    assert_eq!(network.connections(), 1, "one connection carries everything");

    config.set_mode("Suspended").await;
    config.wait_not_ready("Suspended").await;
    cluster.wait_released().await;
    eventually("the connection to close", || async { network.open_connections() == 0 }).await;
    let w2 = prod.join("w2").await;
    assert!(cluster.get(&path::node("w2")).await.has_taint(UNINITIALIZED_TAINT));
    config.set_mode("Active").await;
    let balancer = prod.wait_targets(&service, &[&w1, &w2]).await;

    assert!(first.terminate().await.success());
    assert_eq!(cluster.get(path::CCM_LEASE).await.holder(), None);
    assert_eq!(config.get().await.reason(), "NoReplica");

    world.replica("b").start().await;
    config.wait_served_by("b").await;
    config.delete().await;
    cluster.wait_released().await;
    eventually("the connection to close", || async { network.open_connections() == 0 }).await;
    assert_eq!(prod.project.balancers(), [balancer]);
    assert_eq!(cluster.get(&path::service("default", "web")).await, service);
}

#[tokio::test]
async fn an_idle_cluster_causes_no_write_but_its_lease() {
    let world = World::new().await;
    let prod = world.tenant("prod", MINOR).await;
    let (cluster, project) = (&prod.cluster, &prod.project);
    world.replica("a").resync("1s").start().await;
    let server = prod.add_node("w1").await;
    let service = prod.expose(ServiceBuilder::new("web")).await;
    prod.wait_targets(&service, &[&server]).await;
    cluster.wait_for_event("Service", "web", "EnsuredLoadBalancer").await;
    let counted = serde_json::json!({"total": 1, "pending": 0});
    let config = prod.config.wait("the count", |config| config["status"]["loadBalancers"] == counted).await;
    cluster.wait_renewals(1).await;

    let (in_cluster, in_seed) = (cluster.mark(), world.seed.mark());
    project.clear_calls();
    for _ in 0..3 {
        cluster.heartbeat("w1").await;
        cluster.wait_renewals(1).await;
    }

    let mut writes = [cluster.writes_since(in_cluster), world.seed.writes_since(in_seed)].concat();
    assert!(writes.iter().any(|write| write.name == "cloud-controller-manager"));
    writes.retain(|write| write.resource != "leases");
    assert!(writes.is_empty(), "{writes:#?}");
    assert!(!project.calls().is_empty(), "no resync ran");
    assert!(project.writes().is_empty(), "{:#?}", project.writes());
    assert!(config.is_ready() && config.findings().is_empty(), "{config:#}");
}
