//! What this server accepts, and which address a balancer gets.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;

use crate::model::{Family, Refusal, Spec};

const MOST_PORTS: usize = 100;
/// Ports times backends: each is a line of HAProxy's configuration and a health check.
const MOST_SERVERS: usize = 20_000;
const MOST_SOURCE_RANGES: usize = 1000;

pub fn check(spec: &Spec) -> Result<(), Refusal> {
    if spec.ports.len() > MOST_PORTS
        || spec.ports.len() * spec.backends.len() > MOST_SERVERS
        || spec.source_ranges.len() > MOST_SOURCE_RANGES
    {
        return Err(Refusal::cannot(format!(
            "a balancer has at most {MOST_PORTS} ports, {MOST_SERVERS} pairs of port and backend, and \
             {MOST_SOURCE_RANGES} source ranges"
        )));
    }
    let mut numbers = BTreeSet::new();
    for port in &spec.ports {
        let problem = match port.node_port {
            _ if port.protocol != "TCP" => "is not TCP, which is all that HAProxy balances",
            _ if !numbers.insert(port.port) => "is given twice",
            None => "has no node port; set allocateLoadBalancerNodePorts to true",
            Some(_) => continue,
        };
        return Err(Refusal::cannot(format!("port {} {problem}", port.port)));
    }
    if !matches!(spec.ip_families.as_slice(), [_] | [Family::IPv4, Family::IPv6] | [Family::IPv6, Family::IPv4]) {
        return Err(Refusal::cannot("ipFamilies must hold IPv4, IPv6 or both"));
    }
    if spec.requested_address.is_some_and(|ip| !spec.ip_families.contains(&Family::of(ip))) {
        return Err(Refusal::cannot("loadBalancerIP is not of the Service's IP family"));
    }
    spec.parameters.iter().try_for_each(|(name, value)| check_parameter(name, value))
}

fn check_parameter(name: &str, value: &str) -> Result<(), Refusal> {
    let is_path = value.starts_with('/') && value.len() <= 1024 && value.bytes().all(|byte| byte.is_ascii_graphic());
    let expected = match name {
        "algorithm" if !matches!(value, "roundrobin" | "leastconn") => "must be roundrobin or leastconn",
        "proxy-protocol" if !matches!(value, "v1" | "v2") => "must be v1 or v2",
        "health-check-path" if !is_path => "must begin with / and be at most 1024 ASCII characters without spaces",
        "algorithm" | "proxy-protocol" | "health-check-path" => return Ok(()),
        _ => "is unknown; there are algorithm, proxy-protocol and health-check-path",
    };
    Err(Refusal::cannot(format!("the annotation webhook.cloudseed.dev/{name} {expected}")))
}

/// One address for each family: the requested one, else the first free one of `preferred`, else the pools' first.
pub fn allocate(
    spec: &Spec,
    current: &[IpAddr],
    preferred: &[IpAddr],
    taken: &BTreeSet<IpAddr>,
    pools: &[IpNet],
) -> Result<Vec<IpAddr>, Refusal> {
    let is_free = |ip: &IpAddr| !taken.contains(ip) && pools.iter().any(|pool| is_host(pool, *ip));
    let address = |family: &Family| {
        let of_family = |ip: &IpAddr| Family::of(*ip) == *family;
        let own = current.iter().copied().find(of_family);
        match spec.requested_address.filter(of_family) {
            Some(ip) if own == Some(ip) || is_free(&ip) => Ok(ip),
            Some(ip) => Err(Refusal::cannot(format!("loadBalancerIP {ip} is taken or outside the address pool"))),
            None => {
                let pooled = pools.iter().filter(|pool| of_family(&pool.addr())).flat_map(IpNet::hosts);
                own.or_else(|| preferred.iter().copied().filter(of_family).chain(pooled).find(is_free))
                    .ok_or_else(|| Refusal::cannot(format!("the address pool has no free {family:?} address")))
            }
        }
    };
    spec.ip_families.iter().map(address).collect()
}

fn is_host(pool: &IpNet, ip: IpAddr) -> bool {
    let tiny = pool.max_prefix_len() - pool.prefix_len() <= 1;
    pool.contains(&ip) && (tiny || (ip != pool.network() && ip != pool.broadcast()))
}
