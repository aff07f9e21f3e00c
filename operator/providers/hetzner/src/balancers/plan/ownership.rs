//! Whose a balancer is, and giving it up.

use cloudseed_core::{finding::reason::BALANCER_NOT_OURS, provider::State, safety::Effect, text::some_of};
use serde_json::json;

use super::{Draft, Refusal};
use crate::{
    annotations::PREFIX,
    api::{Balancer, BalancerTarget, Labels, OWNER_LABEL, Resource, SERVICE_LABEL, Write},
    provider_id::ProviderId,
    reason,
};

pub fn describe(balancer: &Balancer) -> String {
    format!("load balancer {} ({})", balancer.name, balancer.id)
}

pub fn unmarked(labels: &Labels) -> Labels {
    let mut labels = labels.clone();
    labels.retain(|key, _| key != SERVICE_LABEL && key != OWNER_LABEL);
    labels
}

impl<'a> Draft<'a> {
    pub(super) fn marked(&self, labels: &Labels) -> Labels {
        let mut labels = labels.clone();
        labels.insert(SERVICE_LABEL.to_owned(), self.service.uid.clone());
        labels.insert(OWNER_LABEL.to_owned(), self.input.cluster.id.clone());
        labels
    }

    pub(super) fn is_another_clusters(&self, resource: &impl Resource) -> bool {
        resource.label(OWNER_LABEL).is_some_and(|owner| owner != self.input.cluster.id)
    }

    /// The balancer that is this Service's or may become so. None if it needs a new one.
    pub(super) fn own_balancer(&self) -> Result<Option<&'a Balancer>, Refusal> {
        if self.observed.labelled.len() > 1 {
            let message = format!(
                "{} all carry this Service's UID; remove the label {SERVICE_LABEL} from all but one",
                some_of(self.observed.labelled.iter().map(|balancer| describe(balancer)), 4)
            );
            return Err((reason::BALANCER_AMBIGUOUS, message));
        }
        let Some(balancer) = self.observed.balancer() else { return Ok(None) };
        let whose = match balancer.service().filter(|uid| *uid != self.service.uid) {
            _ if self.is_another_clusters(balancer) => "another cluster's".to_owned(),
            Some(uid) if self.input.live_services.contains(uid) => format!("the Service's with UID {uid}"),
            // Stock CCMs leave a dead Service's UID behind, but it could as well be a live one in another cluster.
            Some(uid) if balancer.label(OWNER_LABEL).is_none() && !self.serves_this_cluster(balancer) => {
                format!("marked for a Service (UID {uid}) that may be another cluster's")
            }
            _ => return Ok(Some(balancer)),
        };
        let message = format!(
            "{} is {whose}; choose another name with {PREFIX}name or, to hand it over, remove its labels \
             {SERVICE_LABEL} and {OWNER_LABEL}",
            describe(balancer)
        );
        Err((BALANCER_NOT_OURS, message))
    }

    pub(super) fn serves_this_cluster(&self, balancer: &Balancer) -> bool {
        let published = |ip| self.service.published().any(|address| address.parse() == Ok(ip));
        let is_our_node = |target: &BalancerTarget| {
            self.input.nodes.all().any(|node| match target {
                BalancerTarget::Server { id, .. } => ProviderId::of(node) == Some(ProviderId::Cloud(*id)),
                // Another network may use the same private IPs.
                BalancerTarget::Ip(ip) => !super::targets::is_private(ip) && node.ips().any(|own| own == *ip),
                BalancerTarget::Other(_) => false,
            })
        };
        // Private IPs repeat across networks too, so one counts only in ours.
        let in_our_network = balancer.private_net.iter().any(|it| Some(it.network) == self.observed.network_id);
        let mut addresses = balancer.ips().filter(|ip| in_our_network || !super::targets::is_private(ip));
        addresses.any(published) || balancer.targets.iter().any(is_our_node)
    }

    /// Removes what carries the Service's UID. Annotations play no part, so a bad one blocks nothing.
    pub(super) fn clean_up(&mut self) -> State {
        let mut deleted = Vec::new();
        let mut done = true;
        for balancer in &self.observed.labelled {
            if self.is_another_clusters(&**balancer) {
                continue;
            }
            done = false;
            let name = describe(balancer);
            if balancer.protection.delete {
                let message = format!("{name} is protected, so it stays and is still billed; delete it by hand");
                self.report(reason::BALANCER_PROTECTED, message);
                let write = Write::update(&**balancer, json!({"labels": unmarked(&balancer.labels)}));
                self.change(Effect::Remove, format!("give up {name}, which is protected from deletion"), write);
            } else if self.change(Effect::Remove, format!("delete {name}"), Write::delete(&**balancer)) {
                self.mark_vital();
                deleted.push(balancer.id);
            } else {
                self.deferring = true;
            }
        }
        for certificate in self.own_certificates() {
            done = false;
            let (action, write) = super::certificates::retirement(certificate, &deleted);
            self.change(Effect::Remove, action, write);
        }
        if done { State::Absent } else { State::Changing }
    }
}
