//! A load balancer webhook on loopback that keeps its balancers in memory and carries no traffic.
//!
//! A [`Fault`] is an accident that strikes chosen requests. A [`Flaw`] is a lasting breach of the contract.

mod api;
mod faults;
mod server;

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Instant, SystemTime},
};

pub use faults::{Fault, Flaw, Injection};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

use crate::api::Store;

/// The token that is accepted until [`Simulator::set_token`].
pub const TOKEN: &str = "webhook-simulator-token";

/// One request, logged on arrival.
#[derive(Clone, Debug)]
pub struct Call {
    pub at: Instant,
    pub time: SystemTime,
    pub method: String,
    pub path: String,
    pub user_agent: String,
    /// Null if there was none.
    pub body: Value,
    /// None while there is no answer.
    pub status: Option<u16>,
}

impl Call {
    pub fn is_write(&self) -> bool {
        self.method != "GET"
    }

    pub fn is_listing(&self) -> bool {
        self.path.ends_with("/balancers")
    }
}

#[derive(Default)]
struct World {
    token: String,
    store: Store,
    injections: Vec<Injection>,
    injected: usize,
    calls: Vec<Call>,
}

/// It stops when dropped.
pub struct Simulator {
    world: Arc<Mutex<World>>,
    address: SocketAddr,
    _running: watch::Sender<()>,
}

impl Simulator {
    pub async fn start() -> Self {
        let world = Arc::new(Mutex::new(World { token: TOKEN.to_owned(), ..World::default() }));
        let (sender, running) = watch::channel(());
        Self { address: server::listen(world.clone(), running).await, world, _running: sender }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn set_token(&self, token: &str) {
        token.clone_into(&mut self.world.lock().token);
    }

    /// Later writes stay `Pending` or `Deleting` for this many reads of the balancer.
    pub fn set_pending_reads(&self, reads: u32) {
        self.world.lock().store.pending_reads = reads;
    }

    /// Ends all `Pending` and `Deleting` work now.
    pub fn finish_pending(&self) {
        self.world.lock().store.finish_pending();
    }

    pub fn set_page_size(&self, items: usize) {
        self.world.lock().store.page_size = Some(items);
    }

    /// While stale, lists show the balancers as they were at this call.
    pub fn set_stale_lists(&self, stale: bool) {
        self.world.lock().store.set_stale_lists(stale);
    }

    /// The `warning` of every balancer; empty for none.
    pub fn set_warning(&self, warning: &str) {
        warning.clone_into(&mut self.world.lock().store.warning);
    }

    pub fn set_flaw(&self, flaw: Flaw) {
        self.world.lock().store.flaw = Some(flaw);
    }

    /// Returns its number, for [`Self::withdraw`].
    pub fn inject(&self, mut injection: Injection) -> usize {
        let mut world = self.world.lock();
        world.injected += 1;
        injection.number = world.injected;
        world.injections.push(injection);
        world.injected
    }

    /// Ends one fault, and returns how many requests it struck.
    pub fn withdraw(&self, number: usize) -> usize {
        self.world.lock().injections.extract_if(.., |injection| injection.number == number).map(|gone| gone.hits).sum()
    }

    /// Goes from the present faults to this one, with no healthy moment between.
    pub fn replace_faults(&self, injection: Injection) {
        self.world.lock().injections = vec![injection];
    }

    pub fn clear_faults(&self) {
        self.world.lock().injections.clear();
    }

    /// Every balancer of every cluster, in the contract's form.
    pub fn balancers(&self) -> Vec<Value> {
        self.world.lock().store.documents()
    }

    /// The balancer of this Service, in whichever cluster.
    pub fn balancer(&self, service_uid: &str) -> Option<Value> {
        self.balancers().into_iter().find(|balancer| balancer["serviceUID"] == service_uid)
    }

    /// Changes a stored spec, as another tool would.
    pub fn edit_spec(&self, service_uid: &str, edit: impl FnOnce(&mut Value)) {
        edit(self.world.lock().store.spec_mut(service_uid).expect("the Service has a balancer"));
    }

    /// Loses every balancer.
    pub fn forget(&self) {
        self.world.lock().store.forget();
    }

    pub fn calls(&self) -> Vec<Call> {
        self.world.lock().calls.clone()
    }

    pub fn writes(&self) -> Vec<Call> {
        self.world.lock().calls.iter().filter(|call| call.is_write()).cloned().collect()
    }
}
