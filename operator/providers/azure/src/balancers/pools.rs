//! The members of a load balancer's pools.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use cloudseed_core::{
    finding::{Finding, reason},
    model::{EXCLUSION_LABEL, IpFamily, Node, Object},
    provider::Pool,
    safety::{Effect, Proposals},
    text::{each_node, some_of},
};

use super::{
    execute::Batch,
    job::Scene,
    names::{self, Side},
    observe::{Backend, holder_of},
};
use crate::{
    arm::{Id, Provisioning},
    config::PoolType,
    inventory::{GROUP_LABEL, is_unmanaged},
    reason::{POOL_MEMBER_SKIPPED, RESOURCE_MISSING},
    resources::{AddressEdit, BackendPool, MembershipEdit, Nic},
};

const CONTROL_PLANE_LABELS: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

/// Where a Node stands with the pools. The text completes "the Node ...".
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Eligible,
    /// Neither added nor removed. Without a text, the controller knows why.
    Untouched(Option<&'static str>),
    Excluded(Option<&'static str>),
}

/// The one rule for both types of pool.
fn standings(scene: Scene<'_>) -> impl Iterator<Item = (&Node, Standing)> {
    let (config, nodes) = (scene.config, &scene.input.nodes);
    let own_objection = move |node: &Node| {
        let is_control_plane = CONTROL_PLANE_LABELS.iter().any(|label| node.labels.contains_key(label))
            || node.labels.get("kubernetes.io/role").is_some_and(|role| role == "master");
        let group = node.labels.get(GROUP_LABEL).filter(|group| !group.is_empty());
        if is_control_plane && config.exclude_control_plane {
            Some("is a control-plane Node; set excludeMasterFromStandardLB to false in azure.json to use it")
        } else if is_unmanaged(node) {
            Some("has the label kubernetes.azure.com/managed=false")
        } else if group.is_some_and(|group| !group.eq_ignore_ascii_case(config.group.group_name())) {
            Some("is labelled with another resource group")
        } else {
            None
        }
    };
    let members = nodes.members.iter().map(move |node| match own_objection(node) {
        Some(why) => (&**node, Standing::Excluded(Some(why))),
        None if node.uninitialized() && node.provider_id.is_none() => {
            (&**node, Standing::Untouched(Some("is not initialised")))
        }
        None => (&**node, Standing::Eligible),
    });
    let excluded = nodes.excluded.iter().map(move |(node, why)| {
        // A NIC's pool is often its only way to the Internet, without which the Node would never be Ready again.
        let is_only_unready =
            !node.ready && !node.deleting && !why.contains(EXCLUSION_LABEL) && own_objection(node).is_none();
        let stays = is_only_unready && config.pool_type == PoolType::Nics;
        (&**node, if stays { Standing::Untouched(None) } else { Standing::Excluded(None) })
    });
    members.chain(nodes.draining.iter().map(|node| (&**node, Standing::Untouched(None)))).chain(excluded)
}

fn first_address(node: &Node, family: IpFamily) -> Option<IpAddr> {
    node.internal_ips().find(|ip| IpFamily::of(*ip) == family)
}

/// The addresses of the Nodes that are in a pool or about to be.
pub fn node_addresses(scene: Scene, side: Side, family: IpFamily) -> Vec<IpAddr> {
    let plan = PoolPlan::new(scene, side, family);
    let has_eligible = standings(scene).any(|(_, standing)| standing == Standing::Eligible);
    let is_in = |(node, standing): &(&Node, Standing)| match standing {
        Standing::Eligible => true,
        Standing::Excluded(_) if has_eligible && !side.is_preconfigured(scene.config) => false,
        _ => plan.contains(node),
    };
    let per_node = if scene.config.pool_type == PoolType::Nics { usize::MAX } else { 1 };
    let of_family =
        |node: &'_ Node| Vec::from_iter(node.internal_ips().filter(|ip| IpFamily::of(*ip) == family).take(per_node));
    standings(scene).filter(is_in).flat_map(|(node, _)| of_family(node)).collect()
}

/// Where pool changes are proposed and collected. Pools are shared, so one Service stands for all.
pub struct Ledger<'a> {
    pub object: Object,
    pub proposals: &'a mut Proposals,
    pub batch: &'a mut Batch,
    /// False if the changes are only announced.
    pub writes: bool,
}

