//! Load balancers. All Services of a cluster share two of them and one security group, so they are planned together.
//!
//! `observe` reads the cloud. `spec` reads one Service, and `layout` fits it among the others. `public_ips`,
//! `children` and `security` turn that into steps, `pools` adds the members, and `plan` has it all admitted. The result
//! is a list of edits by name, which `execute` makes on a fresh read of each resource.

mod annotations;
mod children;
mod execute;
mod job;
mod layout;
mod names;
mod observe;
mod plan;
mod pools;
mod public_ips;
mod rules;
mod security;
mod spec;

pub use annotations::annotation_reference;
use async_trait::async_trait;
use cloudseed_core::{
    model::Service,
    provider::{BalancerInput, BalancerPlan, Balancers, Call, CloudError, Failure},
    safety::Proposals,
};
pub use observe::SeenNodes;

use crate::{Cluster, config::Config};

#[async_trait]
impl Balancers for Cluster {
    type Observed = observe::Observed;
    type Write = execute::Batch;

    fn group(&self, _service: &Service) -> String {
        "all".to_owned()
    }

    async fn observe(&self, call: &Call, input: &BalancerInput) -> Result<Self::Observed, CloudError> {
        self.observe_balancers(call, input).await
    }

    fn plan(
        &self,
        observed: &Self::Observed,
        input: &BalancerInput,
        proposals: &mut Proposals,
    ) -> BalancerPlan<Self::Write> {
        plan::plan(job::Scene { config: &self.config, input, observed }, proposals)
    }

    async fn execute(&self, call: &Call, writes: Vec<Self::Write>) -> Vec<Failure> {
        let mut failures = Vec::new();
        for batch in writes {
            failures.extend(execute::Run::batch(self, call, batch).await);
        }
        failures
    }
}

pub fn no_security_group(config: &Config) -> String {
    match &config.security_group {
        Some(id) => format!(
            "resource group {} has no security group {}; create it, or correct securityGroupName in azure.json",
            id.group_name(),
            id.name()
        ),
        None => "azure.json has no securityGroupName; set it to the group that guards the Nodes".to_owned(),
    }
}
