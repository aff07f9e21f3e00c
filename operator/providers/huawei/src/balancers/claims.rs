//! What is provably a Service's. A name alone never is: most clusters are called `kubernetes`.

use std::collections::BTreeSet;

use cloudseed_core::model::{Port, Protocol};

use super::{
    annotations::ID,
    marks::{self, Mark},
    observe::{Site, publishes},
    plan::Planner,
};
use crate::{reason, wire::Listener};

pub struct Claims<'a> {
    /// Balancers that were built for the Service, the one to use first.
    pub owned: Vec<&'a Site>,
    /// The balancer that the `id` annotation names, if it exists.
    pub named: Option<&'a Site>,
    /// Other balancers on which the Service still has listeners.
    pub visited: Vec<&'a Site>,
}

impl<'a> Claims<'a> {
    pub fn all(&self) -> impl Iterator<Item = &'a Site> {
        self.named.into_iter().chain(self.owned.iter().copied()).chain(self.visited.iter().copied())
    }

    pub fn owns(&self, site: &Site) -> bool {
        self.owned.iter().any(|owned| owned.id() == site.id())
    }
}

/// A balancer has one listener for each port number on UDP, and one on everything else.
pub fn listens_on(listener: &Listener, port: &Port) -> bool {
    port.protocol != Protocol::Sctp
        && listener.protocol_port == port.port
        && (listener.protocol == "UDP") == (port.protocol == Protocol::Udp)
}

