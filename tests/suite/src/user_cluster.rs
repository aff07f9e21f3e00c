use sandbox::{Api, Object, UNINITIALIZED_TAINT, path};
use serde_json::Value;

/// Waits for what the operator does in a user cluster. Services are those of the namespace `default`.
pub trait UserCluster {
    /// Returns the Node.
    fn wait_untainted(&self, node: &str) -> impl Future<Output = Value>;
    /// Waits until a Service has an ingress IP or hostname, and returns the Service.
    fn wait_address(&self, service: &str) -> impl Future<Output = Value>;
    /// Waits until this replica holds the cluster's Lease, and returns the Lease.
    fn wait_holder(&self, replica: &str) -> impl Future<Output = Value>;
    /// Waits until the cluster's Lease has no holder, and returns it.
    fn wait_released(&self) -> impl Future<Output = Value>;
    /// Waits for this many renewals of the cluster's Lease: a clock for showing that nothing else happens meanwhile.
    fn wait_renewals(&self, count: usize) -> impl Future<Output = ()>;
}

impl UserCluster for Api {
    async fn wait_untainted(&self, node: &str) -> Value {
        self.wait_for(&path::node(node), "the taint to go", |node| !node.has_taint(UNINITIALIZED_TAINT)).await
    }

    async fn wait_address(&self, service: &str) -> Value {
        let published = |service: &Value| !service.items("/status/loadBalancer/ingress").is_empty();
        self.wait_for(&path::service("default", service), "an address", published).await
    }

    async fn wait_holder(&self, replica: &str) -> Value {
        let prefix = format!("{replica}_");
        let held = |lease: &Value| lease.holder().is_some_and(|holder| holder.starts_with(&prefix));
        self.wait_for(path::CCM_LEASE, &format!("the holder {replica}"), held).await
    }

    async fn wait_released(&self) -> Value {
        self.wait_for(path::CCM_LEASE, "an empty holder", |lease| lease.holder().is_none()).await
    }

    async fn wait_renewals(&self, count: usize) {
        let mut last = self.wait_for(path::CCM_LEASE, "a holder", |lease| lease.holder().is_some()).await;
        for _ in 0..count {
            let renewed = |lease: &Value| lease["spec"]["renewTime"] != last["spec"]["renewTime"];
            last = self.wait_for(path::CCM_LEASE, "a renewal", renewed).await;
        }
    }
}
