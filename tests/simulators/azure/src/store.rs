//! The resources, with indexes of who refers to what and who holds which private address.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::{Value, json};

use crate::id::{self, Kind, key, root};
use crate::json::{guid, is, list, text};
use crate::machines::Power;
use crate::resources::references::{self, Link};

#[derive(Clone)]
pub(crate) struct Stored {
    pub body: Value,
    pub kind: Kind,
    pub etag: String,
    pub power: Power,
    pub fault_domain: u8,
    revision: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Store {
    resources: BTreeMap<String, Stored>,
    /// From a target's key to the IDs that refer to it.
    referrers: BTreeMap<String, BTreeSet<String>>,
    /// From a subnet's key to its addresses in use and the key of the resource that holds each.
    leases: BTreeMap<String, BTreeMap<IpAddr, String>>,
    serial: u64,
    /// How many public addresses have been given out.
    pub public_addresses: u32,
}

/// A resource and its children.
pub(crate) fn parts(body: &Value) -> impl Iterator<Item = &Value> {
    let children = Kind::of(text(&body["id"])).children();
    std::iter::once(body).chain(children.iter().flat_map(|field| list(body, field)))
}

fn leases(body: &Value) -> impl Iterator<Item = (String, IpAddr)> {
    parts(body).filter_map(|part| {
        let properties = &part["properties"];
        Some((key(properties["subnet"]["id"].as_str()?), text(&properties["privateIPAddress"]).parse().ok()?))
    })
}

impl Store {
    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn stored(&self, id: &str) -> Option<&Stored> {
        self.resources.get(&key(id))
    }

    pub fn stored_mut(&mut self, id: &str) -> Option<&mut Stored> {
        self.resources.get_mut(&key(id))
    }

    /// A resource or a child; `Null` if there is none.
    pub fn find(&self, id: &str) -> &Value {
        let holder = self.resources.get(&root(id));
        holder.and_then(|holder| parts(&holder.body).find(|part| is(&part["id"], id))).unwrap_or(&Value::Null)
    }

    /// Everything below `scope`, by key.
    pub fn under(&self, scope: &str) -> impl Iterator<Item = (&String, &Stored)> + use<'_> {
        // '0' is the character after '/'.
        self.resources.range(format!("{}/", key(scope))..format!("{}0", key(scope)))
    }

    pub fn referrers(&self, id: &str) -> impl Iterator<Item = &String> + use<'_> {
        self.referrers.get(&key(id)).into_iter().flatten()
    }

    /// The referrers that are not part of the same resource.
    pub fn outside_referrers(&self, id: &str) -> impl Iterator<Item = &String> + use<'_> {
        let own = root(id);
        self.referrers(id).filter(move |holder| !id::is_under(holder, &own))
    }

    pub fn leases(&self, subnet: &str) -> Option<&BTreeMap<IpAddr, String>> {
        self.leases.get(&key(subnet))
    }

    /// Stores a resource that has passed its checks.
    pub fn commit(&mut self, body: Value) {
        let id = key(text(&body["id"]));
        let (old, old_links) = self.unindex(&id);
        let links = references::links(&body);
        for link in &links {
            self.referrers.entry(link.target.clone()).or_default().insert(link.holder.clone());
        }
        for (subnet, address) in leases(&body) {
            self.leases.entry(subnet).or_default().insert(address, id.clone());
        }
        let (power, fault_domain, revision) =
            old.map_or((Power::Running, 0, 0), |old| (old.power, old.fault_domain, old.revision));
        let stored = Stored { body, kind: Kind::of(&id), etag: String::new(), power, fault_domain, revision };
        self.resources.insert(id.clone(), stored);
        self.touch(&id);
        self.touch_targets(links.symmetric_difference(&old_links));
    }

    /// Removes a resource and everything below it.
    pub fn remove(&mut self, id: &str) {
        let doomed: Vec<_> = self.under(id).map(|(key, _)| key.clone()).chain([key(id)]).collect();
        for id in doomed {
            let (_, links) = self.unindex(&id);
            self.touch_targets(links.iter());
        }
    }

    pub fn set_provisioning_state(&mut self, id: &str, state: &str) {
        if let Some(stored) = self.stored_mut(id) {
            stored.body["properties"]["provisioningState"] = json!(state);
            // Compute counts changes of the model only.
            if !stored.kind.is_compute() {
                self.touch(id);
            }
        }
    }

    fn unindex(&mut self, id: &str) -> (Option<Stored>, BTreeSet<Link>) {
        let Some(old) = self.resources.remove(id) else { return (None, BTreeSet::new()) };
        let links = references::links(&old.body);
        for link in &links {
            self.referrers.entry(link.target.clone()).or_default().remove(&link.holder);
        }
        for (subnet, address) in leases(&old.body) {
            self.leases.entry(subnet).or_default().remove(&address);
        }
        (Some(old), links)
    }

    /// A change of what a network resource mirrors is a change of that resource.
    fn touch_targets<'a>(&mut self, links: impl Iterator<Item = &'a Link>) {
        let targets: BTreeSet<_> = links.map(|link| root(&link.target)).collect();
        for target in targets.iter().filter(|target| !Kind::of(target).is_compute()) {
            self.touch(target);
        }
    }

    fn touch(&mut self, id: &str) {
        let serial = self.next_serial();
        if let Some(stored) = self.stored_mut(id) {
            stored.revision += 1;
            stored.etag = match stored.kind.is_compute() {
                true => format!("\"{}\"", stored.revision),
                false => format!("W/\"{}\"", guid(serial)),
            };
        }
    }
}
