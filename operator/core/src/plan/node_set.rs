//! Which Nodes may be load balancer backends.

use std::sync::Arc;

use crate::{
    logic::Logic,
    model::{AUTOSCALER_TAINT, EXCLUSION_LABEL, Node},
    text::go_bool,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    Member,
    /// About to be scaled away. It joins no pool, but stays where it is so that its connections can finish.
    Draining,
    /// The text says why, and completes "the Node ...".
    Excluded(&'static str),
}

pub fn membership(node: &Node, logic: &Logic) -> Membership {
    let excludes = |value: &String| !(logic.false_exclusion_includes && go_bool(value) == Some(false));
    if node.labels.get(EXCLUSION_LABEL).is_some_and(excludes) {
        Membership::Excluded("has the label node.kubernetes.io/exclude-from-external-load-balancers")
    } else if node.deleting && logic.deleted_nodes_leave {
        Membership::Excluded("is being deleted")
    } else if !node.ready && logic.backends_must_be_ready {
        Membership::Excluded("is not Ready, which this logic version requires")
    } else if node.has_taint(AUTOSCALER_TAINT) {
        Membership::Draining
    } else {
        Membership::Member
    }
}

/// Whether a Node's change can alter any pool. Labels count, since providers select Nodes by them.
pub fn affects_pools(old: &Node, new: &Node, logic: &Logic) -> bool {
    membership(old, logic) != membership(new, logic)
        || (&old.provider_id, &old.addresses, &old.labels) != (&new.provider_id, &new.addresses, &new.labels)
        || old.uninitialized() != new.uninitialized()
}

/// All Nodes of a cluster, sorted into their parts, each in name order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeSet {
    /// These belong in every pool, unless the provider has a rule of its own against one.
    pub members: Vec<Arc<Node>>,
    /// These are neither added to a pool nor removed from one.
    pub draining: Vec<Arc<Node>>,
    pub excluded: Vec<(Arc<Node>, &'static str)>,
}

impl NodeSet {
    pub fn new(nodes: impl IntoIterator<Item = Arc<Node>>, logic: &Logic) -> Self {
        let mut nodes: Vec<_> = nodes.into_iter().collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let mut set = Self::default();
        for node in nodes {
            match membership(&node, logic) {
                Membership::Member => set.members.push(node),
                Membership::Draining => set.draining.push(node),
                Membership::Excluded(why) => set.excluded.push((node, why)),
            }
        }
        set
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.members.iter().chain(&self.draining).chain(self.excluded.iter().map(|(node, _)| node))
    }
}
