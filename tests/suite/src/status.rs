use sandbox::Object;
use serde_json::Value;

/// Reads from a CloudControllerConfig what tests assert on.
pub trait Status {
    /// Whether the status describes the present spec.
    fn is_current(&self) -> bool;
    /// Whether Ready is True for the present spec.
    fn is_ready(&self) -> bool;
    /// The reason of the Ready condition, or `""`.
    fn reason(&self) -> &str;
    /// The message of the Ready condition, or `""`.
    fn message(&self) -> &str;
    fn logic(&self) -> &str;
    fn replica(&self) -> &str;
    fn findings(&self) -> &[Value];
    fn planned(&self) -> &[Value];
    /// What the approval annotation must name, or `""`.
    fn plan_id(&self) -> &str;

    /// `object` is as in `Node/w1` or `Service/default/web`.
    fn finding(&self, object: &str, reason: &str) -> Option<&Value> {
        self.findings().iter().find(|finding| finding["object"] == object && finding["reason"] == reason)
    }

    fn planned_for(&self, object: &str) -> Vec<&Value> {
        self.planned().iter().filter(|action| action["object"] == object).collect()
    }

    /// The planned actions that wait for approval.
    fn held(&self) -> Vec<&Value> {
        self.planned().iter().filter(|action| action["heldBy"].is_string()).collect()
    }
}

impl Status for Value {
    fn is_current(&self) -> bool {
        self["status"]["observedGeneration"] == self["metadata"]["generation"]
    }

    fn is_ready(&self) -> bool {
        self.is_current() && self.condition_status("Ready") == Some("True")
    }

    fn reason(&self) -> &str {
        self.condition("Ready").map_or("", |ready| ready.text("/reason"))
    }

    fn message(&self) -> &str {
        self.condition("Ready").map_or("", |ready| ready.text("/message"))
    }

    fn logic(&self) -> &str {
        self.text("/status/version/logic")
    }

    fn replica(&self) -> &str {
        self.text("/status/replica")
    }

    fn findings(&self) -> &[Value] {
        self.items("/status/findings")
    }

    fn planned(&self) -> &[Value] {
        self.items("/status/plannedActions")
    }

    fn plan_id(&self) -> &str {
        self.text("/status/plan/id")
    }
}
