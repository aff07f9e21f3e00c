//! Which changes wait for a person, and the durable facts behind that.

mod proposals;
mod record;

pub use proposals::*;
pub use record::*;
