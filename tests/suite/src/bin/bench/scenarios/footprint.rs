use sandbox::Process;
use suite::{UserCluster, World};
use tokio::time::sleep;

use crate::measure::{load, memory};
use crate::report::{Figure, Sheet};
use crate::site::{self, NODES, SERVICES, Site};
use crate::{Options, stock};

pub async fn run(options: &Options, sheet: &mut Sheet) {
    let world = site::world().await;
    let operator = site::operator(&world, options, "cloudseed-0").await;
    let mut sites = vec![served(&world, 0).await];

    // One more cluster costs stock a whole process.
    let theirs = async {
        let binary = options.stock.as_ref()?;
        let site = Site::new("stock", world.hetzner.project()).await;
        let stock = stock::start(binary, &world.hetzner, &site, None);
        site.populate(NODES, SERVICES).await;
        site.rest().await;
        Some(idle(options, &stock).await)
    };
    let (theirs, (one_memory, one_load)) = tokio::join!(theirs, idle(options, &operator));

    let clusters = options.api_servers();
    for number in 1..clusters {
        sites.push(served(&world, number).await);
    }
    let (all_memory, all_load) = idle(options, &operator).await;
    for site in &sites {
        site.cluster.wait_holder(&operator.name).await;
    }

    let further_memory = all_memory.minus(one_memory).per(clusters - 1);
    let further_load = all_load.minus(one_load).per(clusters - 1);
    let (their_memory, their_load) = theirs.unzip();
    sheet.compare(
        "Private memory for one more cluster (20 Nodes, 3 Services)",
        their_memory,
        further_memory,
        Some(50.0),
    );
    sheet.compare("Idle CPU for one more cluster that holds its Lease", their_load, further_load, Some(10.0));
    sheet.figure("Private memory for one more cluster", further_memory, Some(Figure::bytes(300 << 10)));
    sheet.figure("Private memory of a replica with one cluster", one_memory, None);
    sheet.figure("Idle CPU of a replica with one cluster", one_load, None);
    sheet.note(format!("The step from 1 to {clusters} clusters, each with its own API server, project and Lease."));
}

async fn served(world: &World, number: usize) -> Site {
    let site = Site::new(&format!("c{number}"), world.hetzner.project()).await;
    let config = site.activate(world).await;
    site.populate(NODES, SERVICES).await;
    config.wait_settled().await;
    site
}

/// The memory after one resync interval of rest, and the CPU during it.
async fn idle(options: &Options, process: &Process) -> (Figure, Figure) {
    let load = load(process, sleep(options.resync())).await;
    (memory(process), load)
}
