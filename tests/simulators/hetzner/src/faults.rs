//! Injected faults, and calls held in flight.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::watch;

use crate::model::Cloud;
use crate::simulator::World;
use crate::traffic::{Api, Call, Match, Scope, Traffic};

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// An API error; nothing changes. An injected 429 leaves the budget as it is: for a real one, use
    /// [`Project::set_remaining`](crate::Project::set_remaining).
    Error { status: u16, code: String },
    /// A proxy's answer, such as 502, with no JSON; nothing changes.
    Bare(u16),
    /// No answer, ever; nothing changes.
    Hang,
    /// The call takes this much longer to reach the API.
    Delay(Duration),
    /// The call takes effect, then the connection closes without an answer.
    LoseReply,
    /// The call takes effect, but a proxy answers with this status instead.
    BareAfterEffect(u16),
    /// The call is accepted, and its action ends with this error code.
    FailAction(String),
    /// The call's action runs this long.
    SlowAction(Duration),
    /// A Cloud read sees the project as it was when the fault was injected.
    Stale,
    /// A listing leaves out the item with this ID or server number.
    Skip(u64),
}

impl Fault {
    pub fn error(status: u16, code: &str) -> Self {
        Self::Error { status, code: code.into() }
    }

    pub fn fail_action() -> Self {
        Self::FailAction("action_failed".into())
    }
}

#[derive(Default)]
struct Counts {
    hits: AtomicUsize,
    left: AtomicUsize,
}

#[derive(Clone)]
pub(crate) struct Injection {
    pub fault: Fault,
    /// For [`Fault::Stale`], the projects as they were.
    pub past: Arc<HashMap<usize, Cloud>>,
}

#[derive(Clone)]
pub(crate) struct Gate {
    pub after_effect: bool,
    arrived: watch::Sender<Option<Call>>,
    /// Closes on release.
    held: watch::Receiver<()>,
}

impl Gate {
    pub async fn pass(&mut self, call: &Call) {
        self.arrived.send_replace(Some(call.clone()));
        while self.held.changed().await.is_ok() {}
    }
}

enum Effect {
    Fault(Injection),
    Hold(Gate),
}

pub(crate) struct Rule {
    scope: Scope,
    which: Match,
    effect: Effect,
    counts: Arc<Counts>,
}

impl World {
    /// The first fault and the first hold that apply to a call, each counted as used.
    pub fn intercept(&mut self, call: &Call) -> (Option<Injection>, Option<Gate>) {
        self.rules.retain(|rule| rule.counts.left.load(Ordering::Relaxed) > 0);
        let (mut fault, mut hold) = (None, None);
        for rule in self.rules.iter().filter(|rule| rule.scope.covers(call) && rule.which.matches(call)) {
            match &rule.effect {
                Effect::Fault(injection) if fault.is_none() => fault = Some(injection.clone()),
                Effect::Hold(gate) if hold.is_none() && gate.held.has_changed().is_ok() => hold = Some(gate.clone()),
                _ => continue,
            }
            rule.counts.hits.fetch_add(1, Ordering::Relaxed);
            rule.counts.left.fetch_sub(1, Ordering::Relaxed);
        }
        (fault, hold)
    }
}

impl Traffic {
    /// Applies a fault to matching calls until it is cleared. Where several match, the oldest applies.
    pub fn inject(&self, which: Match, fault: Fault) -> Injected {
        self.inject_times(which, fault, usize::MAX)
    }

    /// Applies a fault to the next `times` matching calls.
    pub fn inject_times(&self, which: Match, fault: Fault, times: usize) -> Injected {
        let mut past = HashMap::new();
        if fault == Fault::Stale {
            for (index, project) in self.world.lock().projects.iter_mut().enumerate() {
                if !matches!(self.scope, Scope::Owner(..)) || self.scope == Scope::Owner(Api::Cloud, index) {
                    past.insert(index, project.settled().cloud.clone());
                }
            }
        }
        let counts = self.add_rule(which, Effect::Fault(Injection { fault, past: Arc::new(past) }), times);
        Injected { traffic: self.clone(), counts }
    }

    /// Clears the faults injected through this handle; through the simulator, all.
    pub fn clear_faults(&self) {
        let ours = |rule: &Rule| self.scope == Scope::All || self.scope == rule.scope;
        self.world.lock().rules.retain(|rule| !(ours(rule) && matches!(rule.effect, Effect::Fault(_))));
    }

    /// Holds the next matching call before it takes effect. On release it does, even if its sender has gone.
    pub fn hold(&self, which: Match) -> Held {
        self.add_gate(which, false)
    }

    /// Lets the next matching call take effect, and holds its answer.
    pub fn hold_reply(&self, which: Match) -> Held {
        self.add_gate(which, true)
    }

    fn add_gate(&self, which: Match, after_effect: bool) -> Held {
        let (holding, held) = watch::channel(());
        let arrived = watch::Sender::new(None);
        self.add_rule(which, Effect::Hold(Gate { after_effect, arrived: arrived.clone(), held }), 1);
        Held { arrived, _holding: holding }
    }

    fn add_rule(&self, which: Match, effect: Effect, times: usize) -> Arc<Counts> {
        let counts = Arc::new(Counts { left: times.into(), ..Counts::default() });
        self.world.lock().rules.push(Rule { scope: self.scope, which, effect, counts: counts.clone() });
        counts
    }
}

/// An injected fault. Dropping this leaves the fault in force.
#[derive(Clone)]
pub struct Injected {
    traffic: Traffic,
    counts: Arc<Counts>,
}

impl Injected {
    /// How many calls it has hit.
    pub fn hits(&self) -> usize {
        self.counts.hits.load(Ordering::Relaxed)
    }

    pub fn clear(&self) {
        self.traffic.world.lock().rules.retain(|rule| !Arc::ptr_eq(&rule.counts, &self.counts));
    }
}

/// A hold on one call. Dropping it releases the call.
#[must_use = "dropping a hold releases it"]
pub struct Held {
    arrived: watch::Sender<Option<Call>>,
    _holding: watch::Sender<()>,
}

impl Held {
    /// Waits until a call is being held.
    pub async fn reached(&self) -> Call {
        let mut arrived = self.arrived.subscribe();
        let call = arrived.wait_for(Option::is_some).await.expect("the hold keeps the channel open").clone();
        call.expect("a call has arrived")
    }

    pub fn is_reached(&self) -> bool {
        self.arrived.borrow().is_some()
    }

    pub fn release(self) {}
}
