//! Huawei Cloud through the controllers. The provider's own tests cover the cloud's side in detail.

use huawei_simulator::{Key, Server, ServerSpec, StockBalancer};
use sandbox::{
    CLEANUP_FINALIZER, Cluster, EndpointSliceBuilder, NodeBuilder, Object, UNINITIALIZED_TAINT, eventually, path,
};
use serde_json::{Value, json};
use suite::huawei::{HuaweiTenant, SECOND_LEASE, dedicated_service, shared_service, with_eip};
use suite::{MINOR, Status, UserCluster, World};

const WEB: &str = "Service/default/web";

fn verbs_on_endpoint_slices(cluster: &Cluster) -> Vec<String> {
    let requests = cluster.requests_by_operator().into_iter();
    requests.filter(|request| request.resource == "endpointslices").map(|request| request.verb).collect()
}

async fn put_config_map(cluster: &Cluster, namespace: &str, defaults: &str) {
    cluster.ensure_namespace(namespace).await;
    let metadata = json!({"namespace": namespace, "name": "loadbalancer-config"});
    let data = json!({"loadBalancerOption": defaults});
    cluster.apply_object(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})).await;
}

#[tokio::test]
async fn a_node_with_no_cni_and_no_node_ip_gets_its_internal_ip_on_every_minor() {
    let world = World::new().await;
    let huawei = world.huawei().await;
    world.operator().await;
    for minor in ["1.24", "1.29", "1.34"] {
        let (cluster, project) = (world.cluster(minor).await, huawei.project());
        world.grant_huawei(&cluster).await;
        project.add_server("worker-10");
        let server = project.add_server(ServerSpec::new("worker-1").zone("ap-southeast-1b").floating_ip());
        let mut node = NodeBuilder::new("worker-1").not_ready().build(minor);
        node["status"]["addresses"] = json!([]);
        cluster.create(path::NODES, &node).await;
        let versions = cluster.record_object(&path::node("worker-1")).await;
        let name = format!("minor-{}", minor.replace('.', "-"));
        let config = world.config(&name, &cluster).huawei(&project.cloud_config_without_project_id()).create().await;

        let versions = versions.until("the taint to go", |node| !node.has_taint(UNINITIALIZED_TAINT)).await;
        let node = versions.iter().find(|node| !node.has_taint(UNINITIALIZED_TAINT)).unwrap();
        let (private, public) = (server.address().to_string(), project.floating_ip(&server).unwrap().to_string());
        assert_eq!(node.addresses(), [("InternalIP", &*private), ("ExternalIP", &*public)], "on {minor}");
        assert_eq!((node.provider_id(), node.condition_status("Ready")), (Some(&*server.id), Some("False")));
        assert_eq!(node.label("topology.kubernetes.io/zone"), Some("ap-southeast-1b"));
        assert_eq!(node.label("topology.kubernetes.io/region"), Some("ap-southeast-1"));
        assert_eq!(node.label("node.kubernetes.io/instance-type"), Some("s6.large.2"));
        assert!(config.wait_settled().await.findings().is_empty());
        config.delete().await;
    }
}