impl Ledger<'_> {
    fn admit(&mut self, effect: Effect, action: String) -> bool {
        self.proposals.admit(&self.object, effect, action) && self.writes
    }

    fn membership(&mut self, effect: Effect, action: String, holder: &Id, edit: MembershipEdit) {
        if self.admit(effect, action) {
            self.batch.memberships.entry(holder.clone()).or_default().push(edit);
        }
    }
}

/// One pool of one load balancer.
pub struct PoolPlan<'a> {
    scene: Scene<'a>,
    id: Id,
    family: IpFamily,
    current: Option<&'a BackendPool>,
    addresses: BTreeSet<IpAddr>,
}

impl<'a> PoolPlan<'a> {
    pub fn new(scene: Scene<'a>, side: Side, family: IpFamily) -> Self {
        let name = names::pool(scene.cluster(), family);
        let current = scene.balancer(side).and_then(|balancer| balancer.pool(&name));
        let addresses = current.iter().flat_map(|pool| &pool.addresses).map(|(_, address)| *address).collect();
        Self { scene, id: scene.balancer_id(side).child("backendAddressPools", &name), family, current, addresses }
    }

    fn title(&self) -> String {
        format!("pool {} of {}", self.id.name(), self.id.root().name())
    }

    fn backend(&self, node: &Node) -> Option<&'a Backend> {
        self.scene.observed.backends.get(&node.name)?.as_ref().ok()
    }

    fn contains(&self, node: &Node) -> bool {
        self.backend(node).is_some_and(|backend| backend.nic.pools.contains(&self.id))
            || node.internal_ips().any(|ip| self.addresses.contains(&ip))
    }

    pub fn plan(&self, ledger: &mut Ledger) -> (Pool, Vec<Finding>) {
        let mut pool = Pool::default();
        let (mut joining, mut leaving, mut skipped) = (Vec::new(), Vec::new(), BTreeMap::<String, Vec<&str>>::new());
        for (node, standing) in standings(self.scene) {
            let why = match standing {
                Standing::Eligible => match self.obstacle(node) {
                    None => {
                        joining.push(node);
                        continue;
                    }
                    Some(why) => {
                        pool.members += usize::from(self.contains(node));
                        skipped.entry(why.clone()).or_default().push(&node.name);
                        Some(why)
                    }
                },
                Standing::Untouched(why) => {
                    pool.members += usize::from(self.contains(node));
                    why.map(str::to_owned)
                }
                Standing::Excluded(why) => {
                    leaving.extend(self.contains(node).then_some(node));
                    why.map(str::to_owned)
                }
            };
            pool.left_out.extend(why.map(|why| (node.name.clone(), why)));
        }
        pool.members += joining.len();
        let mut findings = Vec::new();
        let mut report = |reason, message: String| findings.push(Finding::new(ledger.object.clone(), reason, message));
        if !skipped.is_empty() {
            let causes = skipped.iter().take(3).map(|(why, nodes)| format!("{} {why}", each_node(nodes, 3)));
            report(POOL_MEMBER_SKIPPED, format!("{} passes over {}", self.title(), Vec::from_iter(causes).join("; ")));
        }
        let sets = joining.iter().filter_map(|node| self.backend(node)?.scale_set.as_ref());
        let unread = BTreeSet::from_iter(sets.filter(|id| !self.scene.observed.scale_sets.contains_key(*id)));
        if !unread.is_empty() && self.scene.config.pool_type == PoolType::Nics {
            let (sets, title) = (some_of(unread.iter().map(|id| id.name()), 3), self.title());
            let remedy = "let the principal list the scale sets of its resource group";
            report(POOL_MEMBER_SKIPPED, format!("new instances of scale set {sets} start outside {title}; {remedy}"));
        }
        // Exclusion never empties a pool: backends that should not be there serve better than none.
        if let Some(first) = leaving.first().filter(|_| pool.members == 0) {
            let by_logic = self.scene.input.nodes.excluded.iter().map(|(node, why)| (&node.name, *why));
            let mut causes = pool.left_out.iter().map(|(node, why)| (node, why.as_str())).chain(by_logic);
            let why = causes.find(|(node, _)| **node == first.name).map(|(_, why)| why).unwrap_or_default();
            let message =
                format!("no Node is eligible, so {} keeps its last members: Node {} {why}", self.title(), first.name);
            report(reason::EMPTY_POOL, message);
            pool.members = std::mem::take(&mut leaving).len();
        }
        match (self.scene.config.pool_type, &self.scene.config.vnet) {
            (PoolType::Nics, _) => self.plan_nics(&joining, &leaving, ledger),
            (PoolType::Addresses, Some(vnet)) => self.plan_addresses(&joining, &leaving, vnet, ledger),
            (PoolType::Addresses, None) => {
                report(RESOURCE_MISSING, "nodeIP pools need vnetName in azure.json; set it".into())
            }
        }
        (pool, findings)
    }

    /// What keeps an eligible Node from being added.
    fn obstacle(&self, node: &Node) -> Option<String> {
        let no_address = || Some(format!("has no private {:?} address", self.family));
        if self.scene.config.pool_type == PoolType::Addresses {
            return first_address(node, self.family).map_or_else(no_address, |_| None);
        }
        let Backend { nic, inactive, .. } = match self.scene.observed.backends.get(&node.name)? {
            Ok(backend) => backend,
            Err(why) => return Some(why.clone()),
        };
        if nic.state == Provisioning::Failed {
            Some("has a NIC whose last write failed; write it again to repair it".to_owned())
        } else if nic.pools.contains(&self.id) {
            None
        } else if !nic.has(self.family) {
            no_address()
        } else if *inactive {
            Some("is stopped or being deleted".to_owned())
        } else {
            self.rival(nic).map(|other| format!("is behind load balancer {}; take it out there", other.root().name()))
        }
    }

    /// A NIC can be behind one public and one internal load balancer, and another's kind is not known.
    fn rival<'n>(&self, nic: &'n Nic) -> Option<&'n Id> {
        let ours = Side::BOTH.map(|side| self.scene.balancer_id(side));
        nic.pools.iter().find(|pool| !ours.contains(&pool.root()))
    }

    fn plan_nics(&self, joining: &[&Node], leaving: &[&Node], ledger: &mut Ledger) {
        let title = self.title();
        // A pool holds one type of member, so those of the other go first.
        self.remove_addresses(|_| true, ledger);
        let writes = std::mem::replace(&mut ledger.writes, false);
        ledger.writes = writes && self.addresses.is_empty();
        let join = || MembershipEdit::Join(self.id.clone(), self.family);
        let backends = || joining.iter().filter_map(|node| Some((node, self.backend(node)?)));
        let sets: BTreeSet<&Id> = backends().filter_map(|(_, backend)| backend.scale_set.as_ref()).collect();
        for set in sets.into_iter().filter_map(|id| self.scene.observed.scale_sets.get(id)) {
            let can_join =
                |nic: &Nic| nic.has(self.family) && !nic.pools.contains(&self.id) && self.rival(nic).is_none();
            if set.state != Provisioning::Deleting && set.template.as_ref().is_some_and(can_join) {
                let action = format!("add new instances of scale set {} to {title}", set.id.name());
                ledger.membership(Effect::Harmless, action, &set.id, join());
            }
        }
        for (node, backend) in backends().filter(|(_, backend)| !backend.nic.pools.contains(&self.id)) {
            ledger.membership(Effect::Harmless, format!("add Node {} to {title}", node.name), &backend.holder, join());
        }
        ledger.writes = writes;
        let leave = || MembershipEdit::Leave(self.id.clone());
        for (node, backend) in leaving.iter().filter_map(|node| Some((node, self.backend(node)?))) {
            if backend.nic.pools.contains(&self.id) && !backend.inactive {
                ledger.membership(
                    Effect::Remove,
                    format!("remove Node {} from {title}", node.name),
                    &backend.holder,
                    leave(),
                );
            }
        }
        for holder in self.holders().intersection(&self.scene.observed.departed.holders) {
            let action = format!("remove {}, whose Node is gone, from {title}", describe(holder));
            ledger.membership(Effect::Remove, action, holder, leave());
        }
    }

    fn plan_addresses(&self, joining: &[&Node], leaving: &[&Node], vnet: &Id, ledger: &mut Ledger) {
        let has_nics = self.detach_all(ledger);
        let leaving: BTreeSet<&str> = leaving.iter().map(|node| node.name.as_str()).collect();
        let (mut stay, mut unknown) = (BTreeSet::new(), BTreeSet::new());
        for node in self.scene.input.nodes.all().filter(|node| !leaving.contains(node.name.as_str())) {
            match first_address(node, self.family) {
                Some(address) => drop(stay.insert(address)),
                None => drop(unknown.insert(node.name.as_str())),
            }
        }
        self.remove_addresses(|(name, address)| !stay.contains(address) && !unknown.contains(name.as_str()), ledger);
        let mut present = self.addresses.clone();
        for node in joining {
            let Some(address) = first_address(node, self.family).filter(|address| present.insert(*address)) else {
                continue;
            };
            if ledger.admit(Effect::Harmless, format!("add Node {} ({address}) to {}", node.name, self.title()))
                && !has_nics
            {
                let edit = AddressEdit::Add { node: node.name.clone(), address, vnet: vnet.clone() };
                ledger.batch.addresses.entry(self.id.clone()).or_default().push(edit);
            }
        }
    }

    fn remove_addresses(&self, goes: impl Fn(&(crate::arm::Name, IpAddr)) -> bool, ledger: &mut Ledger) {
        for (name, address) in self.current.iter().flat_map(|pool| &pool.addresses).filter(|entry| goes(entry)) {
            if ledger.admit(Effect::Remove, format!("remove {name} ({address}) from {}", self.title())) {
                ledger.batch.addresses.entry(self.id.clone()).or_default().push(AddressEdit::Remove(*address));
            }
        }
    }

    fn holders(&self) -> BTreeSet<Id> {
        self.current.iter().flat_map(|pool| &pool.nics).map(holder_of).collect()
    }

    /// Every scale set, instance and NIC that names the pool.
    pub fn referrers(&self) -> BTreeSet<Id> {
        let sets = self.scene.observed.scale_sets.values();
        let sets = sets.filter(|set| set.template.as_ref().is_some_and(|nic| nic.pools.contains(&self.id)));
        sets.map(|set| set.id.clone()).chain(self.holders()).collect()
    }

    pub fn leave(&self) -> MembershipEdit {
        MembershipEdit::Leave(self.id.clone())
    }

    /// True if there was anything to detach.
    fn detach_all(&self, ledger: &mut Ledger) -> bool {
        let referrers = self.referrers();
        for holder in &referrers {
            let action = format!("remove {} from {}, which is to hold addresses", describe(holder), self.title());
            ledger.membership(Effect::Remove, action, holder, self.leave());
        }
        !referrers.is_empty()
    }
}

fn describe(holder: &Id) -> String {
    match (holder.in_scale_set(), holder.root()) {
        (false, _) => format!("NIC {}", holder.name()),
        (true, set) if set == *holder => format!("scale set {}", set.name()),
        (true, set) => format!("instance {} of {}", holder.name(), set.name()),
    }
}