impl<'a> Planner<'a, '_> {
    pub fn claims(&self) -> Claims<'a> {
        let (service, id) = (self.service, ID.id_on(self.service));
        let named = id.as_ref().and_then(|id| self.observed.sites.get(id));
        let others = || self.observed.sites.values().filter(|site| Some(site.id()) != id.as_deref());

        let built_by_stock = |site: &Site| {
            Mark::read(&site.balancer.description).is_none() && self.resembles(site) && self.is_published(site)
        };
        let marked = |site: &Site| self.mark.is_on(&site.balancer.description);
        let mut owned: Vec<_> = others().filter(|site| marked(site) || built_by_stock(site)).collect();
        if owned.is_empty() && id.is_none() {
            owned.extend(others().find(|site| self.resembles(site) && self.inherits(&site.balancer.description)));
        }
        owned
            .sort_by_key(|site| (!site.is_published_by(service), site.listeners.is_empty(), &site.balancer.created_at));

        let mut claims = Claims { owned, named, visited: Vec::new() };
        let has_listener = |site: &Site| site.listeners.iter().any(|listener| self.mark.is_on(&listener.description));
        claims.visited = others().filter(|site| !claims.owns(site) && has_listener(site)).collect();
        claims
    }

    fn resembles(&self, site: &Site) -> bool {
        let described = marks::described_service(&site.balancer.description);
        self.names.contains(&site.balancer.name) || described == Some((&self.service.namespace, &self.service.name))
    }

    /// Private addresses repeat from one VPC to the next.
    fn is_published(&self, site: &Site) -> bool {
        let public = site.eip.is_some() && publishes(self.service, site.address());
        let in_vpc = self.config.vpc_id.as_ref().is_none_or(|id| *id == site.balancer.vpc_id);
        public || (in_vpc && site.is_published_by(self.service))
    }

    /// Whether the mark is that of a Service of this cluster that is gone. One that was made again under its name
    /// carries on with what it left, as under the stock CCM.
    fn inherits(&self, description: &str) -> bool {
        let is_gone =
            |mark: Mark| mark.cluster == self.mark.cluster && !self.input.live_services.contains(mark.service);
        self.demand.wanted && Mark::read(description).is_some_and(is_gone)
    }

    /// The Service's listeners on a balancer. On its own, that is all which are not marked as another's.
    pub fn claim_listeners(&mut self, site: &'a Site, owned: bool) -> Vec<&'a Listener> {
        let is_own = |listener: &&Listener| {
            let named = marks::is_listener_name(&listener.name, self.service, listener.protocol_port);
            let port = self.service.ports.iter().find(|port| listens_on(listener, port));
            match Mark::read(&listener.description) {
                _ if self.mark.is_on(&listener.description) => true,
                _ if self.group.claimed_listeners.get(&listener.id).is_some_and(|uid| *uid != self.service.uid) => {
                    false
                }
                Some(_) => named && (owned || port.is_some()) && self.inherits(&listener.description),
                None if owned => true,
                None => {
                    named
                        && site.is_published_by(self.service)
                        && port.is_some_and(|port| self.feeds(site, listener, port))
                }
            }
        };
        let own: Vec<_> = site.listeners.iter().filter(is_own).collect();
        self.group.claimed_listeners.extend(own.iter().map(|listener| (listener.id.clone(), self.service.uid.clone())));
        own
    }

    /// Listener names lack the namespace and the cluster, so the node port has to fit too.
    fn feeds(&self, site: &Site, listener: &Listener, port: &Port) -> bool {
        let members = site.backend_of(listener).map_or(&[][..], |backend| &backend.members);
        self.service.no_node_ports
            || members.is_empty()
            || members.iter().any(|member| Some(member.protocol_port) == port.node_port)
    }

    /// A balancer that has the Service's name and address, but the mark of another cluster, as after a restore.
    pub fn contested(&self) -> Option<&'a Site> {
        let foreign =
            |site: &Site| Mark::read(&site.balancer.description).is_some_and(|mark| mark.cluster != self.mark.cluster);
        self.observed.sites.values().find(|site| foreign(site) && self.resembles(site) && self.is_published(site))
    }

    /// Reports what the stock CCM seems to have leaked. It cannot be proven, so it is not deleted.
    pub fn report_leaks(&mut self, claims: &Claims<'a>) {
        let unclaimed = |site: &&Site| claims.all().all(|claimed| claimed.id() != site.id());
        let is_unmarked = |description: &str| Mark::read(description).is_none();
        let twins = self.observed.sites.values().filter(unclaimed);
        let twins: Vec<_> =
            twins.filter(|site| is_unmarked(&site.balancer.description) && self.resembles(site)).collect();
        if twins.is_empty() && claims.named.is_none() {
            return;
        }
        let node_ips: BTreeSet<String> =
            self.input.nodes.all().flat_map(|node| node.ips()).map(|ip| ip.to_string()).collect();
        let ports_sent_here = |site: &Site, listener: &Listener| -> Vec<u16> {
            let members = site.backend_of(listener).into_iter().flat_map(|backend| &backend.members);
            members.filter(|member| node_ips.contains(&member.address)).map(|member| member.protocol_port).collect()
        };

        let mut leaks = Vec::new();
        for site in twins {
            let mut ports = site.listeners.iter().flat_map(|listener| ports_sent_here(site, listener));
            let node_ports = &self.service.ports;
            // A change of type may have taken the node ports away.
            if ports.any(|sent| node_ports.iter().any(|port| port.node_port.is_none_or(|own| own == sent))) {
                leaks.push(format!("load balancer {} ({})", site.id(), site.address()));
            }
        }
        if let Some(site) = claims.named {
            let ports = || self.input.demands.iter().flat_map(|demand| &demand.service.ports);
            let leaked = site.listeners.iter().filter(|listener| {
                is_unmarked(&listener.description)
                    && marks::is_listener_name(&listener.name, self.service, listener.protocol_port)
                    && !ports().any(|port| listens_on(listener, port))
                    && !ports_sent_here(site, listener).is_empty()
            });
            leaks.extend(leaked.map(|listener| format!("listener {} on load balancer {}", listener.name, site.id())));
        }
        for leak in leaks {
            let message = format!(
                "{leak} is named after this Service and sends to this cluster's Nodes, but the Service does not use \
                 it; the stock CCM leaves such things behind, so delete it if nothing else needs it"
            );
            self.report(reason::ORPHANED_BALANCER, message);
        }
    }
}
