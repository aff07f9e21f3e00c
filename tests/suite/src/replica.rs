use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::sync::Arc;

use hetzner_simulator::Endpoint;
use sandbox::{DEADLINE, Identity, Launch, Port, Process, eventually};

use crate::flags::Flags;
use crate::{Metrics, OPERATOR_NAMESPACE, World};

/// A `cloudseed run` that has not started yet.
pub struct ReplicaBuilder<'a> {
    world: &'a World,
    name: String,
    flags: Flags,
    environment: Vec<(String, OsString)>,
    seed_identity: Identity,
    seed_url: String,
}

impl<'a> ReplicaBuilder<'a> {
    pub(crate) fn new(world: &'a World, name: &str, flags: Flags) -> Self {
        let (name, seed_url) = (name.to_owned(), world.seed.url().to_owned());
        Self { world, name, flags, environment: Vec::new(), seed_identity: Identity::SeedOperator, seed_url }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.flags.run.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.to_owned(), value.as_ref().to_owned()));
        self
    }

    pub fn release(self, release: &str) -> Self {
        self.args(["--release", release])
    }

    /// `--resync-interval`, such as `2s`.
    pub fn resync(self, interval: &str) -> Self {
        self.args(["--resync-interval", interval])
    }

    /// Sets an endpoint flag, such as `--azure-endpoint`, for this replica alone.
    pub fn endpoint(mut self, flag: &str, url: &str) -> Self {
        self.flags.endpoints.insert(flag.to_owned(), url.to_owned());
        self
    }

    /// A Hetzner listener of its own, so that its calls can be told apart and disturbed.
    pub fn hetzner_at(self, listener: &Endpoint) -> Self {
        self.endpoint("--hetzner-endpoint", &listener.endpoint())
            .endpoint("--robot-endpoint", &listener.robot_endpoint())
    }

    /// Reaches the seed through another URL, such as a [`sandbox::Proxy`]'s.
    pub fn seed_via(mut self, url: &str) -> Self {
        url.clone_into(&mut self.seed_url);
        self
    }

    /// Another identity in the seed than one that may do anything.
    pub fn seed_identity(mut self, identity: Identity) -> Self {
        self.seed_identity = identity;
        self
    }

    /// Starts the process, and waits until `/readyz` says yes.
    pub async fn start(self) -> Replica {
        let replica = self.spawn().await;
        eventually(&format!("the replica {} to be ready", replica.name), || async {
            assert!(replica.exit_status().is_none(), "the replica {} has exited", replica.name);
            replica.try_get("/readyz").await
        })
        .await;
        replica
    }

    /// Starts the process, and waits for nothing.
    pub async fn spawn(self) -> Replica {
        let (world, port) = (self.world, Port::reserve());
        let listen = port.address().to_string();
        let fixed = ["run", "--listen", &listen, "--namespace", OPERATOR_NAMESPACE, "--replica-name", &self.name];
        let args = fixed.map(str::to_owned).into_iter().chain(self.flags.run.clone()).collect();
        let mut launch = Launch::cloudseed()
            .args(self.flags.complete(args, &world.closed_url()).await)
            .env("KUBECONFIG", world.seed_kubeconfig(self.seed_identity, &self.seed_url));
        for (name, value) in &self.environment {
            launch = launch.env(name, value);
        }
        let replica = Replica { name: self.name, process: Arc::new(launch.spawn()), port: Arc::new(port) };
        world.adopt(replica.clone());
        replica
    }
}

/// A running operator. It dereferences to its [`Process`], and ends with its [`World`] at the latest.
#[derive(Clone)]
pub struct Replica {
    pub name: String,
    process: Arc<Process>,
    port: Arc<Port>,
}

impl Replica {
    /// The base of `/metrics`, `/healthz` and `/readyz`.
    pub fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }

    /// The body of a reply with a status of success.
    pub async fn try_get(&self, path: &str) -> reqwest::Result<String> {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(DEADLINE).build()?;
        client.get(format!("{}{path}", self.url())).send().await?.error_for_status()?.text().await
    }

    pub async fn metrics(&self) -> Metrics {
        Metrics { text: self.try_get("/metrics").await.expect("scrape the metrics") }
    }

    /// Waits until [`Metrics::sum`] has a value that satisfies `holds`, and returns it.
    pub async fn wait_metric(&self, name: &str, labels: &[(&str, &str)], holds: impl Fn(f64) -> bool) -> f64 {
        eventually(&format!("a value of {name} {labels:?}"), || async {
            let metrics = self.metrics().await;
            metrics.sum(name, labels).filter(|sum| holds(*sum)).ok_or(metrics.text)
        })
        .await
    }
}

impl Deref for Replica {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
