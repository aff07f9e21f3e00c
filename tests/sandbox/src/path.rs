//! API paths of the objects that tests use most.

pub const NODES: &str = "/api/v1/nodes";
/// The Lease that fences writers in a user cluster.
pub const CCM_LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cloud-controller-manager";

pub fn node(name: &str) -> String {
    format!("{NODES}/{name}")
}

pub fn namespace(name: &str) -> String {
    format!("/api/v1/namespaces/{name}")
}

pub fn services(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/services")
}

pub fn service(namespace: &str, name: &str) -> String {
    format!("{}/{name}", services(namespace))
}

pub fn secret(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/secrets/{name}")
}

pub fn leases(namespace: &str) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
}

/// Where the resources of an `apiVersion` are served.
pub(crate) fn group(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}
