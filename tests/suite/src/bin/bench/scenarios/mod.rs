//! One file for each scenario. To add one, write its `run` and give it a line below.

use futures::future::LocalBoxFuture;

use crate::Options;
use crate::report::Sheet;

pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    /// Panics if one of its checks fails.
    pub run: for<'a> fn(&'a Options, &'a mut Sheet) -> LocalBoxFuture<'a, ()>,
}

macro_rules! scenarios {
    ($($name:ident: $about:literal,)*) => {
        pub const ALL: &[Scenario] = &[$(Scenario {
            name: stringify!($name),
            about: $about,
            run: |options, sheet| Box::pin($name::run(options, sheet)),
        },)*];
    };
}

mod azure;
mod balancers;
mod budget;
mod discovery;
mod fleet;
mod footprint;
mod large;
mod limits;
mod nodes;
mod replicas;
mod simulator;
mod stampede;
mod takeover;

scenarios! {
    balancers: "Ten new Services, and one more Node in their balancers",
    nodes: "Nodes that join one by one, and a hundred at once",
    footprint: "Memory and idle CPU for one more cluster",
    budget: "The cloud calls of 50 idle clusters on one token",
    fleet: "100 and 1,000 configs on one replica",
    discovery: "50 and 500 KKP clusters, from no config to all in Shadow mode",
    large: "One cluster of 5,000 Nodes and 1,000 Services, and a tenth of that",
    stampede: "The load after a restart, and after an API server returns",
    limits: "A cluster past its limits, beside a healthy one",
    replicas: "A planned hand-over, and the successor of a killed replica",
    azure: "Twenty new Services on Azure, and the inventory of 20 and 200 VMs",
    takeover: "Checks a takeover from the stock CCM, and the hand-back",
    simulator: "Checks the Hetzner simulator with the stock CCM",
}
