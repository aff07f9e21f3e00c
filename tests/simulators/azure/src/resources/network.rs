//! NICs, virtual networks and route tables.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{addresses, balancer};
use crate::error::{Result, require};
use crate::id::root;
use crate::json::{default_to, is, items, list, list_mut, spell, text};
use crate::settings::Quotas;
use crate::store::Store;

const CONFIGURATIONS: &str = "ipConfigurations";

pub(super) fn check_nic(store: &Store, old: &Value, body: &mut Value) -> Result {
    let name = body["name"].clone();
    let configurations = list_mut(body, CONFIGURATIONS);
    let is_only = configurations.len() == 1;
    for configuration in &mut *configurations {
        default_to(&mut configuration["properties"], json!({"primary": is_only}));
        require!(configuration["properties"]["subnet"].is_object(), "SubnetIsRequired", "{name} lacks a subnet.");
    }
    let primaries = configurations.iter().filter(|configuration| configuration["properties"]["primary"] == true);
    require!(primaries.count() == 1, "NicMustHaveOnePrimaryIpConfiguration", "{name} needs exactly one primary.");
    addresses::check_attachments(store, body, CONFIGURATIONS)?;
    addresses::assign_private(store, old, body, CONFIGURATIONS)?;
    check_membership(store, body)
}

/// Checks the pools of a NIC, or of a scale set's template for one.
pub(super) fn check_membership(store: &Store, nic: &Value) -> Result {
    let (name, mut balancers) = (&nic["name"], BTreeMap::new());
    for configuration in list(nic, CONFIGURATIONS) {
        let mut seen = BTreeSet::new();
        for pool in list(configuration, "loadBalancerBackendAddressPools").iter().map(|pool| text(&pool["id"])) {
            require!(seen.insert(pool), "DuplicateResourceReference", "{name} lists {pool} twice.");
            let balancer = store.find(&root(pool));
            require!(
                balancers.insert(balancer::is_internal(balancer), root(pool)).is_none_or(|other| other == root(pool)),
                "NetworkInterfaceUsesMultipleLoadBalancersOfSameType",
                "{name} can be behind one public and one internal load balancer."
            );
            let has_addresses = !list(store.find(pool), "loadBalancerBackendAddresses").is_empty();
            require!(!has_addresses, "BackendAddressPoolCannotMixNicsAndIpAddresses", "{pool} holds addresses.");
            let is_v6 = |configuration: &Value| is(&configuration["properties"]["privateIPAddressVersion"], "IPv6");
            let member = store.referrers(pool).find(|user| crate::id::collection(user) == "ipconfigurations");
            require!(
                member.is_none_or(|member| is_v6(store.find(member)) == is_v6(configuration)),
                "BackendAddressPoolCannotMixIpVersions",
                "{pool} has members of the other family."
            );
        }
    }
    Ok(())
}

fn network(value: &Value) -> Option<IpNet> {
    text(value).parse::<IpNet>().ok().filter(|net| *net == net.trunc())
}

pub(super) fn check_subnets(body: &Value) -> Result {
    let space: Vec<_> =
        items(&body["properties"]["addressSpace"]["addressPrefixes"]).iter().flat_map(network).collect();
    let mut taken = Vec::<IpNet>::new();
    for range in list(body, "subnets").iter().flat_map(addresses::subnet_ranges) {
        let net = network(range).filter(|net| space.iter().any(|space| space.contains(net)));
        require!(net.is_some(), "NetcfgSubnetRangeOutsideVnet", "{range} is not a range of the virtual network.");
        let overlaps = net.is_some_and(|net| taken.iter().any(|other| other.contains(&net) || net.contains(other)));
        require!(!overlaps, "NetcfgSubnetRangesOverlap", "{range} overlaps another subnet.");
        taken.extend(net);
    }
    Ok(())
}

pub(super) fn check_routes(quotas: &Quotas, body: &mut Value) -> Result {
    default_to(&mut body["properties"], json!({"disableBgpRoutePropagation": false}));
    let (routes, limit) = (list_mut(body, "routes"), quotas.routes);
    require!(routes.len() <= limit, "RouteCountLimitReached", "A table has at most {limit} routes.");
    let mut destinations = BTreeSet::new();
    for route in routes {
        let (name, route) = (route["name"].clone(), &mut route["properties"]);
        let destination = network(&route["addressPrefix"]);
        require!(destination.is_some(), "InvalidAddressPrefixFormat", "{name} has no valid prefix.");
        require!(destinations.insert(destination), "RouteConflict", "{name} has the prefix of another route.");
        let hops = ["VirtualAppliance", "VirtualNetworkGateway", "VnetLocal", "Internet", "None"];
        require!(spell(&mut route["nextHopType"], &hops), "InvalidRequestFormat", "{name} has an unknown hop type.");
        let family = text(&route["nextHopIpAddress"]).parse::<IpAddr>().ok().map(|hop| hop.is_ipv6());
        let wanted = destination.filter(|_| route["nextHopType"] == "VirtualAppliance").map(|net| net.addr().is_ipv6());
        require!(
            family == wanted,
            "InvalidNextHopIpAddress",
            "The next hop of {name} does not fit its type or family."
        );
    }
    Ok(())
}
