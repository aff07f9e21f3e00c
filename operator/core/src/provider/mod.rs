//! What the controllers ask of a cloud.

mod balancers;
mod call;
mod error;
mod instances;
mod routes;

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
pub use balancers::*;
pub use call::*;
pub use error::*;
pub use instances::*;
pub use routes::*;

use crate::{finding::Finding, text::digest};

/// One cluster's view of its cloud. Building one does no I/O.
#[async_trait]
pub trait Provider: Send + Sync {
    /// The logins in use. The first is the one behind load balancers and routes.
    fn credentials(&self) -> Vec<Credential>;

    /// Shows that the cloud accepts the credentials and has what the settings name, by a read that other clusters can
    /// share. An error makes the cluster not Ready; trouble that leaves most work possible is a finding.
    async fn verify(&self, call: &Call) -> Result<Vec<Finding>, CloudError>;

    fn instances(&self) -> Option<&dyn Instances> {
        None
    }

    fn balancers(&self) -> Option<&dyn AnyBalancers> {
        None
    }

    fn routes(&self) -> Option<&dyn Routes> {
        None
    }

    /// Further Leases in `kube-system` under which this cloud's stock CCM writes. All must be held.
    fn stock_leases(&self) -> &'static [&'static str] {
        &[]
    }

    /// ConfigMaps in the user cluster that hold further settings, as namespace and name. The first that exists counts.
    fn config_maps(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// The provider with that ConfigMap's data applied, which is empty if none exists. Called before any other use,
    /// and only if [`Provider::config_maps`] names one. The error is a message for the config's Ready condition.
    fn configured(self: Arc<Self>, _data: &BTreeMap<String, String>) -> Result<Arc<dyn Provider>, String> {
        Err("this provider takes no settings from a ConfigMap".to_owned())
    }

    /// The share of the request budget that is left, from 0 to 1.
    fn budget_left(&self) -> Option<f64> {
        None
    }
}

/// A login that sees its own set of machines, and so has to be proven on its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    pub name: &'static str,
    pub fingerprint: String,
}

impl Credential {
    /// `scope` is everything that decides which machines are visible. A digest of it is stored in the status, so leave
    /// out passwords that a person may have chosen.
    pub fn new<T: AsRef<[u8]>>(name: &'static str, scope: impl IntoIterator<Item = T>) -> Self {
        Self { name, fingerprint: digest(scope) }
    }
}
