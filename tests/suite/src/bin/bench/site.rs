//! A user cluster with its Hetzner project, and the work that scenarios give it.

use std::time::{Duration, Instant};

use hetzner_simulator::{Project, Server, Simulator};
use sandbox::{Cluster, NodeBuilder, Object, ServiceBuilder, UNINITIALIZED_TAINT, path};
use serde_json::Value;
use suite::{Config, MINOR, Replica, UserCluster, World};

use crate::Options;
use crate::arrivals::Arrivals;
use crate::measure::{calls_until_quiet, each};
use crate::report::Figure;

/// The size of a typical cluster.
pub const NODES: usize = 20;
pub const SERVICES: usize = 3;

/// A seed and a cloud that nothing else has used. Pooled API servers would idle on through later scenarios.
pub async fn world() -> World {
    let world = World::with_seed(Cluster::private_seed(&World::crds()).await).await;
    pace(&world.hetzner);
    world
}

pub fn pace(hetzner: &Simulator) {
    hetzner.set_latency(Duration::from_millis(50));
    hetzner.set_action_time(Duration::from_millis(300));
}

pub async fn operator(world: &World, options: &Options, name: &str) -> Replica {
    world.replica(name).resync(&format!("{}s", options.resync().as_secs())).start().await
}

/// For a project that stands for many, or is larger than Hetzner's default budget allows.
pub fn lift_budget(project: &Project) {
    project.set_hourly_limit(100_000_000);
}

/// The key of a Service annotation.
pub fn annotation(name: &str) -> String {
    format!("load-balancer.hetzner.cloud/{name}")
}

pub fn is_initialised(node: &Value) -> bool {
    !node.has_taint(UNINITIALIZED_TAINT) && node.addresses().iter().any(|(kind, _)| *kind == "ExternalIP")
}

pub fn has_address(service: &Value) -> bool {
    !service.ingress_ips().is_empty()
}

pub struct Site {
    pub name: String,
    pub cluster: Cluster,
    pub project: Project,
}

impl Site {
    pub async fn new(name: &str, project: Project) -> Self {
        Self { name: name.to_owned(), cluster: Cluster::private(MINOR).await, project }
    }

    /// Makes a config in Active mode.
    pub async fn activate(&self, world: &World) -> Config {
        world.config(&self.name, &self.cluster).hetzner(&self.project).create().await
    }

    /// Makes a further config for the same API server. It is in Shadow mode, since only one can hold the Lease.
    pub async fn shadow(&self, world: &World, number: usize, token: &str) -> Config {
        let config = world.config(&format!("{}-{number}", self.name), &self.cluster);
        config.hetzner(&self.project).token(token).mode("Shadow").create().await
    }

    pub fn add_servers(&self, group: &str, count: usize) -> Vec<Server> {
        (0..count).map(|number| self.project.add_server(&format!("{}-{group}-{number}", self.name))).collect()
    }

    pub async fn register(&self, server: &Server) {
        self.cluster.register(NodeBuilder::new(&server.name)).await;
    }

    pub async fn initialised_nodes(&self) -> Arrivals {
        Arrivals::watch(&self.cluster, path::NODES, is_initialised).await
    }

    /// Has the running controller set up Nodes and then Services, and returns the Nodes' servers.
    pub async fn populate(&self, nodes: usize, services: usize) -> Vec<Server> {
        let (servers, mut initialised) = (self.add_servers("node", nodes), self.initialised_nodes().await);
        each(&servers, |server| self.register(server)).await;
        initialised.next(nodes).await;
        each(0..services, async |number| {
            let service = self.cluster.create_service(ServiceBuilder::new(&format!("web-{number}"))).await;
            let service = self.cluster.wait_address(service.name()).await;
            let balancer = self.project.balancer_of(service.uid()).expect("an address comes from a balancer");
            assert_eq!(balancer.targets.len(), nodes, "the targets of {}", service.name());
        })
        .await;
        servers
    }

    /// Waits until earlier work has stopped calling the cloud, and forgets its calls.
    pub async fn rest(&self) {
        calls_until_quiet(&self.project).await;
        self.project.clear_calls();
    }

    /// The median time from a kubelet's request until its Node is untainted and has addresses. They join one by one.
    pub async fn join_time(&self, servers: impl IntoIterator<Item = Server>) -> Figure {
        let (mut initialised, mut times) = (self.initialised_nodes().await, Vec::new());
        for server in servers {
            let node = NodeBuilder::new(&server.name).build(MINOR);
            let started = Instant::now();
            self.cluster.create(path::NODES, &node).await;
            times.push(Figure::time(initialised.next(1).await - started));
            // Lets the events of one join pass before the next is timed.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Figure::median(times).expect("at least one Node joins")
    }
}
