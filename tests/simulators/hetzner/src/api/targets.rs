//! A balancer's targets, and why one is refused.

use std::net::IpAddr;

use serde::Deserialize;

use super::balancers::{check_limits, not_attached};
use super::catalog::location;
use super::error::{Error, Result, require};
use super::labels::Selector;
use crate::model::{Cloud, LoadBalancer, Network, Target};
use crate::robot::Account;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TargetRequest {
    r#type: String,
    server: Option<ServerRequest>,
    ip: Option<IpRequest>,
    label_selector: Option<SelectorRequest>,
    use_private_ip: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ServerRequest {
    id: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct IpRequest {
    ip: IpAddr,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SelectorRequest {
    selector: String,
}

impl TargetRequest {
    fn target(self) -> Result<Target> {
        let use_private_ip = self.use_private_ip.unwrap_or_default();
        match (self.r#type.as_str(), self.server, self.ip, self.label_selector) {
            ("server", Some(ServerRequest { id }), None, None) => Ok(Target::Server { id, use_private_ip }),
            ("ip", None, Some(IpRequest { ip }), None) => {
                require(!use_private_ip, "use_private_ip", "is not valid for IP targets").map(|()| Target::Ip(ip))
            }
            ("label_selector", None, None, Some(SelectorRequest { selector })) => {
                Selector::parse(&selector)?;
                Ok(Target::LabelSelector { selector, use_private_ip })
            }
            _ => Err(Error::invalid("type", "must be server, ip or label_selector, with that field alone")),
        }
    }
}

fn same(left: &Target, right: &Target) -> bool {
    match (left, right) {
        (Target::Server { id: left, .. }, Target::Server { id: right, .. }) => left == right,
        (Target::LabelSelector { selector: left, .. }, Target::LabelSelector { selector: right, .. }) => left == right,
        _ => left == right,
    }
}

pub fn selected(cloud: &Cloud, selector: &str) -> Vec<u64> {
    let Ok(selector) = Selector::parse(selector) else { return Vec::new() };
    cloud.servers.values().filter(|server| selector.matches(&server.labels)).map(|server| server.id).collect()
}

/// The targets that count against the type's limit.
pub fn count(cloud: &Cloud, balancer: &LoadBalancer) -> usize {
    let weight = |target: &Target| match target {
        Target::LabelSelector { selector, .. } => selected(cloud, selector).len(),
        _ => 1,
    };
    balancer.targets.iter().map(weight).sum()
}

pub fn add(cloud: &Cloud, robot: &Account, balancer: &mut LoadBalancer, request: TargetRequest) -> Result<()> {
    let target = request.target()?;
    if balancer.targets.iter().any(|other| same(other, &target)) {
        return Err(Error::refused("target_already_defined", "target is already defined"));
    }
    let network = if target.is_private() {
        Some(
            balancer
                .private_net
                .as_ref()
                .and_then(|private| cloud.networks.get(&private.network))
                .ok_or_else(not_attached)?,
        )
    } else if balancer.public_interface {
        None
    } else {
        return Err(Error::refused("load_balancer_public_interface_disabled", "the public interface is disabled"));
    };
    match &target {
        Target::Server { id, .. } => check_server(cloud, balancer, *id, network)?,
        Target::Ip(ip) => check_ip(cloud, robot, *ip, network)?,
        Target::LabelSelector { .. } => {}
    }
    balancer.targets.push(target);
    check_limits(cloud, balancer)
}

pub fn remove(balancer: &mut LoadBalancer, request: TargetRequest) -> Result<()> {
    require(request.use_private_ip.is_none(), "use_private_ip", "is not a known field")?;
    let target = request.target()?;
    let index = balancer.targets.iter().position(|other| same(other, &target));
    balancer.targets.remove(index.ok_or_else(|| Error::not_found("target"))?);
    Ok(())
}

fn refusal(cloud: &Cloud, code: &str, older_code: &str, message: &str) -> Result<()> {
    Err(Error::refused(if cloud.older_target_codes { older_code } else { code }, message))
}

/// `network` is the one that a private target is reached through.
fn check_server(cloud: &Cloud, balancer: &LoadBalancer, id: u64, network: Option<&Network>) -> Result<()> {
    let server = cloud.servers.get(&id).ok_or_else(|| Error::not_found("cloud target"))?;
    let same_zone = location(&server.location).network_zone == location(&balancer.location).network_zone;
    require(same_zone, "server", "is in another network zone")?;
    match network {
        Some(network) if server.ip_in(network.id).is_none() => refusal(
            cloud,
            "resolve_cloud_private_targets_error",
            "server_not_attached_to_network",
            "server is not attached to the load balancer's network",
        ),
        None if server.ipv4.is_none() => {
            refusal(cloud, "resolve_cloud_public_targets_error", "missing_ipv4", "server has no public IPv4 address")
        }
        _ => Ok(()),
    }
}

fn check_ip(cloud: &Cloud, robot: &Account, ip: IpAddr, network: Option<&Network>) -> Result<()> {
    match (ip, network) {
        (_, Some(network)) if network.vswitch_ranges().next().is_none() => {
            Err(Error::refused("network_has_no_vswitch_subnet", "network has no vSwitch subnet"))
        }
        (IpAddr::V4(ip), Some(network)) if network.vswitch_ranges().any(|range| range.contains(&ip)) => Ok(()),
        (_, Some(_)) => Err(Error::refused("ip_not_in_vswitch_subnet", "IP is not in a vSwitch subnet")),
        _ if robot.owns(ip) => Ok(()),
        (IpAddr::V4(ip), None) if cloud.servers.values().any(|server| server.ipv4 == Some(ip)) => {
            refusal(cloud, "ip_not_owned", "cloud_resource_ip_not_allowed", "IP belongs to a cloud resource")
        }
        _ => Err(Error::refused("ip_not_owned", "IP is not owned by the project's owner")),
    }
}
