use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::secret_key_ref;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AzureSpec {
    /// The stock `azure.json`, as JSON or YAML.
    pub config_secret_ref: AzureConfigSecretRef,
}

secret_key_ref!(AzureConfigSecretRef, "config_key");

fn config_key() -> String {
    "config".to_owned()
}
