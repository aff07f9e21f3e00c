//! Pod routes in the config's route table.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use cloudseed_core::{
    model::Node,
    provider::{Call, CloudError, ErrorClass, Lookup, NewRoute, NextHop, RouteEdits, RouteTable, Routes},
};
use futures::future::join_all;
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::{
    Cluster,
    arm::{Id, Json, Provisioning, is_local},
    resources::ROUTES,
    tags,
};

const NAME_LIMIT: usize = 80;

enum Edit<'a> {
    Resend,
    Remove,
    Set(&'a NewRoute),
}

/// What happens to one destination, which is written whole or not at all.
type Change<'a> = (IpNet, Edit<'a>);

#[async_trait]
impl Routes for Cluster {
    async fn observe(&self, call: &Call, nodes: &[Arc<Node>]) -> Result<RouteTable, CloudError> {
        let table = self.account.route_tables.get(call, self.route_table()?).await?.unwrap_or_default();
        let mut next_hops = BTreeMap::new();
        for (node, hop) in nodes.iter().zip(join_all(nodes.iter().map(|node| self.next_hop(call, node))).await) {
            let hop = hop.or_else(|e| if is_local(&e) { Ok(Some(NextHop::Unknown(e.message))) } else { Err(e) })?;
            next_hops.extend(hop.map(|hop| (node.name.clone(), hop)));
        }
        Ok(RouteTable {
            routes: table.routes.clone(),
            next_hops,
            ipv6: true,
            failed: table.state == Provisioning::Failed,
        })
    }

    async fn execute(&self, call: &Call, edits: &RouteEdits) -> Vec<(IpNet, CloudError)> {
        let resent = edits.resend.iter().map(|route| (route.destination, Edit::Resend));
        let removed = edits.remove.iter().map(|route| (route.destination, Edit::Remove));
        let added = edits.add.iter().map(|route| (route.destination, Edit::Set(route)));
        let changes: Vec<Change> = BTreeMap::from_iter(resent.chain(removed).chain(added)).into_iter().collect();
        let id = match self.route_table() {
            Ok(id) => id,
            Err(error) => return changes.iter().map(|(destination, _)| (*destination, error.clone())).collect(),
        };
        let blank = json!({"location": self.config.location});
        let apply = |table: &mut Value, changes: &[Change]| {
            changes.iter().for_each(|change| apply(table, change));
            self.config.tags.edit(&tags::read(table)).inspect(|edit| edit.apply(table));
            Ok(())
        };
        let failed = self.account.arm.change_parts(call, id, Some(&blank), &changes, apply).await;
        failed.into_iter().map(|((destination, _), error)| (*destination, error)).collect()
    }
}

impl Cluster {
    fn route_table(&self) -> Result<&Id, CloudError> {
        let message = "azure.json has no routeTableName; set it, or remove controllers.routes";
        self.config.route_table.as_ref().ok_or_else(|| CloudError::new(ErrorClass::Refused, message))
    }

    /// None for a Node that is not Azure's.
    async fn next_hop(&self, call: &Call, node: &Node) -> Result<Option<NextHop>, CloudError> {
        let unknown = |why: String| Ok(Some(NextHop::Unknown(why)));
        let machine = match self.machine(call, node).await? {
            Ok(machine) => machine,
            Err(Lookup::NotListed(sought)) => return unknown(format!("its machine is not {sought}")),
            Err(Lookup::Undecided(why)) => return unknown(why),
            Err(_) => return Ok(None),
        };
        match self.primary_nic(call, &machine).await? {
            Some(nic) => Ok(Some(NextHop::Via(nic.leading.iter().filter_map(|it| it.private_ip).collect()))),
            None => unknown(format!("machine {} has no NIC", machine.name)),
        }
    }
}

fn apply(table: &mut Value, (destination, edit): &Change) {
    table.edit_list(ROUTES, |routes| {
        if !matches!(edit, Edit::Resend) {
            routes.retain(|route| route.text("/properties/addressPrefix").parse() != Ok(*destination));
        }
        if let Edit::Set(route) = edit {
            routes.push(json!({"name": name(route), "properties": {
                "addressPrefix": destination,
                "nextHopType": "VirtualAppliance",
                "nextHopIpAddress": route.gateway,
            }}));
        }
    });
}

fn name(route: &NewRoute) -> String {
    let suffix = format!("____{}", route.destination).replace(['.', ':', '/'], "");
    route.node.chars().take(NAME_LIMIT.saturating_sub(suffix.len())).chain(suffix.chars()).collect()
}
