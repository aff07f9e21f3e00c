//! Faults, and which requests they hit.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use crate::{Cloud, Request, api::ApiError};

/// Something that goes wrong with a project's authenticated requests.
///
/// It hits every request it can apply to until [`crate::Project::clear_faults`], unless narrowed with [`Self::on`],
/// [`Self::after`] and [`Self::times`]. Of several that apply, the one injected first wins.
#[derive(Clone, Debug)]
pub struct Fault {
    effect: Effect,
    method: String,
    path: String,
    later_pages_only: bool,
    spared: usize,
    remaining: Option<usize>,
    pub(crate) injected: Injected,
}

/// An injected fault. Dropping this leaves the fault in force.
#[derive(Clone, Debug, Default)]
pub struct Injected {
    hits: Arc<AtomicUsize>,
    cleared: Arc<AtomicBool>,
}

impl Injected {
    pub fn hits(&self) -> usize {
        self.hits.load(Ordering::Relaxed)
    }

    pub fn clear(&self) {
        self.cleared.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_cleared(&self) -> bool {
        self.cleared.load(Ordering::Relaxed)
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Effect {
    Error(ApiError),
    Raw(u16, String),
    Hang,
    Delay(Duration),
    LoseReply,
    /// Holds the cloud as it was at injection.
    Stale(Arc<Cloud>),
    Skip(Option<String>),
}

impl Fault {
    fn new(effect: Effect) -> Self {
        Self {
            effect,
            method: "*".into(),
            path: String::new(),
            later_pages_only: false,
            spared: 0,
            remaining: None,
            injected: Injected::default(),
        }
    }

    /// Refuses the call. The code's prefix (`APIGW`, `ELB`, `Ecs`, `VPC`) picks the shape of the body.
    pub fn error(status: u16, code: &str) -> Self {
        Self::new(Effect::Error(ApiError::new(status, code, "injected fault")))
    }

    /// The gateway's 429.
    pub fn throttle() -> Self {
        Self::new(Effect::Error(ApiError::throttled()))
    }

    /// Answers with exactly this body, and does not handle the call.
    pub fn raw(status: u16, body: &str) -> Self {
        Self::new(Effect::Raw(status, body.into()))
    }

    /// Neither handles the call nor answers. Clearing faults closes the connection.
    pub fn hang() -> Self {
        Self::new(Effect::Hang)
    }

    /// Handles the call late, even if the client has given up by then.
    pub fn delay(delay: Duration) -> Self {
        Self::new(Effect::Delay(delay))
    }

    /// Handles a write, then closes the connection without an answer.
    pub fn lose_reply() -> Self {
        Self::new(Effect::LoseReply)
    }

    /// Answers listings from the state at injection. Reads by ID stay fresh.
    pub fn stale_listing() -> Self {
        Self::new(Effect::Stale(Arc::default()))
    }

    /// Leaves this resource out of listings.
    pub fn skip_item(id: &str) -> Self {
        Self::new(Effect::Skip(Some(id.into())))
    }

    /// Leaves out whichever resource a listing would begin with.
    pub fn skip_first_item() -> Self {
        Self::new(Effect::Skip(None))
    }

    /// Answers 500 for every page of a listing but the first.
    pub fn fail_later_page() -> Self {
        Self { later_pages_only: true, ..Self::error(500, "APIGW.0201") }
    }

    /// Hits only the requests that [`Request::matches`] selects.
    pub fn on(self, method: &str, path: &str) -> Self {
        Self { method: method.into(), path: path.into(), ..self }
    }

    /// Lets this many requests pass first.
    pub fn after(self, count: usize) -> Self {
        Self { spared: count, ..self }
    }

    /// Ends after this many hits.
    pub fn times(self, count: usize) -> Self {
        Self { remaining: Some(count), ..self }
    }

    pub(crate) fn arm(mut self, cloud: &Cloud) -> Self {
        self.injected = Injected::default();
        if let Effect::Stale(snapshot) = &mut self.effect {
            *snapshot = Arc::new(cloud.clone());
        }
        self
    }

    pub(crate) fn hit(&mut self, request: &Request) -> Option<Effect> {
        let applies = match self.effect {
            Effect::LoseReply => request.is_write(),
            Effect::Stale(_) | Effect::Skip(_) => request.is_listing(),
            _ => !self.later_pages_only || request.is_later_page(),
        };
        if !applies || self.remaining == Some(0) || !request.matches(&self.method, &self.path) {
            return None;
        }
        if self.spared > 0 {
            self.spared -= 1;
            return None;
        }
        self.remaining = self.remaining.map(|count| count - 1);
        self.injected.hits.fetch_add(1, Ordering::Relaxed);
        Some(self.effect.clone())
    }
}
