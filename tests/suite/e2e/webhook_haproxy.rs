//! The reference server and a real HAProxy, without the operator.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};

use reqwest::Method;
use sandbox::{Launch, Object, eventually};
use serde_json::{Value, json};
use suite::haproxy::{Backend, Connection, HaproxyWebhook, Traffic, fetch};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, UnixStream};

async fn call(webhook: &HaproxyWebhook, method: Method, path: &str, body: &Value) -> (u16, Value) {
    let read = |name| fs::read_to_string(webhook.file(name)).unwrap();
    let authority = reqwest::Certificate::from_pem(read("ca.pem").as_bytes()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap();
    let request = client.request(method, format!("{}/v1/clusters/c1/balancers{path}", webhook.url()));
    let request = if body.is_null() { request } else { request.json(body) };
    let response = request.bearer_auth(read("token").trim()).send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

/// A request for the first port, with these Nodes at the second, and with `settings` on top.
fn request(webhook: &HaproxyWebhook, nodes: &[u8], settings: Value) -> Value {
    let [port, node_port] = webhook.ports();
    let backends: Value = nodes.iter().map(|n| json!({"node": format!("w{n}"), "ip": webhook.ip(*n)})).collect();
    let mut spec = json!({
        "tenant": "t", "namespace": "default", "name": "web", "ipFamilies": ["IPv4"], "backends": backends,
        "ports": [{"protocol": "TCP", "port": port, "nodePort": node_port}],
        "externalTrafficPolicy": "Cluster", "sessionAffinity": "None",
    });
    spec.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    json!({"apiVersion": "webhook.cloudseed.dev/v1", "spec": spec})
}

async fn ensure(webhook: &HaproxyWebhook, service: &str, nodes: &[u8], settings: Value) -> SocketAddr {
    let (status, answer) = call(webhook, Method::PUT, &format!("/{service}"), &request(webhook, nodes, settings)).await;
    assert_eq!(status, 200, "{answer}");
    webhook.front(answer.text("/addresses/0/ip"))
}

async fn backend(webhook: &HaproxyWebhook, node: u8) -> Backend {
    Backend::start(&format!("w{node}"), webhook.ip(node), webhook.ports()[1]).await
}

async fn ask_haproxy(webhook: &HaproxyWebhook, command: &str) -> String {
    let (mut socket, mut answer) =
        (UnixStream::connect(webhook.file("state/haproxy.sock")).await.unwrap(), String::new());
    socket.write_all(format!("{command}\n").as_bytes()).await.unwrap();
    socket.read_to_string(&mut answer).await.unwrap();
    answer
}

#[tokio::test]
async fn reloads_and_a_crash_of_the_server_drop_no_connection_and_move_no_address() {
    let mut webhook = HaproxyWebhook::start().await;
    let _backends = [backend(&webhook, 1).await, backend(&webhook, 2).await];
    let other = ensure(&webhook, "other", &[2], json!({})).await;
    let web = ensure(&webhook, "web", &[1], json!({})).await;
    let mut lasting = Connection::open(Ipv4Addr::LOCALHOST, web).await.unwrap();
    assert_eq!(lasting.get().await.unwrap(), "w1");

    let traffic = Traffic::start(web);
    for nodes in [&[1, 2][..], &[2]].repeat(10) {
        assert_eq!(ensure(&webhook, "web", nodes, json!({})).await, web);
    }
    call(&webhook, Method::DELETE, "/other", &Value::Null).await;
    eventually("the deleted balancer to refuse", || async { fetch(other).await.is_err() }).await;
    let listed = call(&webhook, Method::GET, "", &Value::Null).await;
    webhook.process().kill().await;
    traffic.wait_served_by(&["w2"]).await;
    webhook.restart().await;
    traffic.wait_served_by(&["w2"]).await;
    traffic.finish().await;
    assert_eq!(lasting.get().await.unwrap(), "w1");
    drop(lasting);

    // Now with HAProxy gone too.
    assert!(webhook.process().terminate().await.success());
    eventually("HAProxy to end", || async { fetch(web).await.is_err() }).await;
    webhook.restart().await;
    assert_eq!(call(&webhook, Method::GET, "", &Value::Null).await, listed);
    assert_eq!(fetch(web).await.unwrap(), "w2");

    let info = ask_haproxy(&webhook, "show info").await;
    let pid = info.lines().find_map(|line| line.strip_prefix("Pid: ")).unwrap();
    Launch::new("sh").args(["-c", "kill -s KILL \"$0\"", pid]).run().await.success();
    eventually("a new HAProxy", || async { webhook.process().output().contains("starting it again") }).await;
    eventually("an answer", || fetch(web)).await;

    webhook.process().terminate().await;
    fs::write(webhook.file("state/balancers.json"), "{\"c1\": {").unwrap();
    let output = webhook.launch().run().await;
    assert!(!output.status.success() && output.stderr.contains("balancers.json"), "{}", output.stderr);
}

#[tokio::test]
async fn health_checks_take_a_backend_out_and_a_reload_remembers_it() {
    let webhook = HaproxyWebhook::start().await;
    let (_w1, w2) = (backend(&webhook, 1).await, backend(&webhook, 2).await);
    let check_port = sandbox::Port::reserve();
    let check_port = check_port.address().port();
    let checks =
        [Backend::start("", webhook.ip(1), check_port).await, Backend::start("", webhook.ip(2), check_port).await];
    let local = json!({"externalTrafficPolicy": "Local", "healthCheckNodePort": check_port});
    let web = ensure(&webhook, "web", &[1, 2], local).await;
    let traffic = Traffic::start(web);
    traffic.wait_served_by(&["w1", "w2"]).await;
    checks[1].set_healthy(false);
    traffic.wait_served_by(&["w1"]).await;
    assert!(checks[1].has_seen("GET /healthz "));

    ensure(&webhook, "other", &[], json!({})).await;
    for _ in 0..10 {
        assert_eq!(fetch(web).await.unwrap(), "w1");
    }
    checks[1].set_healthy(true);
    traffic.wait_served_by(&["w1", "w2"]).await;
    traffic.finish().await;

    // A backend that dies between two checks costs no request either.
    drop(w2);
    eventually("w2 to stop", || async { fetch((webhook.ip(2), webhook.ports()[1]).into()).await.is_err() }).await;
    for _ in 0..4 {
        assert_eq!(fetch(web).await.unwrap(), "w1");
    }
}

#[tokio::test]
async fn settings_take_effect_and_text_stays_text() {
    let webhook = HaproxyWebhook::start().await;
    let (w1, _w2) = (backend(&webhook, 1).await, backend(&webhook, 2).await);
    let admitted = webhook.ip(50);
    let settings = json!({"sourceRanges": [format!("{admitted}/32")], "sessionAffinity": "ClientIP"});
    let web = ensure(&webhook, "ranges", &[1, 2], settings).await;
    assert!(fetch(web).await.is_err());
    let mut names = Vec::new();
    for _ in 0..6 {
        names.push(Connection::open(admitted, web).await.unwrap().get().await.unwrap());
    }
    assert!(names.iter().all(|name| *name == names[0]), "{names:?}");

    let web = ensure(&webhook, "proxied", &[1], json!({"parameters": {"proxy-protocol": "v1"}})).await;
    fetch(web).await.unwrap();
    assert!(w1.has_seen(&format!("PROXY TCP4 127.0.0.1 {} ", web.ip())));

    let path = r#"/a"b'#c\n${HOME}%[src]"#;
    let name = format!("x\nlisten injected\n  bind {}:{}\n#\"'\\\0", webhook.ip(60), webhook.ports()[0]);
    let parameters = json!({"health-check-path": path, "algorithm": "leastconn"});
    let settings = json!({"name": name, "tenant": "\"$HOME", "parameters": parameters});
    let web = ensure(&webhook, "%0Alisten%20injected", &[1], settings).await;
    assert_eq!(fetch(web).await.unwrap(), "w1");
    eventually("a check of exactly that path", || async { w1.has_seen(&format!("GET {path} HTTP/")) }).await;
    let backends = ask_haproxy(&webhook, "show backend").await;
    assert_eq!(backends.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).count(), 3, "{backends}");

    // 200 is outside --backend-network.
    let stray = backend(&webhook, 200).await;
    let (_, answer) = call(&webhook, Method::PUT, "/stray", &request(&webhook, &[200], json!({}))).await;
    assert!(answer.text("/warning").contains(&webhook.ip(200).to_string()), "{answer}");
    assert!(fetch(webhook.front(answer.text("/addresses/0/ip"))).await.is_err() && !stray.has_seen(""));
}

#[tokio::test]
async fn addresses_come_from_the_pool_and_a_refusal_changes_nothing() {
    let webhook = HaproxyWebhook::start().await;
    let _w1 = backend(&webhook, 1).await;
    let web = ensure(&webhook, "web", &[1], json!({"requestedAddress": webhook.ip(131)})).await;
    assert_eq!(web.ip(), webhook.ip(131));
    for (service, published, given) in [("a", 134, 134), ("b", 131, 129), ("c", 135, 130), ("d", 1, 132), ("e", 1, 133)]
    {
        let mut body = request(&webhook, &[], json!({}));
        body["publishedAddresses"] = json!([webhook.ip(published)]);
        let (_, answer) = call(&webhook, Method::PUT, &format!("/{service}"), &body).await;
        assert_eq!(answer["addresses"], json!([{"ip": webhook.ip(given), "ipMode": "Proxy"}]));
    }

    let before = call(&webhook, Method::GET, "", &Value::Null).await;
    let [port, busy] = webhook.ports();
    let _squatter = TcpListener::bind((webhook.ip(131), busy)).await.unwrap();
    let ports = |protocol, port| json!({"ports": [{"protocol": protocol, "port": port, "nodePort": busy}]});
    for (service, settings, status, cause) in [
        ("/new", json!({}), 422, "no free IPv4 address"),
        ("/web", json!({"ipFamilies": ["IPv4", "IPv6"]}), 422, "no free IPv6 address"),
        ("/web", json!({"requestedAddress": webhook.ip(134)}), 422, "is taken"),
        ("/web", json!({"requestedAddress": webhook.ip(1)}), 422, "outside the address pool"),
        ("/web", ports("UDP", port), 422, "is not TCP"),
        ("/web", ports("TCP", busy), 409, "cannot listen"),
        ("/web", json!({"ports": [{"protocol": "TCP", "port": port}]}), 422, "no node port"),
        ("/web", json!({"parameters": {"algorithm": "first\n  disabled"}}), 422, "roundrobin or leastconn"),
        ("/web", json!({"parameters": {"health-check-path": "/\r\nHost: x"}}), 422, "without spaces"),
        ("/web", json!({"parameters": {"algoritm": "leastconn"}}), 422, "is unknown"),
        ("/web", json!({"sourceRanges": vec!["127.0.0.1/32"; 1001]}), 422, "at most"),
        ("/web", json!({"sourceRanges": ["all"]}), 400, "sourceRanges"),
    ] {
        let answer = call(&webhook, Method::PUT, service, &request(&webhook, &[], settings)).await;
        assert!(answer.0 == status && answer.1.text("/message").contains(cause), "{cause}: {answer:?}");
    }
    assert_eq!(call(&webhook, Method::GET, "", &Value::Null).await, before);
    assert_eq!(fetch(web).await.unwrap(), "w1");

    call(&webhook, Method::DELETE, "/a", &Value::Null).await;
    let body = request(&webhook, &[1], json!({}));
    eventually("the freed address", || async {
        call(&webhook, Method::PUT, "/new", &body).await.1["addresses"][0]["ip"] == json!(webhook.ip(134))
    })
    .await;
}

#[tokio::test]
async fn a_list_above_the_size_of_one_answer_comes_in_pages() {
    let webhook = HaproxyWebhook::start().await;
    for service in ["a", "b", "c"] {
        ensure(&webhook, service, &[], json!({"clusterName": "x".repeat(600_000)})).await;
    }
    let (_, first) = call(&webhook, Method::GET, "", &Value::Null).await;
    let next = format!("?pageToken={}", first.text("/nextPageToken"));
    let (_, last) = call(&webhook, Method::GET, &next, &Value::Null).await;
    let services = |page: &Value| page.items("/items").iter().map(|b| b.text("/serviceUID")).collect::<String>();
    assert_eq!((services(&first), services(&last), last.text("/nextPageToken")), ("ab".into(), "c".into(), ""));
}
