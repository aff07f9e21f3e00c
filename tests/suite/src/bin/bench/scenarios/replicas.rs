use std::time::{Duration, Instant};

use sandbox::{Object, Signal, path};
use serde_json::Value;
use suite::{Config, Replica, UserCluster, World};

use crate::Options;
use crate::arrivals::Arrivals;
use crate::report::{Figure, Sheet};
use crate::site::{self, NODES, SERVICES, Site};

pub async fn run(options: &Options, sheet: &mut Sheet) {
    let world = site::world().await;
    let site = Site::new("moving", world.hetzner.project()).await;
    let mut survivor = world.replica("first").start().await;
    let config = site.activate(&world).await;
    site.populate(NODES, SERVICES).await;

    let rounds = options.size(5, 1);
    let (mut passed, mut planned, mut killed) = (Duration::ZERO, Duration::ZERO, Duration::ZERO);
    for round in 0..rounds {
        let (owner, successor) = pair(&world, &site, &config, survivor, &format!("a{round}")).await;
        let leases = site.cluster.record_object(path::CCM_LEASE).await;
        let (lease, write) = replace(&site, &owner, &successor, Signal::Term).await;
        assert!(leases.versions().iter().all(|lease| lease.holder().is_some()), "the Lease was left free on the way");
        (passed, planned) = (passed.max(lease), planned.max(write));

        let (owner, successor) = pair(&world, &site, &config, successor, &format!("b{round}")).await;
        killed = killed.max(replace(&site, &owner, &successor, Signal::Kill).await.1);
        survivor = successor;
    }
    for (what, time, seconds) in [
        ("From SIGTERM until the Lease names the successor", passed, 2),
        ("From SIGTERM until the successor has initialised a Node", planned, 2),
        ("From SIGKILL until the successor has initialised a Node", killed, 20),
    ] {
        sheet.figure(format!("{what} (worst of {rounds})"), Figure::time(time), Some(Figure::seconds(seconds)));
    }
}

/// Starts a second replica, and returns first the one that then serves the cluster.
async fn pair(world: &World, site: &Site, config: &Config, old: Replica, name: &str) -> (Replica, Replica) {
    let new = world.replica(name).start().await;
    // Time for the cluster to move, if the hash gives it to the newcomer.
    site.cluster.wait_renewals(3).await;
    let moved = is_held_by(&site.cluster.get(path::CCM_LEASE).await, &new.name);
    let (owner, other) = if moved { (new, old) } else { (old, new) };
    config.wait_served_by(&owner.name).await;
    (owner, other)
}

fn is_held_by(lease: &Value, replica: &str) -> bool {
    lease.holder().and_then(|holder| holder.split('_').next()) == Some(replica)
}

/// The times from the signal until the successor holds the Lease, and until it has written.
async fn replace(site: &Site, owner: &Replica, successor: &Replica, signal: Signal) -> (Duration, Duration) {
    let name = successor.name.clone();
    let mut lease = Arrivals::watch(&site.cluster, &path::leases("kube-system"), move |it| is_held_by(it, &name)).await;
    let (server, mut initialised) = (site.add_servers(&owner.name, 1).remove(0), site.initialised_nodes().await);
    let started = Instant::now();
    owner.signal(signal);
    let held = lease.next(1).await;
    // Any earlier, and the old owner might be the one to initialise it.
    site.register(&server).await;
    let written = initialised.next(1).await;
    owner.wait().await;
    (held - started, written - started)
}
