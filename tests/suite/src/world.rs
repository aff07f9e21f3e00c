use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, thread};

use hetzner_simulator::{Project, Simulator};
use parking_lot::Mutex;
use sandbox::{Api, Cluster, Identity, Launch, OPERATOR_USER, Output, Port, Recording, Signal, eventually, repository};
use serde_json::{Value, json};

use crate::flags::Flags;
use crate::secrets::Secrets;
use crate::{CONFIGS, Config, ConfigBuilder, Replica, ReplicaBuilder, Tenant};

/// Where the replicas keep their Leases in the seed.
pub const OPERATOR_NAMESPACE: &str = "cloudseed";

/// Everything around one test. Fields drop in order, so the operators end before their clusters go back to the pool.
pub struct World {
    replicas: Mutex<Vec<Replica>>,
    clusters: Mutex<Vec<Arc<Cluster>>>,
    /// Clients of every API server in use. They have no connection yet, so the runtime of the last check can use them.
    unused_clients: Mutex<Vec<Api>>,
    configs: Recording,
    flags: Mutex<Flags>,
    secrets: Secrets,
    closed_port: Port,
    kept: Mutex<Vec<Box<dyn Any + Send>>>,
    pub hetzner: Simulator,
    pub seed: Cluster,
}

impl World {
    /// A seed with the CRDs, and Hetzner. No operator runs yet.
    pub async fn new() -> Self {
        Self::with_seed(Cluster::seed(&Self::crds()).await).await
    }

    /// With a seed of the caller's, which must serve the CRDs.
    pub async fn with_seed(seed: Cluster) -> Self {
        seed.ensure_namespace(OPERATOR_NAMESPACE).await;
        let world = Self {
            replicas: Mutex::default(),
            clusters: Mutex::default(),
            unused_clients: Mutex::new(vec![seed.api_as(Identity::Admin)]),
            configs: seed.record(CONFIGS).await,
            flags: Mutex::default(),
            secrets: Secrets::default(),
            closed_port: Port::reserve(),
            kept: Mutex::default(),
            hetzner: Simulator::start().await,
            seed,
        };
        world.set_endpoint("--hetzner-endpoint", &world.hetzner.endpoint());
        world.set_endpoint("--robot-endpoint", &world.hetzner.robot_endpoint());
        world
    }

    /// The manifests in `crds/`.
    pub fn crds() -> String {
        let entries = fs::read_dir(repository().join("crds")).expect("list crds/");
        let mut files: Vec<PathBuf> = entries.map(|entry| entry.expect("list crds/").path()).collect();
        files.retain(|file| file.extension().is_some_and(|extension| extension == "yaml"));
        files.sort();
        files.iter().map(|file| read(file)).collect::<Vec<_>>().join("\n---\n")
    }

    /// An empty user cluster of a minor such as `1.29`. To stop or upgrade one, use [`Cluster::private`] instead.
    pub async fn cluster(&self, minor: &str) -> Arc<Cluster> {
        let cluster = Arc::new(Cluster::lease(minor).await);
        self.clusters.lock().push(cluster.clone());
        cluster
    }

