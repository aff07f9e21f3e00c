use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Reason;
use crate::{
    logic::{Logic, Minor},
    text::some_of,
};

/// What serves a cluster. The planner only compares versions; [`Pools`] knows what they need.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Version {
    /// A logic version, such as `v3`.
    pub logic: String,
    /// The pool of replicas. The main replicas when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
}

impl Version {
    pub fn default_for(minor: Minor) -> Self {
        Self { logic: Logic::default_for(minor).name.to_owned(), release: None }
    }
}

/// `v3`, or `v3@0.1.1` with a release.
impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.logic)?;
        self.release.iter().try_for_each(|release| write!(f, "@{release}"))
    }
}

/// The releases that have a live replica, and the logic versions that each carries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pools(BTreeMap<Option<String>, BTreeSet<String>>);

/// Why no cluster may move to a version now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unserved {
    pub reason: Reason,
    pub message: String,
}

impl Pools {
    /// Counts in one live replica. A pool carries only what all of its replicas do, so that a pool which is being
    /// upgraded gets no cluster that it might soon be unable to serve.
    pub fn join(&mut self, release: Option<&str>, logic: impl IntoIterator<Item = impl ToString>) {
        let logic: BTreeSet<String> = logic.into_iter().map(|name| name.to_string()).collect();
        self.0.entry(release.map(str::to_owned)).and_modify(|pool| *pool = &*pool & &logic).or_insert(logic);
    }

    pub fn check(&self, version: &Version) -> Result<(), Unserved> {
        let pool = version.release.as_ref().map_or("the main pool".to_owned(), |name| format!("release {name}"));
        match self.0.get(&version.release) {
            Some(carried) if carried.contains(&version.logic) => Ok(()),
            Some(carried) => Err(Unserved {
                reason: Reason::UnknownLogic,
                message: format!("{pool} carries {}, not {:?}", some_of(carried, 12), version.logic),
            }),
            None => {
                let flag =
                    version.release.as_ref().map_or("no --release".to_owned(), |name| format!("--release {name}"));
                Err(Unserved {
                    reason: Reason::NoReplica,
                    message: format!("{pool} has no live replica; start one with {flag}"),
                })
            }
        }
    }

    pub fn serve(&self, version: &Version) -> bool {
        self.0.get(&version.release).is_some_and(|carried| carried.contains(&version.logic))
    }
}
