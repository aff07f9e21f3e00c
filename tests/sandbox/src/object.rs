use serde_json::Value;

/// The elements of a list, which the API leaves out when it is empty.
pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Reads from a Kubernetes object what tests assert on.
pub trait Object {
    /// The string at a JSON pointer such as `/status/version/logic`, or `""`.
    fn text(&self, pointer: &str) -> &str;
    /// The list at a JSON pointer, or an empty one.
    fn items(&self, pointer: &str) -> &[Value];
    fn label(&self, key: &str) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;

    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    fn is_deleting(&self) -> bool {
        !self.text("/metadata/deletionTimestamp").is_empty()
    }

    fn finalizers(&self) -> Vec<&str> {
        self.items("/metadata/finalizers").iter().filter_map(Value::as_str).collect()
    }

    fn condition(&self, kind: &str) -> Option<&Value> {
        self.items("/status/conditions").iter().find(|condition| condition["type"] == kind)
    }

    /// `True`, `False` or `Unknown`.
    fn condition_status(&self, kind: &str) -> Option<&str> {
        self.condition(kind)?["status"].as_str()
    }

    fn provider_id(&self) -> Option<&str> {
        Some(self.text("/spec/providerID")).filter(|id| !id.is_empty())
    }

    /// The keys of a Node's taints.
    fn taints(&self) -> Vec<&str> {
        self.items("/spec/taints").iter().map(|taint| taint.text("/key")).collect()
    }

    fn has_taint(&self, key: &str) -> bool {
        self.taints().contains(&key)
    }

    /// A Node's addresses as type and address, in order.
    fn addresses(&self) -> Vec<(&str, &str)> {
        self.items("/status/addresses").iter().map(|entry| (entry.text("/type"), entry.text("/address"))).collect()
    }

    fn ingress_ips(&self) -> Vec<&str> {
        self.items("/status/loadBalancer/ingress").iter().filter_map(|ingress| ingress["ip"].as_str()).collect()
    }

    fn node_ports(&self) -> Vec<u64> {
        self.items("/spec/ports").iter().filter_map(|port| port["nodePort"].as_u64()).collect()
    }

    /// A Lease's holder, unless it is released.
    fn holder(&self) -> Option<&str> {
        Some(self.text("/spec/holderIdentity")).filter(|holder| !holder.is_empty())
    }
}

impl Object for Value {
    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).map_or(&[], items)
    }

    fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }
}
