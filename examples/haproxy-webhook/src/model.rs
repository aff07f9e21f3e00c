//! The contract's documents, written from its OpenAPI file alone.

use std::{collections::BTreeMap, net::IpAddr, num::NonZeroU16};

use axum::http::StatusCode;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub const API_VERSION: &str = "webhook.cloudseed.dev/v1";

/// By cluster ID, then by Service UID.
pub type Balancers = BTreeMap<String, BTreeMap<String, Balancer>>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Balancer {
    /// One for each of the spec's families.
    pub addresses: Vec<IpAddr>,
    pub spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EnsureRequest {
    pub api_version: String,
    pub spec: Spec,
    #[serde(default)]
    pub published_addresses: Vec<String>,
}

/// An unknown field is refused, since ignoring it could expose a Service.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Spec {
    #[serde(default)]
    pub tenant: String,
    #[serde(default)]
    pub cluster_name: String,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub ports: Vec<Port>,
    #[serde(default)]
    pub backends: Vec<Backend>,
    #[serde(default)]
    pub ip_families: Vec<Family>,
    pub external_traffic_policy: TrafficPolicy,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_check_node_port: Option<NonZeroU16>,
    pub session_affinity: Affinity,
    #[serde(default)]
    pub source_ranges: Vec<IpNet>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_address: Option<IpAddr>,
    #[serde(default)]
    pub parameters: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Port {
    #[serde(default)]
    pub name: String,
    pub protocol: String,
    pub port: NonZeroU16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_port: Option<NonZeroU16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app_protocol: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Backend {
    pub node: String,
    pub ip: IpAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Family {
    IPv4,
    IPv6,
}

impl Family {
    pub fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::IPv4 } else { Self::IPv6 }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum TrafficPolicy {
    Cluster,
    Local,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Affinity {
    None,
    ClientIP,
}

/// An answer other than a 200.
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn cannot(message: impl Into<String>) -> Self {
        Self(StatusCode::UNPROCESSABLE_ENTITY, message.into())
    }

    /// The cause goes to the log alone, since it may quote another tenant's configuration.
    pub fn internal(error: &anyhow::Error) -> Self {
        eprintln!("error: {error:#}");
        Self(StatusCode::SERVICE_UNAVAILABLE, "the load balancer service failed; its log says why".to_owned())
    }
}
