//! A user cluster on simulated Huawei Cloud.

use std::collections::BTreeMap;
use std::sync::Arc;

use huawei_simulator::{BalancerView, Project, Server, ServerSpec, Simulator};
use sandbox::{Cluster, EndpointSliceBuilder, NodeBuilder, Object, ServiceBuilder, eventually};
use serde_json::{Value, json};

use crate::{Config, ConfigBuilder, UserCluster, World};

/// The Lease under which the stock CCM's Endpoints watcher writes.
pub const SECOND_LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/endpoint-slice-listener";
/// A value for `eip-auto-create-option`.
pub const NEW_EIP: &str = r#"{"ip_type": "5_bgp", "bandwidth_size": 5, "share_type": "PER"}"#;
const SECRET: &str = "cloud-config";

impl World {
    /// Starts Huawei Cloud, and points later replicas and commands at it.
    pub async fn huawei(&self) -> Arc<Simulator> {
        let huawei = Arc::new(Simulator::start().await);
        self.set_endpoint("--huawei-endpoint", &huawei.endpoint());
        self.keep(huawei.clone());
        huawei
    }

    /// Gives the operator what it needs in a cluster on Huawei Cloud, beside the rights that it has everywhere.
    pub async fn grant_huawei(&self, cluster: &Cluster) {
        let slices = json!({"verb": "list", "group": "discovery.k8s.io", "resource": "endpointslices"});
        let lease = json!({
            "verb": "update", "group": "coordination.k8s.io", "resource": "leases",
            "namespace": "kube-system", "name": "endpoint-slice-listener",
        });
        for right in [slices, lease] {
            self.grant(cluster, "deploy/user-cluster-rbac-huawei.yaml", right).await;
        }
    }
}

impl ConfigBuilder {
    /// The cluster also needs [`World::grant_huawei`].
    pub fn huawei(self, cloud_config: &str) -> Self {
        let settings = json!({"configSecretRef": {"name": SECRET}});
        self.provider("huawei", settings).secret(SECRET, &[("cloud-config", cloud_config)])
    }
}

/// A Service with a private, shared balancer.
pub fn shared_service(name: &str) -> ServiceBuilder {
    ServiceBuilder::new(name).annotation("kubernetes.io/elb.class", "shared")
}

/// A Service with a private, dedicated balancer in the first zone.
pub fn dedicated_service(name: &str) -> ServiceBuilder {
    ServiceBuilder::new(name)
        .annotation("kubernetes.io/elb.class", "dedicated")
        .annotation("kubernetes.io/elb.availability-zones", &format!("{}a", huawei_simulator::REGION))
}

pub fn with_eip(service: ServiceBuilder) -> ServiceBuilder {
    service.annotation("kubernetes.io/elb.eip-auto-create-option", NEW_EIP)
}

/// A user cluster, its project and the config that joins them.
#[derive(Clone)]
pub struct HuaweiTenant {
    pub cluster: Arc<Cluster>,
    pub project: Project,
    pub config: Config,
}

impl HuaweiTenant {
    /// An empty user cluster and project, with an Active config.
    pub async fn new(world: &World, huawei: &Simulator, name: &str, minor: &str) -> Self {
        Self::with(world, huawei.project(), name, minor, |config| config).await
    }

    pub async fn with(
        world: &World,
        project: Project,
        name: &str,
        minor: &str,
        change: impl FnOnce(ConfigBuilder) -> ConfigBuilder,
    ) -> Self {
        let cluster = world.cluster(minor).await;
        world.grant_huawei(&cluster).await;
        let config = change(world.config(name, &cluster).huawei(&project.cloud_config())).create().await;
        Self { cluster, project, config }
    }

    /// Adds a server, and registers its Node as a kubelet without `--node-ip` does.
    pub async fn join(&self, spec: impl Into<ServerSpec>, change: impl FnOnce(NodeBuilder) -> NodeBuilder) -> Server {
        let server = self.project.add_server(spec);
        self.cluster.register(change(NodeBuilder::new(&server.name).guessed_ip(&server.address().to_string()))).await;
        server
    }

    /// [`Self::join`], and waits until the Node is initialised.
    pub async fn add_node(&self, name: &str) -> Server {
        let server = self.join(name, |node| node).await;
        self.cluster.wait_untainted(name).await;
        server
    }

    /// Replaces the cloud-config in the Secret.
    pub async fn configure(&self, cloud_config: &str) {
        self.config.put_secret(SECRET, &[("cloud-config", cloud_config)]).await;
    }

    /// Gives a Service with the one port TCP 80 a ready Pod on each of these servers, and no other.
    pub async fn run_pods(&self, service: &str, servers: &[&Server]) {
        let pod = |slice: EndpointSliceBuilder, (number, server): (u8, &&Server)| {
            slice.endpoint(&format!("10.244.0.{number}"), &server.name, true)
        };
        self.cluster.apply_object(&(1..).zip(servers).fold(EndpointSliceBuilder::new(service), pod).build()).await;
    }

    /// Creates a Service in the namespace `default` with Pods on these servers, and returns it once it has an address.
    pub async fn expose(&self, service: ServiceBuilder, servers: &[&Server]) -> Value {
        self.run_pods(service.clone().build().name(), servers).await;
        let service = self.cluster.create_service(service).await;
        self.cluster.wait_address(service.name()).await
    }

    /// The balancer whose address the Service publishes.
    pub fn balancer_of(&self, service: &Value) -> Option<BalancerView> {
        let mut balancers = self.project.balancers().into_iter();
        balancers.find(|balancer| service.ingress_ips() == [balancer.address().to_string()])
    }

    /// Waits until each port of a published Service sends to its node port on exactly these servers.
    pub async fn wait_members(&self, service: &Value, servers: &[&Server]) -> BalancerView {
        let mut addresses: Vec<_> = servers.iter().map(|server| server.address()).collect();
        addresses.sort_unstable();
        let targets = |port: &Value| addresses.iter().map(|ip| format!("{ip}:{}", port["nodePort"])).collect();
        let number = |port: &Value| port["port"].as_u64().and_then(|port| port.try_into().ok()).expect("a port");
        let wanted: BTreeMap<u16, Vec<String>> =
            service.items("/spec/ports").iter().map(|port| (number(port), targets(port))).collect();
        eventually(&format!("the members {wanted:?} behind {}", service.name()), || async {
            let fits = |balancer: &BalancerView| {
                wanted.iter().all(|(port, targets)| balancer.pool(*port).is_some_and(|pool| pool.targets() == *targets))
            };
            match self.balancer_of(service) {
                Some(balancer) if fits(&balancer) => Ok(balancer),
                other => Err(format!("{other:#?}")),
            }
        })
        .await
    }
}
