//! Routes, and a balancer's place in a network.

use std::collections::HashSet;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::actions::Resource;
use super::catalog::location;
use super::error::{Error, Result, require};
use super::{Write, find};
use crate::model::{Cloud, LoadBalancer, Network, PrivateIp, Route};

const MAX_ROUTES: usize = 100;
/// The gateway of every server's public interface.
const PUBLIC_GATEWAY: Ipv4Addr = Ipv4Addr::new(172, 31, 1, 1);

pub(super) fn act(write: &mut Write, id: &str, command: &str) -> Result<Value> {
    let mut network = find(&write.cloud.networks, id, "network")?.clone();
    let resource = Resource::Network(network.id);
    write.actions.require_idle(resource)?;
    match command {
        "add_route" => add_route(&mut network, write.body()?)?,
        "delete_route" => {
            let route: Route = write.body()?;
            let index = network.routes.iter().position(|other| *other == route);
            network.routes.remove(index.ok_or_else(|| Error::not_found("route"))?);
        }
        _ => return Err(Error::not_found("endpoint")),
    }
    if write.failure.is_none() {
        write.cloud.networks.insert(network.id, network);
    }
    Ok(json!({"action": write.start_action(command, vec![resource])}))
}

fn add_route(network: &mut Network, route: Route) -> Result<()> {
    let Route { destination, gateway } = route;
    require(destination == destination.trunc(), "destination", "must have no host bits set")?;
    require(network.routes.iter().all(|other| other.destination != destination), "destination", "already has a route")?;
    // The default route overlaps everything, and is allowed all the same.
    if destination.prefix_len() > 0 {
        let private = destination.network().is_private() && destination.broadcast().is_private();
        require(private, "destination", "must be a private range or 0.0.0.0/0")?;
        let subnets = network.subnets.iter().map(|subnet| subnet.ip_range);
        let routed = network.routes.iter().map(|other| other.destination).filter(|other| other.prefix_len() > 0);
        let mut taken = subnets.chain(routed).chain([PUBLIC_GATEWAY.into()]);
        let overlaps = taken.any(|range| range.contains(&destination) || destination.contains(&range));
        require(!overlaps, "destination", "overlaps a subnet, another route or 172.31.1.1")?;
    }
    require(network.ip_range.contains(&gateway), "gateway", "must be in the network")?;
    require(![network.gateway(), PUBLIC_GATEWAY].contains(&gateway), "gateway", "is reserved")?;
    require(!network.vswitch_ranges().any(|range| range.contains(&gateway)), "gateway", "is behind a vSwitch")?;
    if network.routes.len() >= MAX_ROUTES {
        return Err(Error::limit("route"));
    }
    network.routes.push(route);
    Ok(())
}

/// Finds a balancer a free address in a network: the one wanted, or the first in a fitting subnet.
pub(crate) fn place(
    cloud: &Cloud,
    balancer: &LoadBalancer,
    network: u64,
    wanted: Option<Ipv4Addr>,
    ip_range: Option<Ipv4Net>,
) -> Result<PrivateIp> {
    let network = cloud.networks.get(&network).ok_or_else(|| Error::not_found("network"))?;
    require(wanted.zip(ip_range).is_none_or(|(ip, range)| range.contains(&ip)), "ip", "is not part of ip_range")?;

    let members = cloud.servers.values().flat_map(|server| &server.private_net);
    let members = members.chain(cloud.balancers.values().flat_map(|other| &other.private_net));
    let taken: HashSet<Ipv4Addr> = members
        .filter(|private| private.network == network.id)
        .flat_map(|private| private.alias_ips.iter().copied().chain([private.ip]))
        .chain([network.gateway(), PUBLIC_GATEWAY])
        .collect();
    let zone = location(&balancer.location).network_zone;
    let mut free = network
        .subnets
        .iter()
        .filter(|subnet| subnet.vswitch_id.is_none() && subnet.network_zone == zone)
        .filter(|subnet| ip_range.is_none_or(|range| range == subnet.ip_range))
        .flat_map(|subnet| subnet.ip_range.hosts())
        .filter(|ip| !taken.contains(ip));
    let ip = match wanted {
        Some(wanted) => {
            free.find(|ip| *ip == wanted).ok_or_else(|| Error::refused("ip_not_available", "IP is not available"))
        }
        None => free.next().ok_or_else(|| Error::refused("no_subnet_available", "no subnet or IP is available")),
    };
    Ok(PrivateIp::new(network.id, ip?))
}
