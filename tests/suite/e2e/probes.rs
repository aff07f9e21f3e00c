//! `/healthz`, `/readyz`, `/metrics` and the log.

use sandbox::{NodeBuilder, Object, Proxy, eventually};
use serde_json::Value;
use suite::{MINOR, World};

#[tokio::test]
async fn probes_metrics_and_logs_tell_how_the_replica_and_each_cluster_stand() {
    let world = World::new().await;
    let prod = world.tenant("prod", MINOR).await;
    let broken = world.config_without_cluster("broken").hetzner(&prod.project).create().await;
    let seed = Proxy::start(world.seed.address()).await;
    seed.refuse();
    let operator = world.replica("a").seed_via(&seed.url()).spawn().await;

    eventually("/healthz", || operator.try_get("/healthz")).await;
    assert_eq!(operator.try_get("/readyz").await.unwrap_err().status().map(u16::from), Some(503));
    seed.pass();
    eventually("/readyz", || operator.try_get("/readyz")).await;

    prod.add_node("w1").await;
    prod.cluster.register(NodeBuilder::new("no-machine")).await;
    let of = |name| [("cluster_name", name)];
    for (metric, cluster, value) in [
        ("cloudseed_cluster_ready", "prod", 1.0),
        ("cloudseed_cluster_ready", "broken", 0.0),
        ("cloudseed_cluster_uninitialized_nodes", "prod", 1.0),
        ("cloudseed_cluster_findings", "prod", 1.0),
    ] {
        operator.wait_metric(metric, &of(cluster), |found| found == value).await;
    }
    operator.wait_metric("cloudseed_cloud_requests_total", &[("provider", "hetzner")], |calls| calls > 0.0).await;

    broken.wait_not_ready("SecretNotFound").await;
    broken.delete().await;
    eventually("the deleted config's series to go", || async {
        operator.metrics().await.sum("cloudseed_cluster_ready", &of("broken")).is_none()
    })
    .await;

    operator.terminate().await;
    let log = operator.output();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    for (config, text) in [(&prod.config, "w1"), (&prod.config, "InstanceNotFound"), (&broken, "SecretNotFound")] {
        let mut about = lines.iter().filter(|line| line.to_string().contains(text)).peekable();
        assert!(about.peek().is_some(), "{text} is not in:\n{log}");
        assert!(about.all(|line| line.text("/span/cluster") == config.key()), "{text} in:\n{log}");
    }
}
