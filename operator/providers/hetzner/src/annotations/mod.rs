//! What a Service asks of its balancer: its annotations over the cluster's defaults.

mod selector;
mod table;
mod value;

use std::{net::Ipv4Addr, sync::Arc};

use cloudseed_core::{
    finding::{Finding, reason},
    model::{Node, Service},
    plan::node_set::{Membership, NodeSet},
    text::clip,
};
use cloudseed_crds::providers::hetzner::LoadBalancerDefaults;
use ipnet::Ipv4Net;
use selector::Selector;
use table::{ANNOTATIONS, LENIENT};

use crate::api::{HealthCheck, HealthCheckHttp, ListenerHttp};

pub const PREFIX: &str = "load-balancer.hetzner.cloud/";

const VALUE_LIMIT: usize = 32 << 10;
const UNKNOWN_REPORTED: usize = 5;

/// None means that nothing is asked for. The table says which annotation fills which field.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub name: Option<String>,
    pub balancer_type: Option<String>,
    pub location: Option<String>,
    pub network_zone: Option<String>,
    pub algorithm: Option<&'static str>,
    pub disable_public: Option<bool>,
    pub hide_private: Option<bool>,
    pub hide_ipv6: Option<bool>,
    pub hostname: Option<String>,
    pub ipv4_ptr: Option<String>,
    pub ipv6_ptr: Option<String>,
    pub primary_ipv4: Option<u64>,
    pub primary_ipv6: Option<u64>,
    pub private_targets: Option<bool>,
    pub private_ip: Option<Ipv4Addr>,
    pub private_subnet: Option<Ipv4Net>,
    pub node_selector: Option<Selector>,
    pub protocol: Option<&'static str>,
    pub proxy_protocol: Option<bool>,
    pub http: ListenerHttp,
    pub managed: Option<bool>,
    pub certificates: Option<Vec<String>>,
    pub managed_name: Option<String>,
    pub managed_domains: Option<Vec<String>>,
    pub managed_staging: Option<bool>,
    pub check_protocol: Option<&'static str>,
    pub check: HealthCheck,
    pub check_http: HealthCheckHttp,
    ignored: Option<()>,
}

#[derive(Debug)]
pub struct Parsed {
    pub settings: Settings,
    pub findings: Vec<Finding>,
    /// False if a value is bad, so that what the Service wants is not known.
    pub usable: bool,
}

impl Settings {
    pub fn from_defaults(defaults: &LoadBalancerDefaults) -> Result<Self, String> {
        let mut settings = Self::default();
        for annotation in ANNOTATIONS {
            if let Some((field, read)) = annotation.default
                && let Some(text) = read(defaults)
                && (annotation.set)(&mut settings, text.trim()).is_none()
            {
                let (text, allowed) = (clip(&text, 100), (annotation.allowed)());
                return Err(format!("provider.hetzner.loadBalancers.{field} is {text:?}; it takes {allowed}"));
            }
        }
        if settings.location.is_some() && settings.network_zone.is_some() {
            return Err("provider.hetzner.loadBalancers has both location and networkZone; keep one".to_owned());
        }
        Ok(settings)
    }

    pub fn for_service(&self, service: &Service) -> Parsed {
        let mut parsed = Parsed { settings: self.clone(), findings: Vec::new(), usable: true };
        let mut unknown = Vec::new();
        for (key, text) in &service.annotations {
            let known = |name| ANNOTATIONS.iter().find(|annotation| annotation.name == name);
            let Some(annotation) = key.strip_prefix(PREFIX).and_then(known) else {
                unknown.extend(key.to_ascii_lowercase().starts_with(PREFIX).then_some(key));
                continue;
            };
            if text.len() > VALUE_LIMIT || (annotation.set)(&mut parsed.settings, text.trim()).is_none() {
                let lenient = LENIENT.contains(&annotation.name);
                let outcome = if lenient { "is ignored" } else { "the load balancer is left as it is" };
                let (text, allowed) = (clip(text, 100), (annotation.allowed)());
                let message = format!("annotation {key} is {text:?} and {outcome}; it takes {allowed}");
                parsed.findings.push(Finding::new(service.object(), reason::INVALID_ANNOTATION, message));
                parsed.usable &= lenient;
            }
        }
        parsed.findings.extend(unknown.into_iter().take(UNKNOWN_REPORTED).map(|key| {
            let message = format!("annotation {key} is unknown and has no effect; check its spelling and letter case");
            Finding::new(service.object(), reason::UNSUPPORTED_ANNOTATION, message)
        }));
        parsed
    }