#[tokio::test]
async fn members_follow_endpoint_slices_which_are_watched_only_where_a_balancer_needs_them() {
    let world = World::new().await;
    let prod = HuaweiTenant::new(&world, &*world.huawei().await, "prod", MINOR).await;
    let (cluster, project) = (&prod.cluster, &prod.project);
    let group = project.add_security_group("nodes");
    prod.configure(&format!("{}security-group-id={group}\n", project.cloud_config())).await;
    put_config_map(cluster, "huawei-cloud-provider", r#"{"lb-algorithm": "SOURCE_IP"}"#).await;
    put_config_map(cluster, "kube-system", r#"{"lb-algorithm": "LEAST_CONNECTIONS"}"#).await;
    let foreign = cluster.create_service(shared_service("other").spec("loadBalancerClass", "example.com/lb")).await;
    world.operator().await;
    let (w1, w2, w3) = (prod.add_node("w1").await, prod.add_node("w2").await, prod.add_node("w3").await);
    let in_group = |server: &Server| project.server(&server.id).unwrap().security_groups.contains(&group);
    eventually("the servers to join the group", || async { [&w1, &w2, &w3].into_iter().all(in_group) }).await;
    prod.config.wait_settled().await;
    assert_eq!(verbs_on_endpoint_slices(cluster), [""; 0]);

    let web = prod.expose(with_eip(shared_service("web")), &[&w1, &w2]).await;
    let balancer = prod.wait_members(&web, &[&w1, &w2]).await;
    assert_eq!((&*balancer.pools[0].algorithm, balancer.eip.is_some()), ("SOURCE_IP", true));
    let api = prod.expose(dedicated_service("api").spec("loadBalancerClass", "huaweicloud.com/elb"), &[&w2]).await;
    assert!(prod.wait_members(&api, &[&w2]).await.dedicated);
    assert_eq!(api.finalizers(), [CLEANUP_FINALIZER]);

    let first = EndpointSliceBuilder::new("web").endpoint("10.244.0.1", "w1", false).endpoint("10.244.0.2", "w2", true);
    let second = EndpointSliceBuilder::new("web").name("web-2").endpoint("10.244.0.3", "w3", true);
    for slice in [first, second] {
        cluster.apply_object(&slice.build()).await;
    }
    prod.wait_members(&web, &[&w2, &w3]).await;
    assert_eq!(verbs_on_endpoint_slices(cluster), ["list", "watch"]);

    // Nothing but the members follows a Service with a bad annotation.
    let bad = json!({"metadata": {"annotations": {"kubernetes.io/elb.eip-auto-create-option": "{"}}});
    cluster.patch(&path::service("default", "web"), &bad).await;
    assert!(prod.config.wait_finding(WEB, "InvalidAnnotation").await.contains("eip-auto-create-option"));
    assert_eq!(cluster.wait_for_event("Service", "web", "InvalidAnnotation").await["type"], "Warning");
    project.remove_server(&w3.id);
    cluster.set_unreachable("w3").await;
    cluster.wait_gone(&path::node("w3")).await;
    assert_eq!(prod.wait_members(&web, &[&w2]).await.id, balancer.id);
    cluster.delete(&path::node("w1")).await;
    eventually("the server to leave the group", || async { !in_group(&w1) }).await;

    cluster.delete(&path::service("default", "api")).await;
    cluster.patch(&path::service("default", "web"), &json!({"spec": {"type": "ClusterIP"}})).await;
    cluster.wait_gone(&path::service("default", "api")).await;
    cluster.wait_for(&path::service("default", "web"), "no finalizer", |web| web.finalizers().is_empty()).await;
    assert_eq!((project.balancers(), project.eips()), (vec![], vec![]));
    assert_eq!(cluster.get(&path::service("default", "other")).await, foreign);
    let refused: Vec<_> = cluster.requests_by_operator().into_iter().filter(|request| request.status == 403).collect();
    assert!(refused.is_empty(), "{refused:#?}");
}

#[tokio::test]
async fn shadow_and_the_commands_show_a_takeover_that_waits_for_stocks_second_lease() {
    let world = World::new().await;
    let project = world.huawei().await.project();
    let prod = HuaweiTenant::with(&world, project.clone(), "prod", MINOR, |config| config.mode("Shadow")).await;
    let (cluster, config, key) = (&prod.cluster, &prod.config, prod.config.key());

    // As stock leaves a classed Service: with no finalizer, and with a member whose Pod has moved since.
    let (w1, w2) = (project.add_server("w1"), project.add_server("w2"));
    for server in [&w1, &w2] {
        let node = NodeBuilder::new(&server.name).untainted().provider_id(&server.id);
        cluster.register(node.node_ip(&server.address().to_string())).await;
    }
    prod.run_pods("web", &[&w2]).await;
    let web = with_eip(shared_service("web")).spec("loadBalancerClass", "huaweicloud.com/elb");
    let node_port = cluster.create_service(web).await.node_ports()[0].try_into().unwrap();
    let built = project.seed_stock(StockBalancer::shared("default", "web").tcp(80, node_port).member(&w1).eip());
    let status = json!({"loadBalancer": {"ingress": [{"ip": built.address()}]}});
    let web = cluster.patch_status(&path::service("default", "web"), &status).await;
    let hold_second_lease = async |holder: &str| {
        let metadata = json!({"namespace": "kube-system", "name": "endpoint-slice-listener"});
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 3600});
        let lease =
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
        cluster.apply_object(&lease).await
    };
    hold_second_lease("stock_1").await;

    let operator = world.operator().await;
    config.wait_held(WEB, "Takeover").await;
    let plan = world.cli(&["plan", &key]).await.stdout;
    for line in
        ["mark load balancer", &format!("add member {}", w2.address()), &format!("remove member {}", w1.address())]
    {
        assert!(plan.contains(line), "{plan}");
    }
    let explained = world.cli(&["explain", "service/default/web", &key]).await.stdout;
    assert!(explained.contains(&built.address().to_string()) && explained.contains("add member"), "{explained}");
    let checked = world.cli(&["check", &key]).await.success();
    assert!(checked.contains("endpoint-slice-listener is held by stock_1"), "{checked}");
    assert!(!cluster.requests_by_operator().iter().any(|request| request.is_write() && request.resource == "leases"));

    config.set_mode("Active").await;
    assert!(config.wait_not_ready("LeaseHeldByAnother").await.message().contains("endpoint-slice-listener"));
    cluster.wait_renewals(1).await;
    assert!(project.writes().is_empty(), "{:#?}", project.writes());
    assert_eq!(cluster.get(&path::service("default", "web")).await, web);

    hold_second_lease("").await;
    prod.wait_members(&web, &[&w1, &w2]).await;
    assert_eq!(cluster.get(SECOND_LEASE).await.holder(), cluster.get(path::CCM_LEASE).await.holder());
    config.wait("a held removal", |config| config.is_ready() && config.planned().len() == 1).await;
    config.approve().await;
    let taken = prod.wait_members(&web, &[&w2]).await;
    assert_eq!((&taken.id, &taken.listeners, &taken.eip), (&built.id, &built.listeners, &built.eip));

    operator.terminate().await;
    assert_eq!(cluster.get(SECOND_LEASE).await.holder(), None);
}

