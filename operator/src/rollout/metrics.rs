//! The rollouts' metrics. Only the leader has the gauges.

use std::{fmt, sync::Arc};

use cloudseed_core::rollout::{Phase, Policy, Step};
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{MetricType, counter::Counter, family::Family},
    registry::Registry,
};

/// One minor of one policy.
#[derive(Debug)]
pub struct Row {
    labels: [(&'static str, String); 2],
    phase: Phase,
    stalled: bool,
    updated: u32,
    total: u32,
}

pub fn rows(policies: &[Policy]) -> Vec<Row> {
    let rollouts = policies.iter().flat_map(|policy| policy.progress.minors.iter().map(move |minor| (policy, minor)));
    let rows = rollouts.map(|(policy, rollout)| Row {
        labels: [("policy", policy.name.clone()), ("kubernetes", rollout.kubernetes.to_string())],
        phase: rollout.phase,
        stalled: rollout.reason.stalls() || policy.strategy.is_err(),
        updated: rollout.updated,
        total: rollout.total,
    });
    rows.collect()
}

#[derive(Clone, Debug, Default)]
pub struct RolloutMetrics {
    steps: Family<[(&'static str, String); 3], Counter>,
    rows: Arc<Mutex<Vec<Row>>>,
}

impl RolloutMetrics {
    pub fn registered(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register(
            "cloudseed_rollout_steps",
            "Steps of rollouts, by their event's reason",
            metrics.steps.clone(),
        );
        registry.register_collector(Box::new(metrics.clone()));
        metrics
    }

    pub(super) fn count(&self, policy: &str, step: &Step) {
        let labels =
            [("policy", policy.to_owned()), ("kubernetes", step.minor.to_string()), ("step", step.kind.to_string())];
        self.steps.get_or_create_owned(&labels).inc();
    }

    pub(super) fn show(&self, rows: Vec<Row>) {
        *self.rows.lock() = rows;
    }
}

type Gauge = (&'static str, &'static str, fn(&Row) -> u32);

const GAUGES: [Gauge; 3] = [
    ("cloudseed_rollout_clusters", "The minor's clusters, less the pinned and suspended ones.", |row| row.total),
    ("cloudseed_rollout_clusters_updated", "Those that run the policy's version.", |row| row.updated),
    ("cloudseed_rollout_stalled", "Whether the version has no replica or the spec is invalid.", |row| {
        row.stalled.into()
    }),
];

impl Collector for RolloutMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let rows = self.rows.lock();
        for (name, help, read) in GAUGES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for row in rows.iter() {
                family.encode_family(&row.labels)?.encode_gauge(&read(row))?;
            }
        }
        let help = "1 for the phase that the minor's rollout is in, and 0 for the others.";
        let mut family = encoder.encode_descriptor("cloudseed_rollout_phase", help, None, MetricType::Gauge)?;
        for (row, phase) in rows.iter().flat_map(|row| Phase::ALL.map(|phase| (row, phase))) {
            let [policy, minor] = row.labels.clone();
            family
                .encode_family(&[policy, minor, ("phase", phase.to_string())])?
                .encode_gauge(&u32::from(row.phase == phase))?;
        }
        Ok(())
    }
}
