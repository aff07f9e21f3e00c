//! How much the controllers plan.

use prometheus_client::{
    metrics::{MetricType, counter::Counter, family::Family},
    registry::Registry,
};

use super::Metric;

pub const PASSES: Metric = Metric {
    name: "cloudseed_controller_passes",
    kind: MetricType::Counter,
    labels: &["controller"],
    help: "How often a controller took up one object, or Services that share a balancer, over all clusters. controller \
           is node, lifecycle, service, route or orphan",
};

#[derive(Clone, Default)]
pub struct Passes(Family<Vec<(&'static str, &'static str)>, Counter>);

impl Passes {
    pub fn registered(registry: &mut Registry) -> Self {
        let passes = Self::default();
        registry.register(PASSES.name, PASSES.help, passes.0.clone());
        passes
    }

    /// `work`, with each call counted for this controller.
    pub fn counting<K, P, F>(&self, controller: &'static str, work: impl Fn(K, P) -> F) -> impl Fn(K, P) -> F {
        let counter = self.0.get_or_create_owned(&PASSES.labels.iter().copied().zip([controller]).collect());
        move |key, pass| {
            counter.inc();
            work(key, pass)
        }
    }
}
