use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use sandbox::{Cluster, Object, Request};
use suite::{CONFIGS, MINOR, Status};

use crate::Options;
use crate::arrivals::Arrivals;
use crate::measure::{each, until_quiet};
use crate::report::{Figure, Sheet};
use crate::site;

struct Cost {
    time: Figure,
    /// By verb and resource.
    requests: BTreeMap<String, usize>,
    idle: usize,
}

pub async fn run(options: &Options, sheet: &mut Sheet) {
    let (few, many) = options.size((50, 500), (3, 30));
    let (before, after) = (measure(options, few).await, measure(options, many).await);
    let each_cluster = |cost: &Cost, clusters| Figure::count(cost.requests.values().sum(), "requests").per(clusters);
    let sizes = format!("from {few} to {many} KKP clusters");
    let what = format!("From no config until all are planned in Shadow mode, {sizes}");
    sheet.growth(what, before.time, after.time, (many / few) as f64);
    // A config gets one more status write if its first plan is slow.
    let what = format!("Seed requests for each cluster, {sizes}");
    sheet.growth(what, each_cluster(&before, few), each_cluster(&after, many), 1.25);
    let none = Some(Figure::count(0, "requests"));
    sheet.figure("Seed requests in the 35 s after that", Figure::count(after.idle, "requests"), none);
    let kinds: Vec<String> = after.requests.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    sheet.note(format!("For {many} clusters: {}. Leases and renewed watches are left out.", kinds.join(", ")));
    sheet.note("All clusters share one empty API server and one project, and each has its own Secrets and token.");
}

/// Heartbeats and the renewal of watches go by the clock, whatever the number of clusters.
fn counts(request: &Request) -> bool {
    request.resource != "leases" && request.verb != "watch"
}

async fn measure(options: &Options, clusters: usize) -> Cost {
    let (world, cluster) = (site::world().await, Cluster::private(MINOR).await);
    let (project, _) = world.kkp_project();
    site::lift_budget(&project);
    world.install_kkp().await;
    each(0..clusters, async |number| world.add_kkp_hetzner_cluster(&format!("c{number}"), &cluster, &project).await)
        .await;
    world.add_args(["--discover", "kkp"]);
    let mut planned = Arrivals::watch(&world.seed, CONFIGS, |config| {
        config.text("/spec/mode") == "Shadow" && config.is_ready() && config["status"]["plan"].is_object()
    })
    .await;

    let (mark, started) = (world.seed.mark(), Instant::now());
    site::operator(&world, options, "cloudseed-0").await;
    let time = Figure::time(planned.next(clusters).await - started);
    let since = |mark| world.seed.requests_since(mark).into_iter().filter(counts);
    until_quiet(|| since(mark).count()).await;
    let mut requests = BTreeMap::new();
    since(mark).for_each(|it| *requests.entry(format!("{} {}", it.verb, it.resource)).or_default() += 1);
    assert_eq!(requests.get("create cloudcontrollerconfigs"), Some(&clusters), "{requests:?}");

    // Discovery plans again every 30 s with nothing changed.
    let mark = world.seed.mark();
    tokio::time::sleep(Duration::from_secs(35)).await;
    Cost { time, requests, idle: since(mark).count() }
}
