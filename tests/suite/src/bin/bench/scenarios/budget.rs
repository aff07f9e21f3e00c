use std::time::Instant;

use hetzner_simulator::Match;
use suite::Status;
use tokio::time::sleep;

use crate::Options;
use crate::measure::each;
use crate::report::{Figure, Sheet};
use crate::site::{self, NODES, SERVICES, Site};

const HOURLY_BUDGET: u32 = 3600;

pub async fn run(options: &Options, sheet: &mut Sheet) {
    let clusters = options.size(50, 4);
    let active = options.api_servers().min(clusters);
    let world = site::world().await;
    let project = world.hetzner.project();
    let _operator = site::operator(&world, options, "cloudseed-0").await;

    let (mut sites, mut configs) = (Vec::new(), Vec::new());
    for number in 0..active {
        let site = Site::new(&format!("c{number}"), project.clone()).await;
        configs.push(site.activate(&world).await);
        site.populate(NODES, SERVICES).await;
        // Real clusters are not all built within minutes.
        project.set_remaining(HOURLY_BUDGET);
        sites.push(site);
    }
    for number in active..clusters {
        let site = &sites[number % active];
        // The project must be as large as if this config had a cluster of its own.
        let servers: Vec<u64> =
            site.add_servers(&format!("of{number}"), NODES).iter().map(|server| server.id).collect();
        for service in 0..SERVICES {
            project.add_stock_balancer(&format!("{number}-{service}"), &[(80, 30_080)], &servers);
        }
        configs.push(site.shadow(&world, number, &project.token()).await);
    }
    each(&configs, |config| config.wait_settled()).await;

    project.set_remaining(HOURLY_BUDGET);
    project.clear_calls();
    let started = Instant::now();
    sleep(3 * options.resync()).await;
    let (calls, writes, window) = (project.count(Match::any()), project.count(Match::writes()), started.elapsed());
    assert!(calls > 0, "no resync reached the cloud");
    for config in each(&configs, |config| config.get()).await {
        assert!(config.is_ready(), "{}", config.message());
    }

    let hourly = Figure::count(calls, "calls/h").times(3600.0 / window.as_secs_f64());
    let tenth = Figure::count(HOURLY_BUDGET as usize, "calls/h").per(10);
    sheet.figure(format!("{clusters} idle clusters on one token"), hourly, Some(tenth));
    sheet.figure("Their writes to the cloud", Figure::count(writes, "calls"), Some(Figure::count(0, "calls")));
    sheet.note(format!(
        "Counted for {window:.0?} in a project of {} servers and {} balancers. {active} clusters have an API server of \
         their own; {} configs are in Shadow mode on those.",
        project.servers().len(),
        project.balancers().len(),
        clusters - active
    ));
}
