//! The webhook provider in the operator, and the conformance command.

use std::fs;
use std::net::Ipv4Addr;

use sandbox::{CLEANUP_FINALIZER, Launch, NodeBuilder, Object, ServiceBuilder, eventually, path, scratch_dir};
use serde_json::{Value, json};
use suite::haproxy::{Backend, Connection, HaproxyWebhook, Traffic, fetch};
use suite::{MINOR, Status, UserCluster, World};
use webhook_simulator::{Fault, Flaw, Injection, Simulator, TOKEN};

const WEB: &str = "Service/default/web";

#[tokio::test]
async fn no_request_through_haproxy_is_lost_while_a_node_joins_and_leaves() {
    let (world, webhook) = tokio::join!(World::new(), HaproxyWebhook::start());
    let cluster = world.cluster(MINOR).await;
    let config = world.config("lb", &cluster).provider("webhook", json!({"endpoint": "lbaas"})).create().await;
    world.add_args(webhook.flags("lbaas"));
    world.conceal("first-haproxy-token");
    world.conceal("second-haproxy-token");
    world.operator().await;
    config.wait_ready().await;

    let node = |name, last| NodeBuilder::new(name).node_ip(&webhook.ip(last).to_string());
    cluster.register(node("w1", 1)).await;
    assert_eq!(cluster.wait_untainted("w1").await.provider_id(), None);
    let service = cluster.create_service(ServiceBuilder::new("web").port("TCP", webhook.ports()[0])).await;
    let node_port = service["spec"]["ports"][0]["nodePort"].as_u64().unwrap().try_into().unwrap();
    let _w1 = Backend::start("w1", webhook.ip(1), node_port).await;
    let _w2 = Backend::start("w2", webhook.ip(2), node_port).await;
    let published = cluster.wait_address("web").await;
    assert_eq!(published["status"]["loadBalancer"]["ingress"], json!([{"ip": webhook.ip(129), "ipMode": "Proxy"}]));
    let web = webhook.front(published.ingress_ips()[0]);
    eventually("a first answer", || fetch(web)).await;

    let mut lasting = Connection::open(Ipv4Addr::LOCALHOST, web).await.unwrap();
    assert_eq!(lasting.get().await.unwrap(), "w1");
    let traffic = Traffic::start(web);
    cluster.register(node("w2", 2)).await;
    traffic.wait_served_by(&["w1", "w2"]).await;
    // The operator has to follow without a restart.
    webhook.rotate("second-haproxy-token");
    cluster.delete(&path::node("w1")).await;
    traffic.wait_served_by(&["w2"]).await;

    let web_path = path::service("default", "web");
    let typo = json!({"metadata": {"annotations": {"webhook.cloudseed.dev/algorithm": "fastest"}}});
    cluster.patch(&web_path, &typo).await;
    let refused = |finding: &Value| finding.text("/message").contains("must be roundrobin or leastconn");
    config.wait("the server's refusal", |config| config.findings().iter().any(refused)).await;
    cluster.register(node("w1", 1)).await;
    traffic.wait_served_by(&["w1", "w2"]).await;
    traffic.finish().await;
    assert_eq!(lasting.get().await.unwrap(), "w1");

    cluster.delete(&web_path).await;
    cluster.wait_gone(&web_path).await;
    eventually("the balancer to refuse", || async { fetch(web).await.is_err() }).await;
}

#[tokio::test]
async fn shadow_shows_a_diff_and_a_broken_webhook_costs_only_its_own_cluster() {
    let world = World::new().await;
    let (sick, well, dir) = (Simulator::start().await, Simulator::start().await, scratch_dir());
    fs::write(dir.path().join("token"), TOKEN).unwrap();
    world.conceal(TOKEN);
    for (name, simulator) in [("sick", &sick), ("well", &well)] {
        let token = format!("--webhook-token-file={name}={}", dir.path().join("token").display());
        world.add_args([format!("--webhook={name}={}", simulator.url()), token]);
    }
    world.add_args(["--webhook-namespaces=sick=cluster-a"]);
    let (a, b) = tokio::join!(world.cluster(MINOR), world.cluster(MINOR));
    let on_sick = |name, cluster| world.config(name, cluster).provider("webhook", json!({"endpoint": "sick"}));
    let (config, other) = (on_sick("a", &a).mode("Shadow").create().await, on_sick("b", &b).create().await);
    a.register(NodeBuilder::new("w1").node_ip("10.0.0.1").untainted()).await;
    let service = a.create_service(ServiceBuilder::new("web")).await;
    world.replica("cloudseed-0").resync("2s").start().await;

    other
        .wait("a refusal of the endpoint", |config| !config.is_ready() && config.message().contains("offer: well"))
        .await;
    other.patch_spec(json!({"provider": {"webhook": {"endpoint": "well"}}})).await;
    let planned = config.wait_planned(WEB).await;
    assert!(planned.iter().any(|action| action["action"] == "add backends w1 (10.0.0.1)"), "{planned:?}");
    assert!(sick.writes().is_empty());
    config.set_mode("Active").await;
    let published = a.wait_address("web").await;

    let web_path = path::service("default", "web");
    let faults = [Fault::Raw(404, "no route".into()), Fault::Raw(200, "{}".into()), Fault::Oversize, Fault::Hang];
    for (round, fault) in faults.into_iter().enumerate() {
        let before = sick.calls().len();
        sick.replace_faults(Injection::new(fault).path("/balancers"));
        if round == 0 {
            a.delete(&web_path).await;
        }
        eventually("two requests to meet the fault", || async {
            sick.calls()[before..].iter().filter(|call| call.path.contains("/balancers")).count() >= 2
        })
        .await;
        b.create_service(ServiceBuilder::new(&format!("web{round}"))).await;
        b.wait_address(&format!("web{round}")).await;
        let stuck = a.get(&web_path).await;
        assert_eq!(stuck["metadata"]["finalizers"], json!([CLEANUP_FINALIZER]));
        assert_eq!(stuck["status"], published["status"]);
    }
    config.wait("a finding", |config| config.findings().iter().any(|finding| finding["object"] == WEB)).await;
    assert!(other.get().await.is_ready() && sick.balancer(service.uid()).is_some());
    sick.clear_faults();
    a.wait_gone(&web_path).await;
    assert!(sick.balancers().is_empty());
}

#[tokio::test]
async fn the_conformance_command_passes_the_reference_server_and_fails_others() {
    let webhook = HaproxyWebhook::start().await;
    let report = webhook.conformance().run().await.success();
    assert!(report.contains("17 passed, 0 failed, 0 skipped"), "{report}");
    assert_eq!(fs::read_to_string(webhook.file("state/balancers.json")).unwrap(), "{}");

    // The server no longer has a certificate from this authority.
    let old_authority = fs::read(webhook.file("ca.pem")).unwrap();
    webhook.rotate("another-token");
    fs::write(webhook.file("ca.pem"), old_authority).unwrap();
    let output = webhook.conformance().run().await;
    assert!(!output.status.success() && output.stdout.contains("certificate"), "{}", output.stdout);

    let flawed = Simulator::start().await;
    flawed.set_token("another-token");
    flawed.set_flaw(Flaw::DropsSourceRanges);
    let command = Launch::cloudseed().args(["conformance", &flawed.url(), "--token-file"]).arg(webhook.file("token"));
    let output = command.run().await;
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stdout.contains("FAIL options") && output.stdout.contains("1 failed"), "{}", output.stdout);
}
