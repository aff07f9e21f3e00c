use std::time::{Duration, Instant};

use sandbox::{Misbehaving, Misbehaviour, NodeBuilder, path};
use serde_json::json;
use suite::{MINOR, Status};
use tokio::time::sleep;

use crate::Options;
use crate::measure::{each, memory, peak_memory};
use crate::report::{Figure, Sheet};
use crate::site::{self, NODES, Site};

/// One more than the stated limit.
const TOO_MANY_NODES: usize = 10_001;
/// Just past the limit on what is kept, in pages that are nearly as large as allowed. No count gives this away.
const TOO_MANY_BYTES: usize = 65 << 20;
const BALLAST: usize = 100 << 10;

pub async fn run(options: &Options, sheet: &mut Sheet) {
    let world = site::world().await;
    let oversized = Site::new("oversized", world.hetzner.project()).await;
    each(0..TOO_MANY_NODES, async |number| {
        let name = format!("node-{number}");
        let node =
            if options.small { json!({"metadata": {"name": name}}) } else { NodeBuilder::new(&name).build(MINOR) };
        oversized.cluster.create(path::NODES, &node).await;
    })
    .await;
    let heavy = Site::new("heavy", world.hetzner.project()).await;
    let ballast = "x".repeat(BALLAST);
    each(0..TOO_MANY_BYTES.div_ceil(BALLAST), async |number| {
        let node = NodeBuilder::new(&format!("node-{number}")).annotation("instance.hetzner.cloud/ballast", &ballast);
        heavy.cluster.register(node).await;
    })
    .await;
    let flood = Misbehaving::start(Misbehaviour::Flood).await;
    let offenders = [
        ("A cluster of 10,001 Nodes", world.config("oversized", &oversized.cluster)),
        ("A cluster with 65 MiB of Nodes", world.config("heavy", &heavy.cluster)),
        ("An answer that never ends", world.config_without_cluster("flood").kubeconfig(&flood.kubeconfig())),
    ];

    for (number, (what, offender)) in offenders.into_iter().enumerate() {
        // A replica and a neighbour for each, so that no offender finds memory that another left.
        let operator = world.replica(&format!("cloudseed-{number}")).start().await;
        let neighbour = Site::new(&format!("neighbour{number}"), world.hetzner.project()).await;
        let healthy = neighbour.activate(&world).await;
        let joins = options.size(21, 3);
        let (early, late) = (neighbour.add_servers("early", joins), neighbour.add_servers("late", joins));
        neighbour.populate(NODES, 0).await;
        let (calm, before) = (neighbour.join_time(early).await, memory(&operator));

        let config = offender.hetzner(&oversized.project).create().await;
        let started = Instant::now();
        let refusal = async {
            let refused = config.wait_not_ready("ClusterOverLimit").await;
            let time = started.elapsed();
            // Long enough for several retries.
            sleep(Duration::from_secs(options.size(60, 2))).await;
            (time, refused)
        };
        let both = async { tokio::join!(refusal, neighbour.join_time(late)) };
        let (((time, refused), beside), peak) = peak_memory(&operator, both).await;

        sheet.figure(format!("{what}: until its config says so"), Figure::time(time), Some(Figure::seconds(10)));
        sheet.figure(format!("{what}: peak private memory added"), peak.minus(before), Some(Figure::bytes(128 << 20)));
        sheet.growth(format!("{what}: a Node joins its neighbour (median)"), calm, beside, 2.0);
        sheet.note(format!("{what} gives: {}", refused.message()));
        assert!(healthy.get().await.is_ready(), "the neighbour is no longer Ready");
        config.delete().await;
        healthy.delete().await;
        operator.terminate().await;
    }
}
