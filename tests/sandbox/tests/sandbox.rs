use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use reqwest::Method;
use sandbox::*;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";
const WIDGET_CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            size:
              type: integer
              x-kubernetes-validations: [{rule: self > 0, message: size must be positive}]
";

fn widget(size: i64) -> Value {
    let metadata = json!({"name": "one", "finalizers": ["example.com/hold"]});
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "size": size})
}

async fn status_of(api: &Api, path: &str) -> u16 {
    api.try_read(path).await.map_or_else(|refusal| refusal.status, |_| 200)
}

/// The only test that leases user clusters, so that it knows which server the pool hands back.
#[tokio::test]
async fn each_minor_starts_limits_the_operator_and_is_wiped() {
    let hostname = ("Hostname", "w1");
    for (version, addresses) in
        [("1.24", vec![("InternalIP", "192.0.2.10"), hostname]), ("1.29", vec![]), ("1.34", vec![hostname])]
    {
        let cluster = Cluster::lease(version).await;
        assert!(cluster.get("/version").await.text("/gitVersion").starts_with(&format!("v{version}.")));
        let node = cluster.register(NodeBuilder::new("w1").not_ready().pod_cidrs(&["10.244.0.0/24"])).await;
        assert_eq!(node.addresses(), addresses);
        a_recording_has_every_version(&cluster).await;
        the_operator_has_the_least_rights(&cluster).await;
        litter(&cluster).await;
        let address = cluster.address();
        drop(cluster);

        let cluster = Cluster::lease(version).await;
        assert_eq!(cluster.address(), address);
        assert!(cluster.requests_by_operator().is_empty());
        is_clean(&cluster).await;
    }
}

async fn a_recording_has_every_version(cluster: &Cluster) {
    let recording = cluster.record_object(&path::node("w1")).await;
    cluster.register(NodeBuilder::new("other")).await;
    cluster.heartbeat("w1").await;
    cluster.set_ready("w1", true).await;
    let versions = recording.until("one taint", |node| node.taints() == [UNINITIALIZED_TAINT]).await;
    let ready: Vec<_> = versions.iter().filter_map(|node| node.condition_status("Ready")).collect();
    assert_eq!(ready, ["False", "False", "True", "True"]);
}

async fn the_operator_has_the_least_rights(cluster: &Cluster) {
    let service = cluster.create_service(ServiceBuilder::new("web").spec("ipFamilyPolicy", "RequireDualStack")).await;
    assert_eq!(service.items("/spec/clusterIPs").len(), 2);
    let web = path::service("default", "web");
    for identity in [Identity::Operator, Identity::OperatorToken] {
        let operator = cluster.api_as(identity);
        assert_eq!(status_of(&operator, &path::namespace("kube-system")).await, 200);
        for forbidden in ["/api/v1/secrets", "/api/v1/pods", &path::namespace("default"), &path::leases("kube-system")]
        {
            assert_eq!(status_of(&operator, forbidden).await, 403, "{forbidden}");
        }
    }
    assert_eq!(status_of(&cluster.api_as(Identity::Refused), path::NODES).await, 401);
    assert_eq!(status_of(&cluster.api_as(Identity::NoRights), path::NODES).await, 403);

    let (operator, mark) = (cluster.api_as(Identity::Operator), cluster.mark());
    let finalizer = json!({"metadata": {"finalizers": [CLEANUP_FINALIZER]}});
    let _watch = operator.record(path::NODES).await;
    assert_eq!(operator.try_patch(&web, &finalizer).await.unwrap_err().status, 403);
    assert_eq!(operator.patch(&format!("{web}/status"), &finalizer).await.finalizers(), [CLEANUP_FINALIZER]);
    operator.create(&path::leases("kube-system"), &json!({"metadata": {"name": "cloud-controller-manager"}})).await;
    operator.update(path::CCM_LEASE, |lease| lease["spec"]["holderIdentity"] = "me".into()).await;
    let mut writes = eventually("four writes and a watch in the audit log", || async {
        let watches = cluster.requests_since(mark).iter().filter(|request| request.verb == "watch").count();
        Some(cluster.writes_since(mark)).filter(|writes| writes.len() >= 4 && watches == 1)
    })
    .await;
    writes.sort_by_key(|write| write.received);
    let writes: Vec<_> =
        writes.iter().map(|write| format!("{} {} {}", write.verb, write.resource, write.status)).collect();
    assert_eq!(writes, ["patch services 403", "patch services/status 200", "create leases 201", "update leases 200"]);
}

