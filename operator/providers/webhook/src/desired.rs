//! The spec that a Service and the Nodes call for.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use cloudseed_core::{
    finding::{Finding, reason},
    model::{Address, AddressKind, IpFamily, Node, Service},
    plan::node_set::NodeSet,
    provider::Pool,
    text::clip,
};
use ipnet::IpNet;

use crate::wire::{Affinity, Backend, Port, Spec, TrafficPolicy};

const PARAMETER_PREFIX: &str = "webhook.cloudseed.dev/";
const SOURCE_RANGES_ANNOTATION: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

/// All but the backends.
pub fn settings(service: &Service, tenant: &str, cluster_name: &str) -> Result<Spec, Finding> {
    let ports = service.ports.iter().map(|port| Port {
        port: port.port,
        protocol: port.protocol,
        node_port: port.node_port.filter(|port| *port != 0),
        name: port.name.clone(),
        app_protocol: port.app_protocol.clone().unwrap_or_default(),
    });
    let parameters = service
        .annotations
        .iter()
        .filter_map(|(key, value)| key.strip_prefix(PARAMETER_PREFIX).map(|name| (name.to_owned(), value.clone())));
    let families = if service.ip_families.is_empty() { &[IpFamily::IPv4] } else { service.ip_families.as_slice() };
    Ok(Spec {
        tenant: tenant.to_owned(),
        cluster_name: cluster_name.to_owned(),
        namespace: service.namespace.clone(),
        name: service.name.clone(),
        ports: ports.collect(),
        backends: Arc::default(),
        ip_families: families.iter().copied().collect(),
        external_traffic_policy: if service.local_traffic { TrafficPolicy::Local } else { TrafficPolicy::Cluster },
        health_check_node_port: service.health_check_node_port.filter(|port| service.local_traffic && *port != 0),
        session_affinity: if service.client_ip_affinity { Affinity::ClientIP } else { Affinity::None },
        source_ranges: source_ranges(service)?,
        requested_address: requested_address(service)?,
        parameters: parameters.collect(),
    })
}

fn source_ranges(service: &Service) -> Result<BTreeSet<IpNet>, Finding> {
    let annotation = service.annotation(SOURCE_RANGES_ANNOTATION).map(str::trim).filter(|text| !text.is_empty());
    let (texts, reason, place): (Vec<&str>, _, _) = match annotation.filter(|_| service.source_ranges.is_empty()) {
        Some(list) => (list.split(',').collect(), reason::INVALID_ANNOTATION, SOURCE_RANGES_ANNOTATION),
        None => {
            let texts = service.source_ranges.iter().map(String::as_str).collect();
            (texts, reason::INVALID_SERVICE, "loadBalancerSourceRanges")
        }
    };
    let ranges = texts.into_iter().map(|text| {
        text.trim().parse().map(|range: IpNet| range.trunc()).map_err(|_| {
            let message = format!("{place} has {:?}, which is not a CIDR such as 192.0.2.0/24", clip(text, 60));
            Finding::new(service.object(), reason, message)
        })
    });
    ranges.collect()
}

fn requested_address(service: &Service) -> Result<Option<IpAddr>, Finding> {
    let Some(text) = service.load_balancer_ip.as_deref().map(str::trim).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    text.parse().map(Some).map_err(|_| {
        let message =
            format!("loadBalancerIP is {:?}, which is not an IP address; correct or remove it", clip(text, 60));
        Finding::new(service.object(), reason::INVALID_SERVICE, message)
    })
}

/// The backends, given those that the balancer has: a Node that cannot be judged stays as it is.
pub fn backends(
    nodes: &NodeSet,
    families: &BTreeSet<IpFamily>,
    preferred: AddressKind,
    current: &BTreeSet<Backend>,
) -> (BTreeSet<Backend>, Pool) {
    let (mut backends, mut pool) = (BTreeSet::new(), Pool::default());
    let mut unchanged: BTreeSet<(&str, IpFamily)> = BTreeSet::new();
    for node in &nodes.draining {
        unchanged.extend(families.iter().map(|family| (node.name.as_str(), *family)));
    }
    for node in &nodes.members {
        let waiting = node.uninitialized() && node.provider_id.is_none();
        let before = backends.len();
        for family in families {
            match address_of(node, *family, preferred).filter(|_| !waiting) {
                Some(ip) => backends.insert(Backend { node: node.name.clone(), ip }),
                None => unchanged.insert((&node.name, *family)),
            };
        }
        if backends.len() == before {
            let why =
                if waiting { "is not initialised yet" } else { "has no IP of the Service's family; set --node-ip" };
            pool.left_out.push((node.name.clone(), why.to_owned()));
        }
    }
    let kept = current.iter().filter(|backend| unchanged.contains(&(backend.node.as_str(), IpFamily::of(backend.ip))));
    backends.extend(kept.cloned());
    pool.members = backends.len();
    (backends, pool)
}

fn address_of(node: &Node, family: IpFamily, preferred: AddressKind) -> Option<IpAddr> {
    let first_choice = node.addresses.iter().filter(|address| address.kind == preferred).filter_map(Address::ip);
    first_choice.chain(node.ips()).find(|ip| IpFamily::of(*ip) == family)
}
