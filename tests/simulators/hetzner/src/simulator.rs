//! The shared state, and the listeners that serve it.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::faults::Rule;
use crate::model::Allocator;
use crate::project::{Project, ProjectState};
use crate::robot::{Robot, RobotAccount};
use crate::server;
use crate::traffic::{Call, Scope, Traffic};

pub(crate) type Shared = Arc<Mutex<World>>;

#[derive(Default)]
pub(crate) struct World {
    pub projects: Vec<ProjectState>,
    pub tokens: HashMap<String, Token>,
    pub robot: Robot,
    pub allocator: Allocator,
    pub log: Vec<Call>,
    pub calls_received: u64,
    pub rules: Vec<Rule>,
    pub latency: Duration,
    pub action_time: Duration,
    pub violations: Vec<String>,
    pub bad_requests_expected: bool,
}

pub(crate) struct Token {
    pub project: usize,
    pub read_only: bool,
    pub revoked: bool,
}

/// Hetzner as a whole: every project and Robot account.
pub struct Simulator {
    traffic: Traffic,
    main: Endpoint,
    /// Dropping the sender stops every listener.
    running: watch::Sender<()>,
}

impl Simulator {
    pub async fn start() -> Self {
        #[cfg(not(feature = "openapi"))]
        assert!(
            std::env::var_os("HETZNER_OPENAPI").is_none(),
            "HETZNER_OPENAPI is set, but checking traffic needs `--features hetzner-simulator/openapi`"
        );
        #[cfg(feature = "openapi")]
        std::sync::LazyLock::force(&crate::openapi::DOCUMENT);

        let world = Arc::new(Mutex::new(World { action_time: Duration::from_millis(50), ..World::default() }));
        let running = watch::Sender::new(());
        let main = Endpoint::listen(&world, &running).await;
        Self { traffic: Traffic { world, scope: Scope::All }, main, running }
    }

    /// The Cloud API's base URL, ending in `/v1`.
    pub fn endpoint(&self) -> String {
        self.main.endpoint()
    }

    pub fn robot_endpoint(&self) -> String {
        self.main.robot_endpoint()
    }

    /// A further listener on the same state. It stops with the simulator.
    pub async fn another_endpoint(&self) -> Endpoint {
        Endpoint::listen(&self.world, &self.running).await
    }

    /// Creates an empty project with one token, owned by a new Robot account.
    pub fn project(&self) -> Project {
        self.project_of(&RobotAccount::create(&self.world))
    }

    /// Creates a further project of the same customer.
    pub fn project_of(&self, owner: &RobotAccount) -> Project {
        Project::create(owner)
    }

    /// Sets the round trip of every call. A call takes effect halfway through.
    pub fn set_latency(&self, latency: Duration) {
        self.world.lock().latency = latency;
    }

    /// Sets how long actions run from now on.
    pub fn set_action_time(&self, time: Duration) {
        self.world.lock().action_time = time;
    }

    /// The failed Robot logins so far, of all accounts.
    pub fn failed_robot_logins(&self) -> usize {
        self.world.lock().robot.failed_logins.len()
    }

    /// Whether Robot blocks the caller's address, which on loopback is everyone's.
    pub fn robot_locked_out(&self) -> bool {
        self.world.lock().robot.is_locked_out()
    }

    /// Lifts the block and forgets the failed logins, as if ten minutes had passed.
    pub fn end_robot_lock_out(&self) {
        self.world.lock().robot.failed_logins.clear();
    }

    /// For tests that send bad requests on purpose: the OpenAPI check passes over those that the simulator refuses.
    pub fn expect_bad_requests(&self) {
        self.world.lock().bad_requests_expected = true;
    }

    /// Takes what the OpenAPI check has found, so that it does not fail the test.
    pub fn take_violations(&self) -> Vec<String> {
        std::mem::take(&mut self.world.lock().violations)
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        let violations = self.take_violations();
        if !violations.is_empty() && !std::thread::panicking() {
            panic!("traffic departs from the OpenAPI document:\n{}", violations.join("\n"));
        }
    }
}

impl Deref for Simulator {
    type Target = Traffic;

    fn deref(&self) -> &Traffic {
        &self.traffic
    }
}

/// One listener. Faults injected through it hit only the calls that it receives.
#[derive(Clone)]
pub struct Endpoint {
    traffic: Traffic,
    address: SocketAddr,
}

impl Endpoint {
    async fn listen(world: &Shared, running: &watch::Sender<()>) -> Self {
        let address = server::listen(world.clone(), running.subscribe()).await;
        Self { traffic: Traffic { world: world.clone(), scope: Scope::Listener(address) }, address }
    }

    /// The Cloud API's base URL, ending in `/v1`.
    pub fn endpoint(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    pub fn robot_endpoint(&self) -> String {
        format!("http://{}/robot", self.address)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Deref for Endpoint {
    type Target = Traffic;

    fn deref(&self) -> &Traffic {
        &self.traffic
    }
}
