//! More configs than API servers fit on a machine.
//!
//! Configs for one API server contend for one Lease, so all but one of them are in Shadow mode. Each still has its own
//! connection, watches, stores, token and cloud cache, and plans the whole cluster.

use std::time::{Duration, Instant};

use sandbox::{Object, path};
use suite::{CONFIGS, Status, World};

use crate::arrivals::Arrivals;
use crate::measure::each;
use crate::site::{self, NODES, SERVICES, Site};

pub struct Crowd {
    pub world: World,
    /// The cluster of all configs but one.
    pub shared: Site,
    /// An Active cluster apart from the others, for timing work beside them.
    pub neighbour: Site,
    pub configs: usize,
}

impl Crowd {
    /// Sets both clusters up, and leaves no replica running.
    pub async fn new(configs: usize) -> Self {
        let world = site::world().await;
        let shared = Site::new("shared", world.hetzner.project()).await;
        let neighbour = Site::new("neighbour", world.hetzner.project()).await;
        site::lift_budget(&shared.project);
        let builder = world.replica("builder").start().await;
        for site in [&shared, &neighbour] {
            let config = site.activate(&world).await;
            site.populate(NODES, SERVICES).await;
            config.wait_settled().await;
        }
        builder.terminate().await;
        each(2..configs, async |number| shared.shadow(&world, number, &shared.project.add_token()).await).await;
        world.hetzner.clear_calls();
        Self { world, shared, neighbour, configs }
    }

    /// Watches for configs to be Ready, with a whole plan, under this replica.
    pub async fn served_by(&self, replica: &'static str) -> Arrivals {
        Arrivals::watch(&self.world.seed, CONFIGS, move |config| {
            config.is_ready() && config.replica() == replica && config["status"]["plan"].is_object()
        })
        .await
    }

    /// Gives the shared cluster's Nodes their heartbeats until `end`. A kubelet reports every five minutes.
    pub async fn idle_until(&self, end: Instant) {
        let mut beats = tokio::time::interval(Duration::from_secs(300) / NODES as u32);
        let nodes = self.shared.cluster.list(path::NODES).await;
        let beating = async {
            for node in nodes.iter().cycle() {
                beats.tick().await;
                self.shared.cluster.heartbeat(node.name()).await;
            }
        };
        tokio::time::timeout_at(end.into(), beating).await.expect_err("the shared cluster has Nodes");
    }

    pub fn caveat(&self) -> String {
        format!(
            "{} of {} configs are in Shadow mode on one API server. They renew no Lease; `footprint` has the cost of that.",
            self.configs - 2,
            self.configs
        )
    }
}
