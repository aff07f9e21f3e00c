//! The User-Agent of every request to a cloud or a user cluster, by which their logs tell the replicas apart.

use std::sync::OnceLock;

/// The API server names the field manager after the part before the slash.
const PRODUCT: &str = concat!("cloudseed/", env!("CARGO_PKG_VERSION"));

static OF_REPLICA: OnceLock<String> = OnceLock::new();

/// Adds the identity that this process also writes into Leases. Call it before any client is made.
pub fn name_replica(identity: &str) {
    let identity: String = identity.chars().filter(char::is_ascii_graphic).collect();
    OF_REPLICA.get_or_init(|| format!("{PRODUCT} ({identity})"));
}

pub fn user_agent() -> &'static str {
    OF_REPLICA.get().map_or(PRODUCT, String::as_str)
}
