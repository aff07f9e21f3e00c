//! Initialising Nodes.

use sandbox::{NodeBuilder, Object, PROVIDED_IP_ANNOTATION, UNINITIALIZED_TAINT, path};
use serde_json::json;
use suite::{MINOR, Status, UserCluster, World};

#[tokio::test]
async fn a_node_that_is_not_ready_and_has_no_address_gets_its_addresses_before_it_is_untainted() {
    let world = World::new().await;
    let prod = world.tenant("prod", "1.29").await;
    world.operator().await;
    let history = prod.cluster.record_object(&path::node("w1")).await;

    let server = prod.join_with("w1", |node| node.not_ready().taint("dedicated", "NoExecute")).await;
    let versions = history.until("the taint to go", |node| !node.has_taint(UNINITIALIZED_TAINT)).await;

    let (first, node) = (&versions[0], versions.last().unwrap());
    assert_eq!(first.addresses(), []);
    assert_eq!(node.addresses(), [("Hostname", "w1"), ("ExternalIP", &server.ipv4.unwrap().to_string())]);
    assert_eq!(node.provider_id(), Some(server.provider_id().as_str()));
    assert_eq!(node.taints(), ["node.kubernetes.io/not-ready", "dedicated"]);
    for (label, value) in [
        ("node.kubernetes.io/instance-type", "cx23"),
        ("beta.kubernetes.io/instance-type", "cx23"),
        ("topology.kubernetes.io/region", "fsn1"),
        ("failure-domain.beta.kubernetes.io/region", "fsn1"),
        ("topology.kubernetes.io/zone", "fsn1-dc14"),
        ("failure-domain.beta.kubernetes.io/zone", "fsn1-dc14"),
        ("kubernetes.io/hostname", "w1"),
    ] {
        assert_eq!(node.label(label), Some(value), "{label}");
    }
    let event = prod.cluster.wait_for_event("Node", "w1", "Synced").await;
    assert_eq!((event.text("/type"), event.text("/source/component")), ("Normal", "cloud-node-controller"));
    prod.config.wait("the count", |config| config["status"]["nodes"] == json!({"total": 1, "uninitialized": 0})).await;
}

#[tokio::test]
async fn a_provided_ip_comes_first_and_a_bad_node_is_a_finding_that_stops_no_other() {
    let world = World::new().await;
    let prod = world
        .tenant_with("prod", MINOR, |config, project| {
            let network = project.add_network("net", "10.0.0.0/8");
            project.add_subnet(network, "10.0.1.0/24");
            for (number, name) in (1..).zip(["good", "wrong-ip", "malformed"]) {
                project.add_server_in(name, network, &format!("10.0.1.1{number}"));
            }
            config.spec(json!({"provider": {"hetzner": {"network": "net"}}}))
        })
        .await;
    let (cluster, config) = (&prod.cluster, &prod.config);
    cluster.register(NodeBuilder::new("wrong-ip").node_ip("10.0.1.99")).await;
    cluster.register(NodeBuilder::new("malformed").node_ip("eth0")).await;
    cluster.register(NodeBuilder::new("no-machine")).await;
    cluster.register(NodeBuilder::new("foreign").provider_id("k3s://foreign")).await;
    cluster.register(NodeBuilder::new("good").node_ip("10.0.1.11")).await;
    world.replica("a").resync("1s").start().await;

    assert_eq!(cluster.wait_untainted("good").await.addresses()[0], ("InternalIP", "10.0.1.11"));
    for (name, reason, parts) in [
        ("wrong-ip", "NodeIPNotInCloud", ["10.0.1.99", "10.0.1.12"]),
        ("malformed", "NodeIPMalformed", ["eth0", "--node-ip"]),
        ("no-machine", "InstanceNotFound", ["no-machine", "--provider-id"]),
        ("foreign", "ForeignProviderID", ["k3s://foreign", "register the Node again"]),
    ] {
        let message = config.wait_finding(&format!("Node/{name}"), reason).await;
        assert!(parts.iter().all(|part| message.contains(part)), "{message}");
        let event = cluster.wait_for_event("Node", name, reason).await;
        assert_eq!((event.text("/type"), event.text("/message")), ("Warning", message.as_str()));
        assert!(cluster.get(&path::node(name)).await.has_taint(UNINITIALIZED_TAINT));
    }
    assert!(config.get().await.is_ready());

    let corrected = json!({"metadata": {"annotations": {PROVIDED_IP_ANNOTATION: "10.0.1.12"}}});
    cluster.patch(&path::node("wrong-ip"), &corrected).await;
    let late = prod.project.add_server("no-machine");
    for name in ["wrong-ip", "no-machine"] {
        cluster.wait_untainted(name).await;
        config.wait_no_finding(&format!("Node/{name}")).await;
    }

    prod.project.edit_server(late.id, |server| server.ipv4 = "198.51.100.7".parse().ok());
    let moved = [("Hostname", "no-machine"), ("ExternalIP", "198.51.100.7")];
    cluster.wait_for(&path::node("no-machine"), "the machine's new IP", |node| node.addresses() == moved).await;
}

