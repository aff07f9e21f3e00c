use std::sync::Arc;

use hetzner_simulator::{LoadBalancer, Project, Server};
use sandbox::{Cluster, NodeBuilder, Object, ServiceBuilder, eventually};
use serde_json::Value;

use crate::{Config, UserCluster};

/// A user cluster, its Hetzner project and the config that joins them.
#[derive(Clone)]
pub struct Tenant {
    pub cluster: Arc<Cluster>,
    pub project: Project,
    pub config: Config,
}

impl Tenant {
    /// Adds a cloud server, and registers its Node as a kubelet without `--node-ip` does.
    pub async fn join(&self, name: &str) -> Server {
        self.join_with(name, |node| node).await
    }

    pub async fn join_with(&self, name: &str, change: impl FnOnce(NodeBuilder) -> NodeBuilder) -> Server {
        let server = self.project.add_server(name);
        self.cluster.register(change(NodeBuilder::new(name))).await;
        server
    }

    /// [`Self::join`], and waits until the Node is initialised.
    pub async fn add_node(&self, name: &str) -> Server {
        let server = self.join(name).await;
        self.cluster.wait_untainted(name).await;
        server
    }

    /// Creates a Service in the namespace `default`, and returns it once it has an address.
    pub async fn expose(&self, service: ServiceBuilder) -> Value {
        let service = self.cluster.create_service(service).await;
        self.cluster.wait_address(service.name()).await
    }

    /// Waits until a Service has a balancer that satisfies `holds`.
    pub async fn wait_balancer(
        &self,
        service: &Value,
        what: &str,
        holds: impl Fn(&LoadBalancer) -> bool,
    ) -> LoadBalancer {
        eventually(&format!("{what} on the balancer of {}", service.name()), || async {
            match self.project.balancer_of(service.uid()) {
                Some(balancer) if holds(&balancer) => Ok(balancer),
                other => Err(format!("{other:#?}")),
            }
        })
        .await
    }

    /// Waits until exactly these servers are the targets of a Service's balancer.
    pub async fn wait_targets(&self, service: &Value, servers: &[&Server]) -> LoadBalancer {
        let mut ids: Vec<u64> = servers.iter().map(|server| server.id).collect();
        ids.sort_unstable();
        self.wait_balancer(service, &format!("the targets {ids:?}"), |balancer| balancer.server_targets() == ids).await
    }
}
