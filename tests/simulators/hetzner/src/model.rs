//! What a project holds, as plain data.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use ipnet::Ipv4Net;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::catalog;

pub type Labels = BTreeMap<String, String>;

/// Hands out IDs and public addresses that are unique among a simulator's projects.
#[derive(Clone, Debug, Default)]
pub(crate) struct Allocator(Arc<(AtomicU64, AtomicU32)>);

impl Allocator {
    /// IDs lie above 32 bits, as the API allows, so that a client which cuts them short fails.
    pub fn id(&self) -> u64 {
        5_000_000_001 + self.0.0.fetch_add(1, Ordering::Relaxed)
    }

    /// An IPv4 address and the start of an IPv6 /64, from ranges that are never routed.
    pub fn addresses(&self) -> (Ipv4Addr, Ipv6Addr) {
        let serial = self.0.1.fetch_add(1, Ordering::Relaxed) + 1;
        let ipv4 = Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() + serial);
        (ipv4, Ipv6Addr::new(0x2001, 0xdb8, 1 + (serial >> 16) as u16, serial as u16, 0, 0, 0, 0))
    }
}

pub(crate) fn first_host(prefix: Ipv6Addr) -> Ipv6Addr {
    Ipv6Addr::from_bits(prefix.to_bits() | 1)
}

/// A project's resources, by ID, and its settings.
#[derive(Clone, Debug)]
pub struct Cloud {
    pub servers: BTreeMap<u64, Server>,
    pub networks: BTreeMap<u64, Network>,
    pub balancers: BTreeMap<u64, LoadBalancer>,
    pub certificates: BTreeMap<u64, Certificate>,
    pub primary_ips: BTreeMap<u64, PrimaryIp>,
    pub balancer_types: Vec<LoadBalancerType>,
    /// The project's quota; `None` is unlimited.
    pub max_balancers: Option<usize>,
    /// The zones in Hetzner DNS, which managed certificates need; `None` stands for every zone.
    pub dns_zones: Option<Vec<String>>,
    /// Refuse targets with the older codes, such as `server_not_attached_to_network`.
    pub older_target_codes: bool,
    pub(crate) allocator: Allocator,
}

impl Cloud {
    pub(crate) fn new(allocator: Allocator) -> Self {
        Self {
            servers: BTreeMap::new(),
            networks: BTreeMap::new(),
            balancers: BTreeMap::new(),
            certificates: BTreeMap::new(),
            primary_ips: BTreeMap::new(),
            balancer_types: catalog::balancer_types(),
            max_balancers: None,
            dns_zones: None,
            older_target_codes: false,
            allocator,
        }
    }

    pub(crate) fn type_of(&self, balancer: &LoadBalancer) -> &LoadBalancerType {
        let found = self.balancer_types.iter().find(|kind| kind.name == balancer.balancer_type);
        found.expect("a balancer's type is in `balancer_types`")
    }