    /// Applies an RBAC manifest of the repository, and waits until it lets the operator do what `right` says, as in
    /// `{"verb": "list", "group": "discovery.k8s.io", "resource": "endpointslices"}`.
    pub async fn grant(&self, cluster: &Cluster, manifest: &str, right: Value) {
        cluster.apply(&read(&repository().join(manifest))).await;
        let review = json!({"spec": {"user": OPERATOR_USER, "resourceAttributes": right}});
        eventually(&format!("the operator's right to {right}"), || async {
            let verdict = cluster.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).await;
            verdict["status"]["allowed"] == true
        })
        .await;
    }

    /// A config that reaches `cluster` with the least RBAC. It still needs a provider.
    pub fn config(&self, name: &str, cluster: &Cluster) -> ConfigBuilder {
        let mut clients = self.unused_clients.lock();
        if !clients.iter().any(|client| client.url() == cluster.url()) {
            clients.push(cluster.api_as(Identity::Admin));
        }
        self.config_without_cluster(name).kubeconfig(&cluster.kubeconfig(Identity::Operator))
    }

    /// A config that still needs a kubeconfig and a provider.
    pub fn config_without_cluster(&self, name: &str) -> ConfigBuilder {
        ConfigBuilder::new(Api::clone(&self.seed), self.secrets.clone(), name)
    }

    /// A config that the test does not make itself. It need not exist yet.
    pub fn config_at(&self, namespace: &str, name: &str) -> Config {
        Config::at(Api::clone(&self.seed), self.secrets.clone(), namespace, name)
    }

    /// An empty user cluster and Hetzner project, with an Active config.
    pub async fn tenant(&self, name: &str, minor: &str) -> Tenant {
        self.tenant_with(name, minor, |config, _| config).await
    }

    pub async fn tenant_with(
        &self,
        name: &str,
        minor: &str,
        change: impl FnOnce(ConfigBuilder, &Project) -> ConfigBuilder,
    ) -> Tenant {
        let (cluster, project) = (self.cluster(minor).await, self.hetzner.project());
        let config = change(self.config(name, &cluster).hetzner(&project), &project).create().await;
        Tenant { cluster, project, config }
    }

    /// Sets a flag such as `--azure-endpoint` for later replicas, and for each other command that has it.
    pub fn set_endpoint(&self, flag: &str, url: &str) {
        self.flags.lock().endpoints.insert(flag.to_owned(), url.to_owned());
    }

    /// Adds arguments such as `--webhook NAME=URL` for later replicas.
    pub fn add_args(&self, args: impl IntoIterator<Item = impl Into<String>>) {
        self.flags.lock().run.extend(args.into_iter().map(Into::into));
    }

    /// Names a secret that the operator must not let out. Those in a config's Secrets are found without this.
    pub fn conceal(&self, secret: &str) {
        self.secrets.add(secret);
    }

    /// [`Self::conceal`] for all that is secret in the data of a Secret.
    pub(crate) fn conceal_data(&self, data: &[(&str, &str)]) {
        self.secrets.add_data(data);
    }

    /// Keeps something, such as another cloud's simulator, until the operators have ended.
    pub fn keep(&self, thing: impl Any + Send) {
        self.kept.lock().push(Box::new(thing));
    }

    pub fn replica(&self, name: &str) -> ReplicaBuilder<'_> {
        ReplicaBuilder::new(self, name, self.flags.lock().clone())
    }

    /// Starts the replica `cloudseed-0` with the defaults.
    pub async fn operator(&self) -> Replica {
        self.replica("cloudseed-0").start().await
    }

    /// A `cloudseed` command of the seed's administrator, not yet started. The first argument is the subcommand.
    pub async fn command(&self, args: &[&str]) -> Launch {
        let flags = self.flags.lock().clone();
        let args = flags.complete(args.iter().map(ToString::to_string).collect(), &self.closed_url()).await;
        Launch::cloudseed().args(args).env("KUBECONFIG", self.seed_kubeconfig(Identity::Admin, self.seed.url()))
    }

    /// Runs a [`Self::command`] to its end, and checks that it printed no secret.
    pub async fn cli(&self, args: &[&str]) -> Output {
        let output = self.command(args).await.run().await;
        for text in [&output.stdout, &output.stderr] {
            self.assert_clean(&format!("the output of {args:?}"), text);
        }
        output
    }

    pub(crate) fn adopt(&self, replica: Replica) {
        self.replicas.lock().push(replica);
    }

    pub(crate) fn closed_url(&self) -> String {
        format!("http://{}", self.closed_port.address())
    }

    pub(crate) fn seed_kubeconfig(&self, identity: Identity, url: &str) -> PathBuf {
        let file = self.seed.kubeconfig_file_via(identity, url);
        self.secrets.add_data(&[("kubeconfig", &read(&file))]);
        file
    }

    fn assert_clean(&self, place: &str, text: &str) {
        if let Some(line) = self.secrets.leak_in(text) {
            panic!("a secret is in {place}: {line}");
        }
        assert!(!text.contains("panicked at"), "a panic is in {place}:\n{text}");
    }

    /// Everything that the operators have given out, with its place.
    async fn given_out(&self) -> Vec<(String, String)> {
        let (replicas, clients) = (self.replicas.lock().clone(), self.unused_clients.lock().clone());
        let mut texts = Vec::new();
        for replica in replicas {
            if replica.exit_status().is_none() {
                replica.signal(Signal::Cont);
                texts.extend(replica.try_get("/metrics").await.map(|text| ("the metrics".to_owned(), text)));
            }
            texts.push((format!("the log of {}", replica.name), replica.output()));
        }
        for client in clients {
            // A private cluster may have stopped by now.
            let events = client.try_read("/api/v1/events").await;
            texts.extend(events.map(|events| ("an event".to_owned(), format!("{events:#}"))));
        }
        let statuses = self.configs.versions_despite_gaps().into_iter().map(|config| config["status"].to_string());
        texts.extend(statuses.map(|status| ("a config's status".to_owned(), status)));
        texts
    }
}

fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_else(|error| panic!("read {}: {error}", file.display()))
}

impl Drop for World {
    fn drop(&mut self) {
        if thread::panicking() {
            return;
        }
        // The test's own runtime is blocked while this runs.
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().expect("build a runtime");
        let texts = thread::scope(|scope| scope.spawn(|| runtime().block_on(self.given_out())).join());
        for (place, text) in texts.expect("gather what the operators gave out") {
            self.assert_clean(&place, &text);
        }
    }
}
