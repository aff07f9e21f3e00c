//! A user cluster on simulated Azure.

use std::net::IpAddr;
use std::sync::Arc;

use azure_simulator::{Cloud, Environment, Simulator, Vm, VmSpec};
use sandbox::{Cluster, NodeBuilder, Object, ServiceBuilder, eventually};
use serde_json::{Value, json};

use crate::{Config, ConfigBuilder, UserCluster, World};

pub const INTERNAL_BALANCER: &str = "kubernetes-internal";
const SECRET: &str = "cloud-config";

impl World {
    /// Starts Azure, and points later replicas and commands at it.
    pub async fn azure(&self) -> Arc<Simulator> {
        let azure = Arc::new(Simulator::start().await);
        self.set_endpoint("--azure-endpoint", &azure.endpoint());
        self.set_endpoint("--azure-authority", &azure.authority());
        self.keep(azure.clone());
        azure
    }
}

impl ConfigBuilder {
    pub fn azure(self, azure_json: &Value) -> Self {
        let settings = json!({"configSecretRef": {"name": SECRET}});
        self.provider("azure", settings).secret(SECRET, &[("config", &azure_json.to_string())])
    }
}

pub fn internal_service(name: &str) -> ServiceBuilder {
    ServiceBuilder::new(name).annotation("service.beta.kubernetes.io/azure-load-balancer-internal", "true")
}

/// A user cluster, its resource group and the config that joins them.
pub struct AzureTenant {
    pub cluster: Arc<Cluster>,
    pub env: Environment,
    pub config: Config,
    pub azure_json: Value,
}

impl AzureTenant {
    pub async fn new(world: &World, name: &str, minor: &str, env: Environment, azure_json: Value) -> Self {
        let cluster = world.cluster(minor).await;
        let config = world.config(name, &cluster).azure(&azure_json).create().await;
        Self { cluster, env, config, azure_json }
    }

    /// As KKP sets a cluster up: no `vmType`, and two plain VMs whose NICs are named `{vm}-netiface`.
    pub async fn kkp(world: &World, azure: &Simulator, minor: &str) -> (Self, [Vm; 2]) {
        let env = azure.environment();
        let tenant = Self::new(world, "kkp", minor, env.clone(), env.kkp_azure_json()).await;
        let worker = |name| tenant.join(VmSpec::standard(name).nic_name("{vm}-netiface"), |node| node);
        let vms = [worker("worker-1").await, worker("worker-2").await];
        (tenant, vms)
    }

    /// RKE2 on 1.24 in US Government: three control-plane Nodes in a scale set, and pools of addresses.
    /// `excludeMasterFromStandardLB` is not set.
    pub async fn rke2(world: &World, azure: &Simulator) -> (Self, [Vm; 3]) {
        let env = azure.environment_in(Cloud::UsGovernment);
        let mut azure_json = env.azure_json();
        azure_json["vmType"] = json!("vmss");
        azure_json["loadBalancerBackendPoolConfigurationType"] = json!("nodeIp");
        let tenant = Self::new(world, "rke2", "1.24", env, azure_json).await;
        let role = |node: NodeBuilder, role| node.label(&format!("node-role.kubernetes.io/{role}"), "true");
        let server = || tenant.join(VmSpec::uniform("servers"), |node| role(role(node, "control-plane"), "master"));
        let vms = [server().await, server().await, server().await];
        (tenant, vms)
    }

    /// Adds a VM, and registers its Node as its kubelet does.
    pub async fn join(&self, spec: VmSpec, change: impl FnOnce(NodeBuilder) -> NodeBuilder) -> Vm {
        let vm = self.env.add_vm(spec);
        self.cluster.register(change(NodeBuilder::new(&vm.node_name))).await;
        vm
    }

    /// Sets one key of `azure.json` in the Secret.
    pub async fn configure(&mut self, key: &str, value: impl Into<Value>) {
        self.azure_json[key] = value.into();
        self.config.put_secret(SECRET, &[("config", &self.azure_json.to_string())]).await;
    }

    /// Creates a Service in the namespace `default`, and returns its address once it has one.
    pub async fn expose(&self, service: ServiceBuilder) -> String {
        let service = self.cluster.create_service(service).await;
        self.cluster.wait_address(service.name()).await.ingress_ips()[0].to_owned()
    }

    /// Waits until exactly these VMs are in the IPv4 pool of a load balancer, and returns their addresses.
    pub async fn wait_members(&self, balancer: &str, vms: &[Vm]) -> Vec<IpAddr> {
        let wanted: Vec<IpAddr> = vms.iter().map(|vm| vm.private_ip).collect();
        eventually(&format!("{wanted:?} in the pool of {balancer}"), || async {
            let members = self.env.pool_members(balancer, "kubernetes");
            if members == wanted { Ok(members) } else { Err(format!("{members:?}")) }
        })
        .await
    }
}
