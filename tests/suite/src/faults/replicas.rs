//! The replicas under fire. Each that is killed comes back under its name, as a StatefulSet's pod does.

use std::time::{Duration, Instant};

use sandbox::{Proxy, Signal};

use super::schedule::Fault;
use crate::{Replica, World};

const NAMES: [&str; 3] = ["a", "b", "c"];
pub const RESYNC: Duration = Duration::from_secs(3);

struct Slot {
    replica: Replica,
    /// Its way to the seed.
    link: Proxy,
    /// What it suffers, and until when.
    struck: Option<(Fault, Instant)>,
}

pub struct Replicas {
    slots: Vec<Slot>,
    /// Every process that has run.
    pub all: Vec<Replica>,
}

async fn spawn(world: &World, name: &str, link: &Proxy) -> Replica {
    world.replica(name).seed_via(&link.url()).resync(&format!("{}s", RESYNC.as_secs())).spawn().await
}

impl Replicas {
    pub async fn start(world: &World) -> Self {
        let mut slots = Vec::new();
        for name in NAMES {
            let link = Proxy::start(world.seed.address()).await;
            slots.push(Slot { replica: spawn(world, name, &link).await, link, struck: None });
        }
        Self { all: slots.iter().map(|slot| slot.replica.clone()).collect(), slots }
    }

    /// Strikes the holder of a Lease, or another replica if that one is struck already. Returns whom it struck.
    pub fn strike(&mut self, holder: &str, fault: Fault, until: Instant) -> Option<&str> {
        let sound = self.slots.iter_mut().filter(|slot| slot.struck.is_none());
        let slot = sound.min_by_key(|slot| holder.split('_').next() != Some(&slot.replica.name))?;
        match fault {
            Fault::Kill => slot.replica.signal(Signal::Kill),
            Fault::Terminate => slot.replica.signal(Signal::Term),
            Fault::Freeze => slot.replica.signal(Signal::Stop),
            _ => slot.link.black_hole(),
        }
        slot.struck = Some((fault, until));
        Some(&slot.replica.name)
    }

    /// Ends the faults that are over. Panics if a replica has ended by itself.
    pub async fn tend(&mut self, world: &World) {
        for slot in &mut self.slots {
            let ended = slot.replica.exit_status();
            match slot.struck {
                None => assert!(ended.is_none(), "the replica {} has ended by itself", slot.replica.name),
                Some((_, until)) if Instant::now() < until => continue,
                Some((Fault::Kill | Fault::Terminate, _)) if ended.is_none() => continue,
                Some((Fault::Kill | Fault::Terminate, _)) => {
                    slot.replica = spawn(world, &slot.replica.name, &slot.link).await;
                    self.all.push(slot.replica.clone());
                }
                Some((Fault::Freeze, _)) => slot.replica.signal(Signal::Cont),
                Some(_) => slot.link.pass(),
            }
            slot.struck = None;
        }
    }

    pub fn are_sound(&self) -> bool {
        self.slots.iter().all(|slot| slot.struck.is_none())
    }
}