async fn litter(cluster: &Cluster) {
    cluster.put_secret("tenant", "token", &[("token", "secret")]).await;
    cluster.patch(&path::namespace("tenant"), &json!({"metadata": {"labels": {"team": "a"}}})).await;
    cluster.ensure_namespace("doomed").await;
    cluster.delete(&path::namespace("doomed")).await;
    cluster.apply_object(&EndpointSliceBuilder::new("web").endpoint("10.244.0.5", "w1", true).build()).await;
    let event =
        json!({"metadata": {"name": "e"}, "involvedObject": {"kind": "Node", "name": "w1"}, "reason": "Synced"});
    cluster.create("/api/v1/namespaces/default/events", &event).await;
    cluster.wait_for_event("Node", "w1", "Synced").await;
    cluster.apply(WIDGET_CRD).await;
    cluster.apply_object(&widget(1)).await;
    let everything = json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]});
    cluster.patch("/apis/rbac.authorization.k8s.io/v1/clusterroles/cloudseed-user-cluster", &everything).await;
}

async fn is_clean(cluster: &Cluster) {
    for collection in [
        path::NODES,
        "/api/v1/secrets",
        "/apis/coordination.k8s.io/v1/leases",
        "/apis/discovery.k8s.io/v1/endpointslices",
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
    ] {
        assert_eq!(cluster.list(collection).await, [] as [Value; 0], "{collection}");
    }
    assert!(cluster.events("Node", "w1").await.is_empty());
    assert_eq!(cluster.try_get(&path::service("default", "web")).await, None);
    assert_eq!(cluster.try_get(&path::namespace("doomed")).await, None);
    assert_eq!(cluster.get(&path::namespace("tenant")).await.label("team"), None);
    let operator = cluster.api_as(Identity::Operator);
    assert_eq!(status_of(&operator, path::NODES).await, 200);
    assert_eq!(status_of(&operator, "/api/v1/secrets").await, 403);
}

#[tokio::test]
async fn a_seed_validates_serves_kubectl_and_is_wiped() {
    let seed = Cluster::seed(WIDGET_CRD).await;
    let refusal = seed.try_create(WIDGETS, &widget(0)).await.unwrap_err();
    assert!(refusal.status == 422 && refusal.message.contains("size must be positive"), "{refusal}");
    let kubectl = Launch::new(tool("kubectl")).env("KUBECONFIG", seed.kubeconfig_file(Identity::SeedOperator));
    let home = scratch_dir();
    kubectl.env("HOME", home.path()).args(["apply", "-f", "-"]).stdin(&widget(1).to_string()).run().await.success();
    assert_eq!(seed.list(WIDGETS).await.len(), 1);

    seed.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}}").await;
    let account = seed.api_as(Identity::Token(seed.service_account_token("default", "robot").await));
    assert!(account.try_read(WIDGETS).await.unwrap_err().message.contains("system:serviceaccount:default:robot"));

    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    seed.patch(&path::namespace("default"), &restricted).await;
    let spec = json!({"serviceAccountName": "robot", "containers": [{"name": "a", "image": "a"}]});
    let pod = json!({"metadata": {"name": "a"}, "spec": spec});
    eventually("Pod Security to refuse", || async {
        let created = seed.try_create("/api/v1/namespaces/default/pods?dryRun=All", &pod).await;
        created.is_err_and(|refusal| refusal.message.contains("violates PodSecurity"))
    })
    .await;

    let address = seed.address();
    drop(seed);
    let seed = Cluster::seed(WIDGET_CRD).await;
    assert_eq!(seed.address(), address);
    assert!(seed.list(WIDGETS).await.is_empty());

    let webhooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    seed.create(webhooks, &json!({"metadata": {"name": "left-behind"}})).await;
    drop(seed);
    assert!(Cluster::seed(WIDGET_CRD).await.list(webhooks).await.is_empty());
}

#[tokio::test]
async fn an_upgrade_keeps_data_port_and_credentials() {
    let mut cluster = Cluster::private("1.29").await;
    let node = cluster.register(NodeBuilder::new("w1")).await;
    let operator = cluster.api_as(Identity::Operator);
    cluster.stop();
    assert_eq!(status_of(&operator, path::NODES).await, 0);
    cluster.restart_at("1.34").await;
    assert_eq!(operator.get("/version").await["minor"], "34");
    assert_eq!(operator.get(&path::node("w1")).await.uid(), node.uid());
}

