use std::time::Instant;

use futures::future::join_all;

use crate::Options;
use crate::contender::contest;
use crate::report::{Figure, Sheet};
use crate::site::{NODES, Site};

pub async fn run(options: &Options, sheet: &mut Sheet) {
    let (joins, crowd) = options.size((21, 100), (3, 10));
    let at_once = format!("{crowd} Nodes join at once");
    let rows = [
        ("One Node joins, until untainted with addresses (median)", Some(1.0)),
        ("The same, for a server that was made a moment before", None),
        (at_once.as_str(), Some(1.0)),
    ];
    contest(options, sheet, rows, async |site: &Site| {
        // These exist while the first Nodes are set up, so a controller that lists the project has seen them.
        let known = site.add_servers("known", joins);
        site.populate(NODES, 0).await;
        let one = site.join_time(known).await;
        let fresh = site.join_time((0..joins).flat_map(|number| site.add_servers(&format!("fresh{number}"), 1))).await;
        site.rest().await;

        let (servers, mut initialised) = (site.add_servers("crowd", crowd), site.initialised_nodes().await);
        let started = Instant::now();
        join_all(servers.iter().map(|server| site.register(server))).await;
        [one, fresh, Figure::time(initialised.next(crowd).await - started)]
    })
    .await;
}
