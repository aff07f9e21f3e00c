//! What a cloud does to a machine for as long as it is a Node, such as keeping it in a security group.

use std::sync::Arc;

use cloudseed_core::{
    finding::{Finding, reason},
    model::Node,
    provider::{Instances, Lookup},
};
use cloudseed_crds::NodeMode;

use super::{
    Session, State,
    queue::{Cause, Next, Pass, Trigger},
};

/// A deleted Node is remembered only by this process, and only for so many retries.
const UNDO_RETRIES: u32 = 6;

impl Session {
    /// Only a providerID makes it certain whose machine it is. A failure is a finding, retried by the next resync.
    pub(super) async fn set_up(&self, instances: &dyn Instances, node: &Node, lookup: &mut Lookup) {
        if let Lookup::Found(instance) = lookup
            && self.fence().is_some()
            && node.provider_id.is_some()
            && let Some(action) = instance.pending_setup.take()
            && let Err(error) = instances.set_up(&self.call(Trigger::now(Cause::Changed)), node).await
        {
            let message = format!("cannot {action}: {error}");
            instance.findings.push(Finding::new(node.object(), reason::INSTANCE_SETUP_FAILED, message));
        }
    }

    pub(super) fn node_departed(&self, state: &mut State, node: &Arc<Node>) {
        if self.connection.controllers.nodes == NodeMode::Cloud && node.provider_id.is_some() {
            state.departed.insert(node.uid.clone(), node.clone());
            self.node_queue.add(&node.uid, Trigger::now(Cause::Changed));
        }
    }

    pub(super) async fn undo_setup(&self, uid: &str, pass: Pass) -> Next {
        let departed = self.state().departed.remove(uid);
        let Some((node, instances)) = departed.zip(self.connection.provider.instances()) else { return Next::Done };
        if self.state().nodes.values().any(|other| other.name == node.name || other.provider_id == node.provider_id) {
            return Next::Done;
        }
        let Err(error) = instances.undo_setup(&self.call(pass.trigger), &node).await else { return Next::Done };
        if pass.retries < UNDO_RETRIES {
            self.state().departed.insert(uid.to_owned(), node);
            return Next::Retry(error.retry_after.unwrap_or_default());
        }
        let message = format!("cannot clean up the machine of the deleted Node, so do that yourself: {error}");
        self.warn(&Finding::new(node.object(), reason::INSTANCE_SETUP_FAILED, message));
        Next::Done
    }
}