/// Whether a byte comes back: `None` for silence, and `Some(false)` for a closed connection.
async fn echoes(stream: &mut TcpStream, patience: Duration) -> Option<bool> {
    let exchange = async { stream.write_u8(7).await.is_ok() && stream.read_u8().await.is_ok() };
    tokio::time::timeout(patience, exchange).await.ok()
}

#[tokio::test]
async fn the_proxy_obeys_its_switches() {
    let echo = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = Proxy::start(echo.local_addr().unwrap()).await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = echo.accept().await {
            let (mut from, mut to) = stream.into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from, &mut to).await });
        }
    });
    let connect = async || TcpStream::connect(proxy.address()).await.unwrap();

    let mut first = connect().await;
    assert_eq!(echoes(&mut first, DEADLINE).await, Some(true));
    proxy.black_hole();
    proxy.pass();
    assert_eq!(echoes(&mut first, Duration::from_millis(200)).await, None);
    let mut second = connect().await;
    assert_eq!(echoes(&mut second, DEADLINE).await, Some(true));
    proxy.refuse();
    for stream in [&mut first, &mut second, &mut connect().await] {
        assert_eq!(echoes(stream, DEADLINE).await, Some(false));
    }
    assert_eq!(proxy.connections(), 3);
    eventually("no open connection", || async { proxy.open_connections() == 0 }).await;
}

#[tokio::test]
async fn a_misbehaving_server_is_trusted_by_its_kubeconfig() {
    let ask = |server: &Misbehaving| {
        let kubeconfig: Value = serde_saphyr::from_str(&server.kubeconfig()).unwrap();
        let cluster = &kubeconfig["clusters"][0]["cluster"];
        let pem =
            base64::engine::general_purpose::STANDARD.decode(cluster.text("/certificate-authority-data")).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only(reqwest::Certificate::from_pem(&pem));
        client.build().unwrap().request(Method::GET, cluster.text("/server"))
    };

    let server = Misbehaving::start(Misbehaviour::BadRequest).await;
    let reply = ask(&server).send().await.unwrap();
    assert_eq!((reply.status().as_u16(), reply.headers().len()), (400, 0));
    assert_eq!(reply.text().await.unwrap(), Misbehaving::BAD_REQUEST_BODY);

    let server = Misbehaving::start(Misbehaviour::Flood).await;
    let (mut reply, mut bytes) = (ask(&server).send().await.unwrap(), 0);
    while bytes < 4 << 20 {
        bytes += reply.chunk().await.unwrap().expect("the flood has no end").len();
    }

    let server = Misbehaving::start(Misbehaviour::Hang).await;
    assert!(ask(&server).timeout(Duration::from_millis(300)).send().await.unwrap_err().is_timeout());
}

#[tokio::test]
async fn a_process_is_measured_and_signalled() {
    let process = Launch::new("sh").args(["-c", "trap 'exit 3' TERM; echo up; while :; do :; done"]).spawn();
    eventually("output and CPU time", || async { process.output() == "up\n" && !process.cpu_time().is_zero() }).await;
    assert!(process.private_memory() > 0);
    process.signal(Signal::Stop);
    process.signal(Signal::Cont);
    assert_eq!(process.terminate().await.code(), Some(3));
}

#[tokio::test]
async fn children_and_files_go_when_the_test_process_is_killed() {
    const NAME: &str = "children_and_files_go_when_the_test_process_is_killed";
    if std::env::var_os("SANDBOX_VICTIM").is_some() {
        let (child, dir) = (Launch::new("sleep").arg("600").spawn(), scratch_dir());
        println!("left behind: /proc/{}/cwd {}", child.pid(), dir.path().display());
        child.wait().await;
        return;
    }
    let victim = Launch::new(std::env::current_exe().unwrap()).args([NAME, "--nocapture"]).env("SANDBOX_VICTIM", "1");
    let victim = victim.spawn();
    let left = eventually("the victim to start", || async {
        Some(victim.output().split_once("left behind: ")?.1.split_once('\n')?.0.to_owned())
    })
    .await;
    let (process, dir) = left.split_once(' ').unwrap();
    let existing = || [process, dir].iter().filter(|path| Path::new(path).exists()).count();
    assert_eq!(existing(), 2);
    assert_eq!(victim.kill().await.signal(), Some(9));
    eventually("both to go", || async { existing() == 0 }).await;
}

#[tokio::test]
#[should_panic(expected = "for the answer; last seen: only 41")]
async fn a_failed_wait_tells_the_last_state() {
    eventually_within(Duration::from_millis(50), "the answer", || async { Err::<(), _>("only 41") }).await;
}
