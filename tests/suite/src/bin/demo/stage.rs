//! What the scenes share.

use std::path::{Path, PathBuf};

use sandbox::{Cluster, Identity, Launch, tool};
use suite::{Replica, Tenant, World};

pub struct Stage {
    /// The Hetzner clusters of the first scene.
    pub fleet: Vec<Tenant>,
    pub operator: Option<Replica>,
    kubeconfigs: Vec<(String, PathBuf)>,
    pub world: World,
}

impl Stage {
    pub async fn new() -> Self {
        println!("Starting etcd, the seed's kube-apiserver and the Hetzner simulator on loopback.");
        let world = World::new().await;
        let kubeconfigs = vec![("seed".to_owned(), world.seed.kubeconfig_file(Identity::Admin))];
        Self { fleet: Vec::new(), operator: None, kubeconfigs, world }
    }

    pub fn heading(&self, text: &str) {
        println!("\n== {text}");
    }

    /// Starts the operator, or restarts it with the flags that the world has been given since.
    pub async fn start_operator(&mut self) {
        if let Some(old) = self.operator.take() {
            old.terminate().await;
        }
        self.operator = Some(self.world.operator().await);
    }

    /// Makes a user cluster known to [`Self::kubectl`] and to the person exploring.
    pub fn introduce(&mut self, name: &str, cluster: &Cluster) {
        self.kubeconfigs.push((name.to_owned(), cluster.kubeconfig_file(Identity::Admin)));
    }

    fn kubeconfig(&self, cluster: &str) -> &Path {
        &self.kubeconfigs.iter().find(|(name, _)| name == cluster).expect("an introduced cluster").1
    }

    /// Shows a kubectl command in `seed` or an introduced cluster, and its output.
    pub async fn kubectl(&self, cluster: &str, args: &str) {
        let kubeconfig = self.kubeconfig(cluster);
        let launch = Launch::new(tool("kubectl")).env("KUBECONFIG", kubeconfig).args(args.split(' '));
        let output = launch.env("KUBECACHEDIR", kubeconfig.with_extension("cache")).run().await;
        print!("\n{cluster}$ kubectl {args}\n{}", output.success());
    }

    pub async fn stay_up(&self) {
        self.heading("Explore");
        println!("\nalias kubectl={}", tool("kubectl").display());
        for (name, file) in &self.kubeconfigs {
            println!("export KUBECONFIG={}  # {name}", file.display());
        }
        let fleet: Vec<&str> = self.fleet.iter().map(|tenant| tenant.config.name.as_str()).collect();
        println!("\nTry, in one of {}:  kubectl create service loadbalancer shop --tcp=443", fleet.join(", "));
        println!("Then, in the seed:  kubectl get ccc -A");
        if let Some(operator) = &self.operator {
            println!("Metrics:  {}/metrics", operator.url());
        }
        println!("\nPress Ctrl-C to stop and remove everything.");
        tokio::signal::ctrl_c().await.expect("wait for Ctrl-C");
    }
}
