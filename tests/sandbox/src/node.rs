//! Nodes as a kubelet with `--cloud-provider=external` registers and updates them.

use serde_json::{Value, json};

use crate::tools::minor_of;
use crate::{Api, Cluster, Object, eventually, path};

pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const PROVIDED_IP_ANNOTATION: &str = "alpha.kubernetes.io/provided-node-ip";
const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";

/// A Node that is Ready and has the uninitialized taint, unless told otherwise.
#[derive(Clone, Debug)]
pub struct NodeBuilder {
    node: Value,
    kubelet: Option<String>,
    guessed_ip: String,
    ready: bool,
}

impl NodeBuilder {
    pub fn new(name: &str) -> Self {
        let node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": name,
                "labels": {
                    "beta.kubernetes.io/arch": "amd64",
                    "beta.kubernetes.io/os": "linux",
                    "kubernetes.io/arch": "amd64",
                    "kubernetes.io/hostname": name,
                    "kubernetes.io/os": "linux",
                },
                "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
            },
            "spec": {"taints": [{"key": UNINITIALIZED_TAINT, "value": "true", "effect": "NoSchedule"}]},
        });
        Self { node, kubelet: None, guessed_ip: "192.0.2.10".to_owned(), ready: true }
    }

    /// A kubelet of another version than its cluster's, such as `1.28`.
    pub fn kubelet(mut self, version: &str) -> Self {
        self.kubelet = Some(version.to_owned());
        self
    }

    /// `--node-ip`: one address, or one of each family joined by a comma.
    pub fn node_ip(self, ips: &str) -> Self {
        self.annotation(PROVIDED_IP_ANNOTATION, ips)
    }

    /// What a kubelet up to 1.28 reports without `--node-ip`. The default is 192.0.2.10.
    pub fn guessed_ip(mut self, ip: &str) -> Self {
        ip.clone_into(&mut self.guessed_ip);
        self
    }

    pub fn provider_id(mut self, id: &str) -> Self {
        self.node["spec"]["providerID"] = id.into();
        self
    }

    /// As before the CNI runs, with the not-ready taint.
    pub fn not_ready(mut self) -> Self {
        self.ready = false;
        self.taint(NOT_READY_TAINT, "NoSchedule")
    }

    /// Without the uninitialized taint.
    pub fn untainted(mut self) -> Self {
        taints(&mut self.node).retain(|taint| taint["key"] != UNINITIALIZED_TAINT);
        self
    }

    pub fn taint(mut self, key: &str, effect: &str) -> Self {
        taints(&mut self.node).push(json!({"key": key, "effect": effect}));
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.node["metadata"]["labels"][key] = value.into();
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.node["metadata"]["annotations"][key] = value.into();
        self
    }

    pub fn pod_cidrs(mut self, cidrs: &[&str]) -> Self {
        self.node["spec"]["podCIDR"] = json!(cidrs.first());
        self.node["spec"]["podCIDRs"] = json!(cidrs);
        self
    }

    /// The Node as it would join a cluster of this version.
    pub fn build(mut self, cluster_version: &str) -> Value {
        let minor = minor_of(self.kubelet.as_deref().unwrap_or(cluster_version));
        let resources = json!({"cpu": "4", "ephemeral-storage": "157197504Ki", "memory": "7937228Ki", "pods": "110"});
        self.node["status"] = json!({
            "addresses": self.addresses(minor),
            "allocatable": resources,
            "capacity": resources,
            "conditions": [
                condition("MemoryPressure", "False", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
                condition("DiskPressure", "False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
                condition("PIDPressure", "False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
                ready_condition(self.ready),
            ],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            "images": (1..=25).map(image).collect::<Value>(),
            "nodeInfo": {
                "architecture": "amd64",
                "containerRuntimeVersion": "containerd://1.7.24",
                "kernelVersion": "6.8.0-51-generic",
                "kubeletVersion": format!("v1.{minor}.0"),
                "machineID": format!("{:032x}", fastrand::u128(..)),
                "operatingSystem": "linux",
                "osImage": "Ubuntu 24.04.1 LTS",
            },
        });
        self.node
    }

    fn addresses(&self, minor: u32) -> Vec<Value> {
        let ips: Vec<&str> = match self.node.annotation(PROVIDED_IP_ANNOTATION) {
            Some(provided) => provided.split(',').filter(|ip| ip.parse::<std::net::IpAddr>().is_ok()).collect(),
            None if minor <= 28 => vec![&self.guessed_ip],
            // These two lost the Hostname along with the guess.
            None if minor <= 30 => return Vec::new(),
            None => Vec::new(),
        };
        let entries = ips.into_iter().map(|ip| ("InternalIP", ip)).chain([("Hostname", self.node.name())]);
        entries.map(|(kind, address)| json!({"type": kind, "address": address})).collect()
    }
}

fn taints(node: &mut Value) -> &mut Vec<Value> {
    let taints = &mut node["spec"]["taints"];
    if taints.is_null() {
        *taints = json!([]);
    }
    taints.as_array_mut().expect("taints are a list")
}

fn now() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

fn condition(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message,
        "lastHeartbeatTime": now(),
        "lastTransitionTime": now(),
    })
}