#[tokio::test]
async fn each_mistake_in_the_setup_is_named_and_a_wrong_secret_locks_no_key() {
    let world = World::new().await;
    let (project, cluster) = (world.huawei().await.project(), world.cluster(MINOR).await);
    let foreign_host = project.cloud_config().replace("[Vpc]", "cloud=example.org\n[Vpc]");
    let config = world.config("prod", &cluster).huawei(&foreign_host).create().await;
    let prod = HuaweiTenant { cluster, project, config };
    let (cluster, project, config) = (&prod.cluster, &prod.project, &prod.config);
    world.operator().await;
    assert!(config.wait_not_ready("InvalidCloudConfig").await.message().contains("--huawei-domain"));

    let mistyped = Key { secret_key: "not-the-secret-key".to_owned(), ..project.key().clone() };
    prod.configure(&project.cloud_config_with(&mistyped)).await;
    let says = |part: &'static str| move |config: &Value| !config.is_ready() && config.message().contains(part);
    config.wait("the missing right", says("loadbalancer-config")).await;
    let checked = world.cli(&["check", &config.key()]).await.stdout;
    for right in ["list endpointslices", "get configmaps loadbalancer-config", "endpoint-slice-listener in kube-system"]
    {
        assert!(checked.contains(right), "{checked}");
    }

    put_config_map(cluster, "kube-system", r#"{"idle-timeout": 60,}"#).await;
    world.grant_huawei(cluster).await;
    config.wait("the refusal", says("check access-key")).await;
    assert!(!project.is_locked_out());
    prod.configure(&format!("\u{feff}; rotated\n{}", project.cloud_config()).replace('\n', "\r\n")).await;
    prod.add_node("w1").await;
    assert!(config.wait_finding("Cluster", "InvalidConfigMap").await.contains("trailing comma"));
}
