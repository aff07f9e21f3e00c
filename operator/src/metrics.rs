//! The metrics. A cluster's series are read from its latest summary at each scrape, so they go when it does.

use std::{collections::BTreeMap, fmt, sync::Arc};

use cloudseed_cloud::CallRecord;
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{MetricType, counter::Counter, family::Family},
    registry::Registry,
};

use crate::{rollout::RolloutMetrics, session::Snapshot};

/// How one cluster of this replica stands.
pub struct ClusterSummary {
    pub namespace: String,
    pub name: String,
    pub ready: bool,
    /// None while it is not connected.
    pub snapshot: Option<Snapshot>,
}

type Clusters = Arc<Mutex<BTreeMap<String, ClusterSummary>>>;

pub struct Metrics {
    pub rollouts: RolloutMetrics,
    registry: Registry,
    clusters: Clusters,
    cloud_calls: Family<[(&'static str, &'static str); 2], Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let (mut registry, clusters, cloud_calls) = (Registry::default(), Clusters::default(), Family::default());
        registry.register("cloudseed_cloud_requests", "Requests sent to a cloud", cloud_calls.clone());
        registry.register_collector(Box::new(ClusterCollector(clusters.clone())));
        Self { rollouts: RolloutMetrics::registered(&mut registry), registry, clusters, cloud_calls }
    }
}

impl Metrics {
    pub fn cloud_observer(&self) -> impl Fn(CallRecord) + Send + Sync + 'static {
        let calls = self.cloud_calls.clone();
        move |call| {
            let result = if call.status.is_some_and(|status| status.is_success()) { "success" } else { "error" };
            calls.get_or_create_owned(&[("provider", call.provider), ("result", result)]).inc();
        }
    }

    pub fn set_cluster(&self, config_uid: &str, summary: ClusterSummary) {
        self.clusters.lock().insert(config_uid.to_owned(), summary);
    }

    pub fn forget_cluster(&self, config_uid: &str) {
        self.clusters.lock().remove(config_uid);
    }

    pub fn encode(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).map(|()| text)
    }
}

type ClusterGauge = (&'static str, &'static str, fn(&ClusterSummary) -> Option<f64>);

const CLUSTER_GAUGES: [ClusterGauge; 5] = [
    ("cloudseed_cluster_ready", "Whether the config is Ready.", |cluster| Some(f64::from(cluster.ready))),
    ("cloudseed_cluster_uninitialized_nodes", "Nodes that still have the taint.", |cluster| {
        Some(cluster.snapshot.as_ref()?.uninitialized_nodes.count.into())
    }),
    ("cloudseed_cluster_pending_services", "Services that have no address yet.", |cluster| {
        Some(cluster.snapshot.as_ref()?.pending_services.count.into())
    }),
    ("cloudseed_cluster_findings", "Findings.", |cluster| Some(cluster.snapshot.as_ref()?.findings.len() as f64)),
    ("cloudseed_cluster_held_actions", "Actions that wait for approval.", |cluster| {
        Some(cluster.snapshot.as_ref()?.changes.iter().filter(|change| change.hold.is_some()).count() as f64)
    }),
];

struct ClusterCollector(Clusters);

impl fmt::Debug for ClusterCollector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ClusterCollector")
    }
}

impl Collector for ClusterCollector {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let clusters = self.0.lock();
        for (name, help, read) in CLUSTER_GAUGES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (cluster, value) in clusters.values().filter_map(|cluster| Some((cluster, read(cluster)?))) {
                let labels = [("cluster_namespace", cluster.namespace.as_str()), ("cluster_name", &cluster.name)];
                family.encode_family(&labels)?.encode_gauge(&value)?;
            }
        }
        Ok(())
    }
}
