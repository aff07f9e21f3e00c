//! Stands in for all that runs a Deployment: its controller, the kubelet and the image itself.
//!
//! No image is pulled or started. This writes the Deployment's status and holds the Lease as a stock CCM does, and
//! does none of a CCM's work.

use std::time::Duration;

use sandbox::{Api, Object, path};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::{Config, UserCluster};

impl Config {
    /// The path of the Deployment that runs this config's image.
    pub fn deployment(&self) -> String {
        format!("/apis/apps/v1/namespaces/{}/deployments/cloudseed-{}", self.namespace, self.name)
    }
}

/// Renews the Lease until it is dropped, and never releases it.
pub struct StockPod(JoinHandle<()>);

impl StockPod {
    /// Waits for the config's Deployment and for a free Lease, then takes that and reports the pod available.
    pub async fn start(seed: &Api, config: &Config, cluster: &Api) -> Self {
        let deployment = seed.wait_for(&config.deployment(), "the Deployment", |_| true).await;
        if cluster.try_get(path::CCM_LEASE).await.is_some() {
            cluster.wait_released().await;
        } else {
            let lease = json!({"metadata": {"name": "cloud-controller-manager"}});
            cluster.create(&path::leases("kube-system"), &lease).await;
        }
        let (cluster, holder) = (cluster.clone(), format!("{}-5d8f7c9b6-x2x7q_0b1e6f3a", deployment.name()));
        let pod = Self(tokio::spawn(async move {
            loop {
                let now = format!("{:.6}", jiff::Timestamp::now());
                let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": now});
                cluster.patch(path::CCM_LEASE, &json!({"spec": spec})).await;
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }));
        Self::report_available(seed, config).await;
        pod
    }

    /// Says that the Deployment's present generation has an available pod.
    pub async fn report_available(seed: &Api, config: &Config) {
        report(seed, config, 1, json!({"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"}))
            .await;
    }

    /// Says what Kubernetes does of a pod that has crashed for the whole of `progressDeadlineSeconds`.
    pub async fn report_crash_loop(seed: &Api, config: &Config) {
        report(
            seed,
            config,
            0,
            json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}),
        )
        .await;
    }
}

async fn report(seed: &Api, config: &Config, available: u32, condition: Value) {
    let deployment = seed.wait_for(&config.deployment(), "the Deployment", |_| true).await;
    let status = json!({
        "observedGeneration": deployment["metadata"]["generation"],
        "replicas": 1, "updatedReplicas": 1, "readyReplicas": available, "availableReplicas": available,
        "conditions": [condition],
    });
    seed.patch_status(&config.deployment(), &status).await;
}

impl Drop for StockPod {
    fn drop(&mut self) {
        self.0.abort();
    }
}
