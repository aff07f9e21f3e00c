use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WebhookSpec {
    /// A name that the operator's owner configured with `--webhook NAME=URL`. It is never a URL.
    #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([a-z0-9-]*[a-z0-9])?$"))]
    pub endpoint: String,
    /// Which address of a Node becomes its backend. A Node without one of this type is reached at the other type.
    #[serde(default)]
    pub preferred_address_type: AddressType,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AddressType {
    #[default]
    InternalIP,
    ExternalIP,
}
