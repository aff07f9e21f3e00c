//! Which version a cluster runs.

use cloudseed_core::logic::{Logic, Minor};
use cloudseed_crds::{CloudControllerConfig, Version};

#[derive(Default)]
pub struct Versions {}

impl Versions {
    /// The config's pin, else the default for the minor.
    pub fn choose(&self, config: &CloudControllerConfig, minor: Minor) -> Version {
        let default = || Version { logic: Logic::default_for(minor).name.to_owned(), release: None };
        config.spec.version.clone().unwrap_or_else(default)
    }

    /// The version by what the config itself shows, which is all that replicas other than the owner know. None until
    /// the cluster's minor has been reported.
    pub fn expected(&self, config: &CloudControllerConfig) -> Option<Version> {
        let minor = config.status.as_ref().and_then(|status| status.kubernetes_version.as_ref()?.parse().ok());
        minor.map(|minor| self.choose(config, minor)).or_else(|| config.spec.version.clone())
    }
}