    pub fn protocol(&self) -> &'static str {
        self.protocol.unwrap_or("tcp")
    }

    pub fn selected<'a>(&self, nodes: &'a NodeSet) -> Vec<(&'a Arc<Node>, Membership)> {
        self.node_selector.as_ref().unwrap_or(&Selector::default()).select(nodes)
    }

    pub fn uses_private_targets(&self) -> bool {
        self.private_targets == Some(true)
    }

    pub fn uses_managed_certificate(&self) -> bool {
        self.protocol() == "https" && self.managed == Some(true)
    }

    pub fn balancer_name(&self, service: &Service) -> String {
        self.name.clone().unwrap_or_else(|| service.default_balancer_name())
    }
}

/// The page `docs/hetzner-annotations.md`.
pub fn annotation_reference() -> String {
    let mut page = format!(
        "# Hetzner annotations\n\n\
         A Service of type `LoadBalancer` takes these annotations, each with the prefix `{PREFIX}`. They are the \
         stock CCM's. [Hetzner](hetzner.md) covers the rest of the provider.\n\n\
         The cluster default is a field of `spec.provider.hetzner.loadBalancers`, and the annotation beats it. \
         \"Kept\" means that the balancer stays as it is, so removing the annotation undoes nothing.\n\n\
         | Annotation | Takes | Cluster default | Otherwise | Effect |\n|---|---|---|---|---|\n"
    );
    page.extend(ANNOTATIONS.iter().map(|annotation| {
        let default = annotation.default.map(|(field, _)| format!("`{field}`")).unwrap_or_default();
        let (name, allowed) = (annotation.name, (annotation.allowed)());
        format!("| `{name}` | {allowed} | {default} | {} | {} |\n", annotation.otherwise, annotation.effect)
    }));
    page + "\nThe health check is TCP until its protocol, port, interval, timeout or retries is set, by an annotation or \
            a cluster default. From then on it is HTTP for the protocols `http` and `https`.\n\n\
            A bad value leaves the balancer as it is and gives an `InvalidAnnotation` finding. It never blocks \
            deletion. `1`, `t`, `T`, `True` and `TRUE` also mean `true`, and likewise for `false`.\n"
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn the_table_has_all_of_stock() {
        let names: std::collections::BTreeSet<_> = ANNOTATIONS.iter().map(|annotation| annotation.name).collect();
        assert_eq!((names.len(), ANNOTATIONS.len()), (41, 41));
        assert_eq!(ANNOTATIONS.iter().filter(|annotation| annotation.default.is_some()).count(), 13);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_is_accepted_or_named(text in "\\PC{0,12}|[a-c0-9hms .,!=()<>/*?:-]{0,16}|[0-9]{15,25}[hs]") {
            for annotation in ANNOTATIONS {
                let key = format!("{PREFIX}{}", annotation.name);
                let service = Service { annotations: [(key.clone(), text.clone())].into(), ..Service::default() };
                let parsed = Settings::default().for_service(&service);
                prop_assert!(parsed.usable || parsed.findings.len() == 1);
                for finding in parsed.findings {
                    prop_assert!(finding.message.contains(&key) && finding.message.ends_with(&(annotation.allowed)()));
                }
            }
        }
    }
}
