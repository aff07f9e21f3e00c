//! Injected faults, and holds.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::error::ArmError;
use crate::log::{Request, Select};
use crate::state::Shared;
use crate::store::Store;

/// A fault is used up only by requests it can act on: a listing fault passes over a plain GET.
#[derive(Clone, Debug)]
pub enum Fault {
    /// Answers with this error and changes nothing.
    Error(ArmError),
    /// Never answers and changes nothing.
    Hang,
    /// Waits, on top of the general latency, and then carries on.
    Delay(Duration),
    /// Carries the request out and then breaks the connection.
    LoseReply,
    /// Accepts a write, then fails its operation with this code and leaves the resource `Failed`.
    FailOperation(String),
    /// Lists the resources as they were when the fault was injected.
    StaleListing,
    /// The same for any GET of resources, single or listed.
    StaleRead,
    /// Leaves the item of this name or ID out of a list.
    SkipItem(String),
    /// Fails a page other than the first with a 500.
    FailLaterPage,
}

impl Fault {
    pub fn error(status: u16, code: &str) -> Self {
        Self::Error(ArmError::new(status, code, format!("Injected {code}.")))
    }

    pub fn throttled(retry_after_seconds: u64) -> Self {
        let error = ArmError::new(429, "SubscriptionRequestsThrottled", "Injected throttling.");
        Self::Error(error.with_retry_after(retry_after_seconds))
    }

    pub fn failed_operation(code: &str) -> Self {
        Self::FailOperation(code.into())
    }

    fn acts_on(&self, request: &Request) -> bool {
        match self {
            Self::FailOperation(_) => request.is_write(),
            Self::StaleListing | Self::SkipItem(_) => request.is_list(),
            Self::StaleRead => request.method == "GET" && request.kind != crate::Kind::Operation,
            Self::FailLaterPage => request.query.contains_key("$skiptoken"),
            Self::Error(_) | Self::Hang | Self::Delay(_) | Self::LoseReply => true,
        }
    }
}

pub(crate) struct Armed {
    pub select: Select,
    pub effect: Effect,
    pub remaining: usize,
    pub hits: usize,
}

#[derive(Clone)]
pub(crate) struct Effect {
    pub fault: Fault,
    pub snapshot: Option<Arc<Store>>,
}

impl Armed {
    pub fn fire(&mut self, request: &Request) -> Option<Effect> {
        (self.remaining > 0 && self.select.matches(request) && self.effect.fault.acts_on(request)).then(|| {
            self.remaining -= 1;
            self.hits += 1;
            self.effect.clone()
        })
    }

    pub fn clear(&mut self) {
        self.remaining = 0;
        self.effect.snapshot = None;
    }
}

/// An injected fault. Dropping this leaves the fault in place.
#[derive(Clone)]
pub struct Injected {
    pub(crate) shared: Shared,
    pub(crate) index: usize,
}

impl Injected {
    /// How many requests it has struck.
    pub fn hits(&self) -> usize {
        self.shared.lock().faults[self.index].hits
    }

    pub fn clear(&self) {
        self.shared.lock().faults[self.index].clear();
    }
}

pub(crate) struct Gate {
    pub select: Select,
    pub arrived: watch::Sender<Option<Request>>,
}

/// Holds the next matching request, before it takes effect, until released or dropped.
///
/// The request then takes effect even if its sender has gone.
pub struct Hold(pub(crate) watch::Receiver<Option<Request>>);

impl Hold {
    /// Waits until a request is held.
    pub async fn arrived(&mut self) -> Request {
        let request = self.0.wait_for(Option::is_some).await.ok().and_then(|request| request.clone());
        request.expect("the simulator outlives its holds")
    }

    pub fn release(self) {}
}