fn ready_condition(ready: bool) -> Value {
    if ready {
        condition("Ready", "True", "KubeletReady", "kubelet is posting ready status")
    } else {
        condition("Ready", "False", "KubeletNotReady", "container runtime network not ready")
    }
}

fn image(number: u32) -> Value {
    let name = format!("registry.example.com/team/application-{number}");
    json!({"names": [format!("{name}@sha256:{number:064x}"), format!("{name}:v1.{number}.0")], "sizeBytes": number << 22})
}

impl Cluster {
    pub async fn register(&self, node: NodeBuilder) -> Value {
        self.create(path::NODES, &node.build(self.version())).await
    }
}

impl Api {
    /// Changes the heartbeat time and nothing else. The time has whole seconds, so it is moved on by at least one.
    pub async fn heartbeat(&self, name: &str) -> Value {
        let node = self.get(&path::node(name)).await;
        let last = node.condition("Ready").and_then(|ready| ready.text("/lastHeartbeatTime").parse().ok());
        let next = last.unwrap_or(jiff::Timestamp::UNIX_EPOCH) + jiff::SignedDuration::from_secs(1);
        self.set_condition(name, json!({"type": "Ready", "lastHeartbeatTime": next.to_string().max(now())})).await
    }

    /// Sets the Ready condition, and then the not-ready taint as a controller manager would.
    pub async fn set_ready(&self, name: &str, ready: bool) -> Value {
        let node = self.set_condition(name, ready_condition(ready)).await;
        if node.has_taint(NOT_READY_TAINT) != ready {
            return node;
        }
        // The operator may have deleted the Node by now, which is what some tests wait for.
        eventually("the not-ready taint to be written", || async {
            let Some(mut current) = self.try_get(&path::node(name)).await else { return Ok(node.clone()) };
            taints(&mut current).retain(|taint| taint["key"] != NOT_READY_TAINT);
            taints(&mut current).extend((!ready).then(|| json!({"key": NOT_READY_TAINT, "effect": "NoSchedule"})));
            self.try_replace(&path::node(name), &current).await
        })
        .await
    }

    /// Sets Ready to Unknown, as a controller manager does when a kubelet falls silent.
    pub async fn set_unreachable(&self, name: &str) -> Value {
        let silent = condition("Ready", "Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status.");
        self.set_condition(name, silent).await
    }

    async fn set_condition(&self, name: &str, condition: Value) -> Value {
        let status = format!("{}/status", path::node(name));
        self.strategic_patch(&status, &json!({"status": {"conditions": [condition]}})).await
    }
}
