use serde_json::{Value, json};

use crate::{Api, Object, path};

pub const CLEANUP_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

/// A Service of type LoadBalancer in the namespace `default`. Without a port of its own it gets TCP 80.
#[derive(Clone, Debug)]
pub struct ServiceBuilder {
    service: Value,
    ports: Vec<Value>,
}

impl ServiceBuilder {
    pub fn new(name: &str) -> Self {
        let service = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": name, "namespace": "default"},
            "spec": {"type": "LoadBalancer", "selector": {"app": name}},
        });
        Self { service, ports: Vec::new() }
    }

    pub fn namespace(mut self, namespace: &str) -> Self {
        self.service["metadata"]["namespace"] = namespace.into();
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.service["metadata"]["annotations"][key] = value.into();
        self
    }

    /// Adds a port named like `tcp-80`, whose target port has the same number.
    pub fn port(mut self, protocol: &str, port: u16) -> Self {
        self.ports.push(named_port(protocol, port));
        self
    }

    /// Sets any field of the spec, such as `externalTrafficPolicy` or `loadBalancerClass`.
    pub fn spec(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.service["spec"][field] = value.into();
        self
    }

    pub fn build(mut self) -> Value {
        if self.service["spec"]["ports"].is_null() {
            self.service["spec"]["ports"] = or_port_80(self.ports);
        }
        self.service
    }
}

/// An IPv4 EndpointSlice of a Service in the namespace `default`, with ports named as [`ServiceBuilder`] names them.
#[derive(Clone, Debug)]
pub struct EndpointSliceBuilder {
    slice: Value,
    endpoints: Vec<Value>,
    ports: Vec<Value>,
}

impl EndpointSliceBuilder {
    pub fn new(service: &str) -> Self {
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": service, "namespace": "default", "labels": {"kubernetes.io/service-name": service}},
            "addressType": "IPv4",
        });
        Self { slice, endpoints: Vec::new(), ports: Vec::new() }
    }

    /// Another name than the Service's, for its second slice.
    pub fn name(mut self, name: &str) -> Self {
        self.slice["metadata"]["name"] = name.into();
        self
    }

    pub fn namespace(mut self, namespace: &str) -> Self {
        self.slice["metadata"]["namespace"] = namespace.into();
        self
    }

    pub fn ipv6(mut self) -> Self {
        self.slice["addressType"] = "IPv6".into();
        self
    }

    pub fn port(mut self, protocol: &str, port: u16) -> Self {
        self.ports.push(named_port(protocol, port));
        self
    }

    pub fn endpoint(mut self, pod_ip: &str, node: &str, ready: bool) -> Self {
        let conditions = json!({"ready": ready, "serving": ready, "terminating": false});
        self.endpoints.push(json!({"addresses": [pod_ip], "nodeName": node, "conditions": conditions}));
        self
    }

    /// The object for [`Api::apply_object`].
    pub fn build(mut self) -> Value {
        self.slice["endpoints"] = self.endpoints.into();
        self.slice["ports"] = or_port_80(self.ports);
        self.slice
    }
}

fn named_port(protocol: &str, port: u16) -> Value {
    json!({"name": format!("{}-{port}", protocol.to_lowercase()), "protocol": protocol, "port": port})
}

fn or_port_80(ports: Vec<Value>) -> Value {
    if ports.is_empty() { json!([named_port("TCP", 80)]) } else { ports.into() }
}

impl Api {
    /// Creates the Service, and returns it with its UID and node ports.
    pub async fn create_service(&self, service: ServiceBuilder) -> Value {
        let service = service.build();
        self.create(&path::services(service.text("/metadata/namespace")), &service).await
    }
}