#[tokio::test]
async fn untaint_only_frees_every_node_and_deletes_none() {
    let world = World::new().await;
    let untaint_only = json!({"controllers": {"nodes": "UntaintOnly"}});
    let prod = world.tenant_with("prod", MINOR, |config, _| config.spec(untaint_only)).await;
    let cluster = &prod.cluster;
    cluster.register(NodeBuilder::new("with-ip").node_ip("192.0.2.1")).await;
    cluster.register(NodeBuilder::new("without-ip")).await;
    cluster.register(NodeBuilder::new("gone").provider_id("hcloud://1").node_ip("192.0.2.3").not_ready()).await;
    world.replica("a").resync("1s").start().await;

    let node = cluster.wait_untainted("with-ip").await;
    assert_eq!((node.provider_id(), node.addresses()[0]), (None, ("InternalIP", "192.0.2.1")));
    assert_eq!(cluster.wait_untainted("without-ip").await.provider_id(), None);
    assert!(prod.config.wait_finding("Node/without-ip", "NodeHasNoIP").await.contains("--node-ip"));

    cluster.wait_untainted("gone").await;
    cluster.wait_renewals(3).await;
    assert_eq!(prod.config.wait_settled().await["status"]["nodes"], json!({"total": 3, "uninitialized": 0}));
    assert_eq!(prod.project.count(hetzner_simulator::Match::get("/servers/*")), 0);
}

#[tokio::test]
async fn two_addresses_of_one_type_replace_the_kubelets_guess_and_other_taints_stay() {
    let world = World::new().await;
    let dual_stack = json!({"provider": {"hetzner": {"addressFamily": "DualStack"}}});
    world.operator().await;
    for minor in ["1.24", MINOR] {
        let prod =
            world.tenant_with(&minor.replace('.', "-"), minor, |config, _| config.spec(dual_stack.clone())).await;
        let server = prod.project.add_server("w1");
        let mut node = NodeBuilder::new("w1").build(minor);
        node["status"]["addresses"] = json!([{"type": "InternalIP", "address": "192.0.2.1"}]);
        node["spec"]["taints"].as_array_mut().unwrap().push(json!({"key": "team", "effect": "NoSchedule"}));
        prod.cluster.create(path::NODES, &node).await;

        let node = prod.cluster.wait_untainted("w1").await;
        let [("Hostname", "w1"), ("ExternalIP", ipv4), ("ExternalIP", ipv6)] = node.addresses()[..] else {
            panic!("on {minor}: {node:#}");
        };
        assert!(ipv4.parse().ok() == server.ipv4 && ipv6.ends_with("::1") && node.has_taint("team"), "{node:#}");
    }
}
