use sandbox::Process;
use suite::{Replica, UserCluster, World};
use tokio::time::sleep;

use crate::measure::{each, load, memory};
use crate::report::{Figure, Sheet};
use crate::site::{self, NODES, SERVICES, Site};
use crate::{Options, stock};

pub async fn run(options: &Options, sheet: &mut Sheet) {
    let clusters = options.api_servers();
    // One more cluster costs stock a whole process.
    let stock = async {
        let (binary, hetzner) = (options.stock.as_ref()?, hetzner_simulator::Simulator::start().await);
        site::pace(&hetzner);
        let site = Site::new("stock", hetzner.project()).await;
        let stock = stock::start(binary, &hetzner, &site, None);
        site.populate(NODES, SERVICES).await;
        site.rest().await;
        Some((stock, site, hetzner))
    };
    let (stock, one, all) = tokio::join!(stock, Served::new(options, 1), Served::new(options, clusters));

    // All three rest through the same minutes, so whatever else the machine does meets them alike.
    let theirs = async { Some(idle(options, &stock.as_ref()?.0).await) };
    let (theirs, (one_memory, one_load), (all_memory, all_load)) =
        tokio::join!(theirs, one.idle(options), all.idle(options));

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

/// A replica with a seed of its own, and typical clusters that it has set up.
struct Served {
    operator: Replica,
    _world: World,
    sites: Vec<Site>,
}

impl Served {
    async fn new(options: &Options, clusters: usize) -> Self {
        let world = site::world().await;
        let operator = site::operator(&world, options, "cloudseed-0").await;
        let mut sites = Vec::new();
        for number in 0..clusters {
            let site = Site::new(&format!("c{number}"), world.hetzner.project()).await;
            let config = site.activate(&world).await;
            site.populate(NODES, SERVICES).await;
            config.wait_settled().await;
            sites.push(site);
        }
        Self { operator, _world: world, sites }
    }

    async fn idle(&self, options: &Options) -> (Figure, Figure) {
        let figures = idle(options, &self.operator).await;
        each(&self.sites, |site| site.cluster.wait_holder(&self.operator.name)).await;
        figures
    }
}

/// The memory after one resync interval of rest, and the CPU during it.
async fn idle(options: &Options, process: &Process) -> (Figure, Figure) {
    let load = load(process, sleep(options.resync())).await;
    (memory(process), load)
}
