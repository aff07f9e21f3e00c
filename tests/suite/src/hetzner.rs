//! Hetzner clusters with dedicated servers.

use hetzner_simulator::RobotAccount;
use sandbox::{NodeBuilder, Object, UNINITIALIZED_TAINT, path};
use serde_json::json;

use crate::{ConfigBuilder, Tenant, World};

impl ConfigBuilder {
    /// Adds the account's user and this password, in the Secret `robot`.
    pub fn robot(self, account: &RobotAccount, password: &str) -> Self {
        self.spec(json!({"provider": {"hetzner": {"robot": {"secretRef": {"name": "robot"}}}}}))
            .secret("robot", &[("user", &account.user()), ("password", password)])
    }
}

/// A Node of a [`MixedCluster`], and what its machine should give it.
pub struct Member {
    pub name: &'static str,
    pub node_ip: &'static str,
    pub public_ip: String,
    pub provider_id: String,
    pub instance_type: String,
}

/// Cloud and dedicated servers that are joined over a private network with `--node-ip`, half of them without the
/// taint. The config has a token and a Robot login, and no other setting.
pub struct MixedCluster {
    pub tenant: Tenant,
    pub members: Vec<Member>,
}

impl MixedCluster {
    /// The Node `astray` comes on top. It asks for 10.195.4.99, and its server has 10.195.4.9.
    pub async fn new(world: &World, name: &str, minor: &str, mode: &str) -> Self {
        let tenant = world
            .tenant_with(name, minor, |config, project| {
                let bare = config.spec(json!({"mode": mode, "provider": {"hetzner": {"loadBalancers": null}}}));
                bare.robot(&project.robot(), &project.robot().password())
            })
            .await;
        let project = &tenant.project;
        let network = project.add_network("private", "10.195.0.0/16");
        project.add_subnet(network, "10.195.4.0/24");
        project.add_vswitch_subnet(network, "10.195.10.0/24");

        let mut members = Vec::new();
        for (name, node_ip, dedicated, tainted) in [
            ("cloud-1", "10.195.4.2", false, true),
            ("cloud-2", "10.195.4.3", false, false),
            ("metal-1", "10.195.10.2", true, true),
            ("metal-2", "10.195.10.3", true, false),
        ] {
            let (provider_id, public_ip, instance_type) = if dedicated {
                let server = project.robot().add_server(name);
                (server.provider_id(), server.ipv4, server.product)
            } else {
                let server = project.add_server_in(name, network, node_ip);
                (server.provider_id(), server.ipv4, server.server_type)
            };
            let node = NodeBuilder::new(name).node_ip(node_ip);
            tenant.cluster.register(if tainted { node } else { node.untainted() }).await;
            let public_ip = public_ip.expect("a public IP").to_string();
            members.push(Member { name, node_ip, public_ip, provider_id, instance_type });
        }
        project.add_server_in("astray", network, "10.195.4.9");
        tenant.cluster.register(NodeBuilder::new("astray").node_ip("10.195.4.99")).await;
        Self { tenant, members }
    }

    /// Waits until every member has all its metadata and `astray` is refused, and returns the Warning's message.
    pub async fn verify(&self) -> String {
        let cluster = &self.tenant.cluster;
        for member in &self.members {
            let node =
                cluster.wait_for(&path::node(member.name), "a providerID", |it| it.provider_id().is_some()).await;
            assert_eq!((node.provider_id(), node.taints()), (Some(member.provider_id.as_str()), vec![]));
            assert_eq!(
                node.addresses(),
                [("InternalIP", member.node_ip), ("Hostname", member.name), ("ExternalIP", &member.public_ip)]
            );
            for (label, value) in [
                ("node.kubernetes.io/instance-type", member.instance_type.as_str()),
                ("topology.kubernetes.io/region", "fsn1"),
                ("topology.kubernetes.io/zone", "fsn1-dc14"),
            ] {
                assert_eq!(node.label(label), Some(value), "{label} of {}", member.name);
            }
        }
        let event = cluster.wait_for_event("Node", "astray", "NodeIPNotInCloud").await;
        let message = event.text("/message");
        assert_eq!(event.text("/type"), "Warning");
        assert!(["IP 10.195.4.99", "10.195.4.9;", "--node-ip"].iter().all(|part| message.contains(part)), "{message}");
        let astray = cluster.get(&path::node("astray")).await;
        assert_eq!((astray.provider_id(), astray.taints()), (None, vec![UNINITIALIZED_TAINT]));
        message.to_owned()
    }
}
