//! The settings of each provider.

pub mod azure;
pub mod hetzner;
pub mod huawei;
pub mod stock;
pub mod webhook;

use kube::KubeSchema;
use serde::{Deserialize, Serialize};

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new(EXACTLY_ONE).message("exactly one provider must be set"))]
pub struct ProviderSpec {
    /// Hetzner Cloud, with or without dedicated (Robot) servers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hetzner: Option<hetzner::HetznerSpec>,
    /// Azure: the public, US Government and China clouds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub azure: Option<azure::AzureSpec>,
    /// Huawei Cloud, with shared and dedicated ELB.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub huawei: Option<huawei::HuaweiSpec>,
    /// A load balancer service that implements the webhook contract. It has no machines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub webhook: Option<webhook::WebhookSpec>,
    /// Any other cloud. It runs its own CCM image, which a policy names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stock: Option<stock::StockSpec>,
}

const EXACTLY_ONE: &str =
    "[has(self.hetzner), has(self.azure), has(self.huawei), has(self.webhook), has(self.stock)].exists_one(set, set)";

/// The one provider that a config names.
#[derive(Clone, Copy, Debug)]
pub enum Chosen<'a> {
    Hetzner(&'a hetzner::HetznerSpec),
    Azure(&'a azure::AzureSpec),
    Huawei(&'a huawei::HuaweiSpec),
    Webhook(&'a webhook::WebhookSpec),
    Stock(&'a stock::StockSpec),
}

impl<'a> Chosen<'a> {
    /// What a policy's `provider` calls it. For a stock cloud that is a tenant's text.
    pub fn cloud(self) -> &'a str {
        match self {
            Self::Stock(spec) if !stock::RESERVED_NAMES.contains(&spec.name.as_str()) => &spec.name,
            other => other.name(),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Hetzner(_) => "hetzner",
            Self::Azure(_) => "azure",
            Self::Huawei(_) => "huawei",
            Self::Webhook(_) => "webhook",
            Self::Stock(_) => "stock",
        }
    }
}

impl ProviderSpec {
    /// None unless exactly one is set. A seed older than 1.25 does not enforce that, and an older build does not see a
    /// newer provider.
    pub fn chosen(&self) -> Option<Chosen<'_>> {
        let all = [
            self.hetzner.as_ref().map(Chosen::Hetzner), // one line each
            self.azure.as_ref().map(Chosen::Azure),
            self.huawei.as_ref().map(Chosen::Huawei),
            self.webhook.as_ref().map(Chosen::Webhook),
            self.stock.as_ref().map(Chosen::Stock),
        ];
        let mut set = all.into_iter().flatten();
        set.next().filter(|_| set.next().is_none())
    }
}