    pub(crate) fn remove_balancer(&mut self, id: u64) {
        self.balancers.remove(&id);
        self.primary_ips.retain(|_, ip| !(ip.auto_delete && ip.assignee == Some(id)));
        for ip in self.primary_ips.values_mut() {
            ip.assignee.take_if(|assignee| *assignee == id);
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub id: u64,
    pub name: String,
    /// `running`, `off`, or another of the API's states.
    pub status: String,
    pub server_type: String,
    pub location: String,
    pub ipv4: Option<Ipv4Addr>,
    /// The start of the server's /64.
    pub ipv6: Option<Ipv6Addr>,
    pub private_net: Vec<PrivateIp>,
    pub labels: Labels,
    pub created: Timestamp,
}

impl Server {
    pub fn provider_id(&self) -> String {
        format!("hcloud://{}", self.id)
    }

    pub fn ip_in(&self, network: u64) -> Option<Ipv4Addr> {
        self.private_net.iter().find(|private| private.network == network).map(|private| private.ip)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PrivateIp {
    pub network: u64,
    pub ip: Ipv4Addr,
    /// Only servers have these.
    pub alias_ips: Vec<Ipv4Addr>,
}

impl PrivateIp {
    pub fn new(network: u64, ip: Ipv4Addr) -> Self {
        Self { network, ip, alias_ips: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    pub id: u64,
    pub name: String,
    pub ip_range: Ipv4Net,
    pub subnets: Vec<Subnet>,
    pub routes: Vec<Route>,
    pub labels: Labels,
    pub created: Timestamp,
}

impl Network {
    pub(crate) fn gateway(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.ip_range.network().to_bits() + 1)
    }

    pub(crate) fn vswitch_ranges(&self) -> impl Iterator<Item = Ipv4Net> {
        self.subnets.iter().filter(|subnet| subnet.vswitch_id.is_some()).map(|subnet| subnet.ip_range)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Subnet {
    pub ip_range: Ipv4Net,
    pub network_zone: String,
    pub vswitch_id: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub destination: Ipv4Net,
    pub gateway: Ipv4Addr,
}

impl Route {
    pub fn new(destination: &str, gateway: &str) -> Self {
        Self { destination: destination.parse().expect("a CIDR"), gateway: gateway.parse().expect("an IPv4 address") }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoadBalancerType {
    pub id: u64,
    pub name: String,
    pub max_targets: usize,
    pub max_services: usize,
    pub max_certificates: usize,
    /// Marks the type as deprecated; past this time it can no longer be chosen.
    pub unavailable_after: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoadBalancer {
    pub id: u64,
    pub name: String,
    pub balancer_type: String,
    pub location: String,
    pub algorithm: String,
    pub public_interface: bool,
    pub ipv4: Ipv4Addr,
    pub ipv6: Ipv6Addr,
    pub ipv4_ptr: Option<String>,
    pub ipv6_ptr: Option<String>,
    pub private_net: Option<PrivateIp>,
    pub services: Vec<Service>,
    pub targets: Vec<Target>,
    pub delete_protection: bool,
    pub labels: Labels,
    pub created: Timestamp,
    /// The API shows the private IP only once the action that attaches it has ended.
    pub(crate) attaching: bool,
}

impl LoadBalancer {
    pub(crate) fn new(allocator: &Allocator, name: &str) -> Self {
        let (ipv4, prefix) = allocator.addresses();
        Self {
            id: allocator.id(),
            name: name.into(),
            balancer_type: "lb11".into(),
            location: "fsn1".into(),
            algorithm: "round_robin".into(),
            public_interface: true,
            ipv4,
            ipv6: first_host(prefix),
            ipv4_ptr: None,
            ipv6_ptr: None,
            private_net: None,
            services: Vec::new(),
            targets: Vec::new(),
            delete_protection: false,
            labels: Labels::new(),
            created: Timestamp::now(),
            attaching: false,
        }
    }

    pub fn service(&self, listen_port: u16) -> Option<&Service> {
        self.services.iter().find(|service| service.listen_port == listen_port)
    }

    /// The IDs of the `server` targets, sorted.
    pub fn server_targets(&self) -> Vec<u64> {
        self.sorted_targets(|target| if let Target::Server { id, .. } = target { Some(*id) } else { None })
    }

    /// The addresses of the `ip` targets, sorted.
    pub fn ip_targets(&self) -> Vec<IpAddr> {
        self.sorted_targets(|target| if let Target::Ip(ip) = target { Some(*ip) } else { None })
    }

    fn sorted_targets<T: Ord>(&self, pick: impl Fn(&Target) -> Option<T>) -> Vec<T> {
        let mut picked: Vec<T> = self.targets.iter().filter_map(pick).collect();
        picked.sort();
        picked
    }

    pub(crate) fn certificates(&self) -> std::collections::BTreeSet<u64> {
        self.services.iter().flat_map(|service| &service.http).flat_map(|http| &http.certificates).copied().collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Server { id: u64, use_private_ip: bool },
    LabelSelector { selector: String, use_private_ip: bool },
    Ip(IpAddr),
}

impl Target {
    pub fn is_private(&self) -> bool {
        match self {
            Self::Server { use_private_ip, .. } | Self::LabelSelector { use_private_ip, .. } => *use_private_ip,
            Self::Ip(ip) => matches!(ip, IpAddr::V4(ip) if ip.is_private()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Service {
    pub protocol: String,
    pub listen_port: u16,
    pub destination_port: u16,
    pub proxyprotocol: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<Http>,
    pub health_check: HealthCheck,
}

impl Service {
    /// A TCP service with the API's defaults, which is also what the stock CCM makes of a plain port.
    pub fn tcp(listen_port: u16, destination_port: u16) -> Self {
        let health_check = HealthCheck {
            protocol: "tcp".into(),
            port: destination_port,
            interval: 15,
            timeout: 10,
            retries: 3,
            http: None,
        };
        Self { protocol: "tcp".into(), listen_port, destination_port, proxyprotocol: false, http: None, health_check }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Http {
    pub cookie_name: String,
    pub cookie_lifetime: u32,
    pub timeout_idle: u32,
    pub certificates: Vec<u64>,
    pub redirect_http: bool,
    pub sticky_sessions: bool,
}

impl Default for Http {
    fn default() -> Self {
        Self {
            cookie_name: "HCLBSTICKY".into(),
            cookie_lifetime: 300,
            timeout_idle: 50,
            certificates: Vec::new(),
            redirect_http: false,
            sticky_sessions: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HealthCheck {
    pub protocol: String,
    pub port: u16,
    pub interval: u32,
    pub timeout: u32,
    pub retries: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<HealthCheckHttp>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HealthCheckHttp {
    pub domain: Option<String>,
    pub path: String,
    pub response: String,
    pub status_codes: Vec<String>,
    pub tls: bool,
}

impl Default for HealthCheckHttp {
    fn default() -> Self {
        let status_codes = vec!["2??".into(), "3??".into()];
        Self { domain: None, path: "/".into(), response: String::new(), status_codes, tls: false }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Certificate {
    pub id: u64,
    pub name: String,
    pub domain_names: Vec<String>,
    /// `None` for an uploaded certificate.
    pub issuance: Option<Issuance>,
    pub labels: Labels,
    pub created: Timestamp,
}

/// How far a managed certificate has come.
#[derive(Clone, Debug, PartialEq)]
pub enum Issuance {
    Pending,
    Completed,
    Failed { code: String },
}

#[derive(Clone, Debug, PartialEq)]
pub struct PrimaryIp {
    pub id: u64,
    /// For IPv6, the start of a /64.
    pub ip: IpAddr,
    pub location: String,
    /// The balancer that uses it.
    pub assignee: Option<u64>,
    pub auto_delete: bool,
    pub created: Timestamp,
}
