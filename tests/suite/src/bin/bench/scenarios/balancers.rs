use std::time::Instant;

use futures::future::join_all;
use hetzner_simulator::Server;
use sandbox::{NodeBuilder, ServiceBuilder, path};

use crate::Options;
use crate::arrivals::Arrivals;
use crate::contender::contest;
use crate::measure::{calls_until_quiet, moment};
use crate::report::{Figure, Sheet};
use crate::site::{NODES, Site, has_address};

const SERVICES: usize = 10;

pub async fn run(options: &Options, sheet: &mut Sheet) {
    let rows = [
        ("10 new Services on 20 Nodes, until all have an address and all targets", Some(15.0)),
        ("The cloud calls for that", Some(16.0)),
        ("One more Node, until the cloud has accepted it in all 10 balancers", Some(2.0)),
        ("The cloud calls for that", Some(3.0)),
        ("The same, for a Node that joins without a providerID", None),
        ("The cloud calls for that", None),
    ];
    contest(options, sheet, rows, work).await;
}

async fn work(site: &Site) -> [Figure; 6] {
    let mut servers = site.populate(NODES, 0).await;
    site.rest().await;

    let mut addresses = Arrivals::watch(&site.cluster, &path::services("default"), has_address).await;
    let started = Instant::now();
    let create = (0..SERVICES).map(|number| site.cluster.create_service(ServiceBuilder::new(&format!("web-{number}"))));
    let (_, published, built) = tokio::join!(join_all(create), addresses.next(SERVICES), all_serve(site, &servers));
    let (services, service_calls) = (published.max(built) - started, calls_until_quiet(&site.project).await);

    // A providerID from the kubelet is the stock CCM's best case: without one it syncs every balancer twice.
    let (named, named_calls) = join(site, &mut servers, |node, server| node.provider_id(&server.provider_id())).await;
    let (bare, bare_calls) = join(site, &mut servers, |node, _| node).await;
    [Figure::time(services), Figure::count(service_calls, "calls"), named, named_calls, bare, bare_calls]
}

/// The time and the calls for one more Node.
async fn join(
    site: &Site,
    servers: &mut Vec<Server>,
    change: impl FnOnce(NodeBuilder, &Server) -> NodeBuilder,
) -> (Figure, Figure) {
    let server = site.project.add_server(&format!("late-{}", servers.len()));
    let node = change(NodeBuilder::new(&server.name), &server);
    servers.push(server);
    site.project.clear_calls();
    let started = Instant::now();
    let (_, accepted) = tokio::join!(site.cluster.register(node), all_serve(site, servers));
    (Figure::time(accepted - started), Figure::count(calls_until_quiet(&site.project).await, "calls"))
}

/// When every Service has a balancer with its port and exactly these targets.
async fn all_serve(site: &Site, servers: &[Server]) -> Instant {
    let ids: Vec<u64> = servers.iter().map(|server| server.id).collect();
    moment("every target in every balancer", || {
        site.project.edit(|cloud| {
            let mut balancers = cloud.balancers.values();
            balancers.len() == SERVICES && balancers.all(|it| it.service(80).is_some() && it.server_targets() == ids)
        })
    })
    .await
}
