//! A cluster that uses much of what the stock CCM offers: a network, routes, and balancers of several kinds.

use std::path::Path;

use hetzner_simulator::{Route, Server, Simulator};
use sandbox::{NodeBuilder, Object, Process, ServiceBuilder, eventually, path};
use serde_json::Value;
use suite::UserCluster;

use crate::measure::{calls_until_quiet, each};
use crate::site::{Site, annotation};
use crate::stock::{self, Routing};

pub const ROUTING: Routing = Routing { network: "net", cluster_cidr: "10.244.0.0/16" };

/// A Service's name, its ports, and its annotations without their prefix.
pub type Kind = (&'static str, &'static [u16], &'static [(&'static str, &'static str)]);

pub const KINDS: [Kind; 7] = [
    ("plain", &[80, 443], &[]),
    (
        "tuned",
        &[5432],
        &[
            ("type", "lb21"),
            ("location", "nbg1"),
            ("algorithm-type", "least_connections"),
            ("uses-proxyprotocol", "true"),
            ("ipv4-rdns", "db.example.com"),
            ("ipv6-rdns", "db.example.com"),
            ("health-check-interval", "5s"),
            ("health-check-timeout", "3s"),
            ("health-check-retries", "2"),
        ],
    ),
    (
        "private",
        &[80],
        &[("use-private-ip", "true"), ("disable-public-network", "true"), ("private-ipv4", "10.0.1.200")],
    ),
    (
        "http",
        &[80],
        &[
            ("protocol", "http"),
            ("http-sticky-sessions", "true"),
            ("http-cookie-name", "SESSION"),
            ("http-cookie-lifetime", "10m"),
            ("http-timeout-idle", "60s"),
            ("health-check-protocol", "http"),
            ("health-check-http-path", "/healthz"),
            ("health-check-http-domain", "example.com"),
            ("http-status-codes", "200,3??"),
        ],
    ),
    ("uploaded", &[443], &[("protocol", "https"), ("http-certificates", "shop"), ("http-redirect-http", "true")]),
    (
        "managed",
        &[443],
        &[("protocol", "https"), ("certificate-type", "managed"), ("http-managed-certificate-domains", "example.com")],
    ),
    (
        "selective",
        &[80],
        &[("node-selector", "pool=even"), ("hostname", "edge.example.com"), ("ipv6-disabled", "true")],
    ),
];

pub struct Estate {
    pub site: Site,
    pub network: u64,
}

impl Estate {
    pub async fn new(hetzner: &Simulator) -> Self {
        let site = Site::new("estate", hetzner.project()).await;
        let network = site.project.add_network(ROUTING.network, "10.0.0.0/8");
        site.project.add_subnet(network, "10.0.1.0/24");
        site.project.add_certificate("shop", &["shop.example.com"]);
        Self { site, network }
    }

    pub fn start_stock(&self, binary: &Path, hetzner: &Simulator) -> Process {
        stock::start(binary, hetzner, &self.site, Some(&ROUTING))
    }

    /// Adds the Node `node-NUMBER`, and waits until it is initialised and has its route.
    pub async fn add_node(&self, number: u8) -> Server {
        let Site { cluster, project, .. } = &self.site;
        let (name, ip, pods) =
            (format!("node-{number}"), format!("10.0.1.{}", 10 + number), format!("10.244.{number}.0/24"));
        let server = project.add_server_in(&name, self.network, &ip);
        let pool = if number.is_multiple_of(2) { "even" } else { "odd" };
        cluster.register(NodeBuilder::new(&name).label("pool", pool).pod_cidrs(&[&pods])).await;
        let routed = |node: &Value| node.condition_status("NetworkUnavailable") == Some("False");
        cluster.wait_untainted(&name).await;
        cluster.wait_for(&path::node(&name), "a route", routed).await;
        assert!(project.routes(self.network).contains(&Route::new(&pods, &ip)), "{name} has no route");
        server
    }

    /// Creates a Service of each kind, with the kind's name after `prefix`, and returns them once all is built.
    pub async fn add_services(&self, prefix: &str, kinds: &[Kind]) -> Vec<Value> {
        let cluster = &self.site.cluster;
        let services = each(kinds, async |(name, ports, annotations)| {
            let service = ServiceBuilder::new(&format!("{prefix}{name}"));
            let service = ports.iter().fold(service, |service, port| service.port("TCP", *port));
            let service =
                annotations.iter().fold(service, |service, (key, text)| service.annotation(&annotation(key), text));
            cluster.wait_address(cluster.create_service(service).await.name()).await
        })
        .await;
        calls_until_quiet(&self.site.project).await;
        services
    }

    /// Waits until every balancer that takes this Node's pool has it as a target. Only even Nodes are in all.
    pub async fn wait_in_all_balancers(&self, server: &Server) {
        eventually(&format!("{} in every balancer", server.name), || async {
            self.site.project.balancers().iter().all(|balancer| balancer.server_targets().contains(&server.id))
        })
        .await;
    }

    /// Deletes Services, and checks that no balancer is left.
    pub async fn delete_services(&self, services: &[Value]) {
        let Site { cluster, project, .. } = &self.site;
        each(services, async |service| {
            let path = path::service("default", service.name());
            cluster.delete(&path).await;
            cluster.wait_gone(&path).await;
        })
        .await;
        eventually("the balancers to go", || async { project.balancers().is_empty() }).await;
    }
}
