//! The stock CCM works on the real API, so where it stumbles here, the simulator is probably wrong.

use hetzner_simulator::{Call, LoadBalancer, Simulator, Target};
use sandbox::{Object, eventually, path};
use serde_json::{Map, Value, json};

use crate::Options;
use crate::estate::{Estate, KINDS};
use crate::measure::{calls_until_quiet, each};
use crate::report::Sheet;
use crate::site::{self, Site, annotation};

pub async fn run(options: &Options, sheet: &mut Sheet) {
    let Some(binary) = &options.stock else { return sheet.note("Skipped: it needs the stock CCM.") };
    let hetzner = Simulator::start().await;
    site::pace(&hetzner);
    let estate = Estate::new(&hetzner).await;
    let Site { cluster, project, .. } = &estate.site;
    let stock = estate.start_stock(binary, &hetzner);

    let servers = each(0..3, |number| estate.add_node(number)).await;
    let node = cluster.get(&path::node("node-0")).await;
    assert_eq!(node.provider_id(), Some(servers[0].provider_id().as_str()));
    assert_eq!(node.label("topology.kubernetes.io/zone"), Some("fsn1-dc14"));
    assert!(node.addresses().contains(&("InternalIP", "10.0.1.10")), "{:?}", node.addresses());

    let services = estate.add_services("", &KINDS).await;
    let balancer = |name: &str| {
        let service = services.iter().find(|service| service.name() == name).expect("a Service of that kind");
        project.balancer_of(service.uid()).expect("a balancer")
    };
    check_built(&balancer);

    let changes = [
        ("plain", &[("type", "lb21"), ("name", "renamed"), ("use-private-ip", "true"), ("protocol", "http")][..]),
        ("private", &[("private-ipv4", "10.0.1.201"), ("disable-public-network", "false")]),
        ("http", &[("http-cookie-name", "OTHER")]),
    ];
    for (name, annotations) in changes {
        let annotations: Map<_, _> = annotations.iter().map(|(key, text)| (annotation(key), json!(text))).collect();
        cluster.patch(&path::service("default", name), &json!({"metadata": {"annotations": annotations}})).await;
    }
    cluster.patch(&path::service("default", "tuned"), &json!({"spec": {"ports": [{"port": 5433}]}})).await;
    calls_until_quiet(project).await;
    check_changed(&balancer);

    estate.wait_in_all_balancers(&estate.add_node(4).await).await;
    project.power_off(servers[1].id);
    cluster.set_unreachable("node-1").await;
    let shut_down = |node: &Value| node.has_taint("node.cloudprovider.kubernetes.io/shutdown");
    cluster.wait_for(&path::node("node-1"), "the shutdown taint", shut_down).await;
    project.remove_server(servers[1].id);
    cluster.wait_gone(&path::node("node-1")).await;
    eventually("the route of node-1 to go", || async { project.routes(estate.network).len() == 3 }).await;
    calls_until_quiet(project).await;
    estate.delete_services(&services).await;

    let calls = project.calls();
    let refused = calls.iter().filter(|call| call.status.is_some_and(|status| status >= 400) && !is_expected(call));
    let refused: Vec<_> = refused.map(|call| format!("{call} {}: {:?}", call.body, call.status)).collect();
    assert!(refused.is_empty(), "the simulator refused:\n{}", refused.join("\n"));
    let events = cluster.list("/api/v1/events?fieldSelector=type=Warning").await;
    let warnings = events.iter().map(|event| format!("{}: {}", event.text("/reason"), event.text("/message")));
    // Stock's controllers race: a Node's first sync may come before its providerID and its addresses.
    let early = ["UnknownProviderIDPrefix", "not part of routes target addresses"];
    let warnings: Vec<_> = warnings.filter(|warning| !early.iter().any(|text| warning.contains(text))).collect();
    assert!(warnings.is_empty(), "the stock CCM warned:\n{}", warnings.join("\n"));
    assert!(stock.exit_status().is_none(), "the stock CCM has exited");
    sheet.note(format!(
        "Checked: in {} calls the stock CCM set up, changed and removed Nodes, routes and {} kinds of balancer. \
         It expects the {} conflicts that it met.",
        calls.len(),
        KINDS.len(),
        calls.iter().filter(|call| is_expected(call)).count()
    ));
}

/// Stock creates a managed certificate on every sync, and changes a network while it is busy. It expects both to fail.
fn is_expected(call: &Call) -> bool {
    let on_network = call.path.starts_with("/networks/") || call.path.ends_with("_network");
    call.status == Some(409) && (call.path == "/certificates" || on_network)
}

fn check_built(balancer: &impl Fn(&str) -> LoadBalancer) {
    let plain = balancer("plain");
    assert_eq!((plain.services.len(), plain.targets.len(), plain.private_net.is_some()), (2, 3, true));
    let tuned = balancer("tuned");
    assert_eq!([&tuned.balancer_type, &tuned.location, &tuned.algorithm], ["lb21", "nbg1", "least_connections"]);
    assert_eq!([tuned.ipv4_ptr.as_deref(), tuned.ipv6_ptr.as_deref()], [Some("db.example.com"); 2]);
    assert_eq!((tuned.services[0].proxyprotocol, tuned.services[0].health_check.interval), (true, 5));
    let private = balancer("private");
    assert!(!private.public_interface && private.targets.iter().all(Target::is_private), "{private:?}");
    let http = |name| balancer(name).services.remove(0).http.expect("HTTP settings");
    assert_eq!((http("http").cookie_lifetime, http("http").timeout_idle), (600, 60));
    assert_eq!([http("uploaded").certificates.len(), http("managed").certificates.len()], [1, 1]);
    assert_eq!(balancer("selective").targets.len(), 2);
}

fn check_changed(balancer: &impl Fn(&str) -> LoadBalancer) {
    let plain = balancer("plain");
    assert_eq!([&plain.name, &plain.balancer_type, &plain.services[0].protocol], ["renamed", "lb21", "http"]);
    assert_eq!(plain.targets.iter().filter(|target| target.is_private()).count(), 3);
    let private = balancer("private");
    let ip = private.private_net.map(|private| private.ip.octets());
    assert_eq!((ip, private.public_interface, private.targets.len()), (Some([10, 0, 1, 201]), true, 3));
    assert_eq!(balancer("http").services.remove(0).http.expect("HTTP settings").cookie_name, "OTHER");
    assert_eq!(balancer("tuned").services.iter().map(|service| service.listen_port).collect::<Vec<_>>(), [5433]);
}
