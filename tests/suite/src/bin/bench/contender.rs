//! Gives the stock CCM and cloudseed the same work, in turns.

use suite::UserCluster;

use crate::report::{Figure, Sheet};
use crate::site::{self, Site};
use crate::{Options, stock};

/// Fills one row for each of `rows`, which are a title and the factor by which cloudseed should win. `work` gets an
/// empty cluster whose controller holds the Lease, and returns a figure for each row.
pub async fn contest<const ROWS: usize>(
    options: &Options,
    sheet: &mut Sheet,
    rows: [(&str, Option<f64>); ROWS],
    work: impl AsyncFn(&Site) -> [Figure; ROWS],
) {
    let (mut theirs, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..options.rounds.unwrap_or(options.size(5, 1)) {
        let world = site::world().await;
        if let Some(binary) = &options.stock {
            let site = Site::new("stock", world.hetzner.project()).await;
            let _stock = stock::start(binary, &world.hetzner, &site, None);
            site.cluster.wait_renewals(1).await;
            theirs.push(work(&site).await);
        }
        let site = Site::new("ours", world.hetzner.project()).await;
        // Its default resync, whatever the size, since one would add to the calls that are counted.
        let operator = world.operator().await;
        site.activate(&world).await.wait_ready().await;
        site.cluster.wait_renewals(1).await;
        ours.push(work(&site).await);
        operator.kill().await;
    }
    for (row, (what, factor)) in rows.into_iter().enumerate() {
        let median = |rounds: &[[Figure; ROWS]]| Figure::median(rounds.iter().map(|round| round[row]));
        sheet.compare(what, median(&theirs), median(&ours).expect("at least one round"), factor);
    }
}
