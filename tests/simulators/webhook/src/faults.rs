use std::time::Duration;

use crate::Call;

#[derive(Clone, Debug)]
pub enum Fault {
    /// No effect and no answer.
    Hang,
    /// The request is served after this long, even if its sender has gone.
    Delay(Duration),
    /// No effect, and exactly this status and body, as from a proxy or a broken server.
    Raw(u16, String),
    /// No effect, and a 200 whose body never ends.
    Oversize,
    /// No effect, and an error in the contract's form.
    Error { status: u16, retry_after: Option<u64> },
    /// The request takes effect, and the connection closes without an answer.
    LoseReply,
}

/// Which requests a fault strikes: all, until narrowed.
#[derive(Clone, Debug)]
pub struct Injection {
    pub(crate) fault: Fault,
    pub(crate) number: usize,
    method: Option<&'static str>,
    path_part: String,
    only: fn(&Call) -> bool,
    left: usize,
    pub(crate) hits: usize,
}

impl Injection {
    pub fn new(fault: Fault) -> Self {
        Self { fault, number: 0, method: None, path_part: String::new(), only: |_| true, left: usize::MAX, hits: 0 }
    }

    pub fn method(self, method: &'static str) -> Self {
        Self { method: Some(method), ..self }
    }

    /// Only paths that contain this, such as a cluster ID.
    pub fn path(self, part: &str) -> Self {
        Self { path_part: part.to_owned(), ..self }
    }

    pub fn listings(self) -> Self {
        Self { only: Call::is_listing, ..self }
    }

    pub fn writes(self) -> Self {
        Self { only: Call::is_write, ..self }
    }

    pub fn times(self, times: usize) -> Self {
        Self { left: times, ..self }
    }

    pub(crate) fn strike(&mut self, call: &Call) -> Option<Fault> {
        let matches = self.method.is_none_or(|method| method == call.method) && call.path.contains(&self.path_part);
        (matches && self.left > 0 && (self.only)(call)).then(|| {
            self.hits += 1;
            self.left -= 1;
            self.fault.clone()
        })
    }
}

/// A mistake that the author of a server could make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    OtherVersion,
    DeleteNeedsNoToken,
    NullItems,
    AbsentIs404,
    ReadyWithoutAddress,
    ListOmitsBackends,
    RepeatReaddresses,
    /// Looks for the balancer, does slow work, and only then stores it.
    CreateRaces,
    UpdateReaddresses,
    BackendsOnlyGrow,
    AddressByName,
    IgnoresCluster,
    DropsSourceRanges,
    ManglesText,
    RefusalDeletes,
    DeleteKeeps,
    DeleteOfAbsentIs404,
}
