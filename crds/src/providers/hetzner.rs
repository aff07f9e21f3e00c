use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{secret_key_ref, yes};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HetznerSpec {
    /// The project's API token, with read and write rights.
    pub token_secret_ref: TokenSecretRef,
    /// The name or ID of the private network. It supplies InternalIPs, and holds balancers and routes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<IntOrString>,
    /// Whether cloud servers' Nodes get the zone label.
    #[serde(default = "yes")]
    pub zone_label: bool,
}

secret_key_ref!(TokenSecretRef, "token_key");

fn token_key() -> String {
    "token".to_owned()
}
