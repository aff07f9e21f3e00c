//! The log of calls, and how tests select from it.

use std::net::SocketAddr;
use std::time::{Instant, SystemTime};

use serde_json::Value;

use crate::simulator::{Endpoint, Shared};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    Cloud,
    Robot,
}

/// One request, logged on arrival.
#[derive(Clone, Debug)]
pub struct Call {
    pub received: Instant,
    /// `received` on the wall clock, to compare with Leases and other processes' logs.
    pub received_at: SystemTime,
    /// When the API acted on it; `None` while it is in flight, or if a fault kept it from the API.
    pub handled: Option<Instant>,
    pub listener: SocketAddr,
    pub api: Api,
    /// The bearer token, or the Robot user.
    pub token: String,
    pub user_agent: String,
    pub method: String,
    /// Without the base path, as in `/servers/42`.
    pub path: String,
    pub query: Vec<(String, String)>,
    /// `Null` when there is none, and a string when it is not JSON.
    pub body: Value,
    /// The answer's status, even if the answer was then lost; `None` until there is one.
    pub status: Option<u16>,
    pub(crate) serial: u64,
    /// The index of the project or Robot account that `token` belongs to.
    pub(crate) owner: Option<usize>,
}

impl Call {
    pub fn is_write(&self) -> bool {
        self.method != "GET"
    }

    /// The first value of a query parameter.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters(name).next()
    }

    pub(crate) fn parameters(&self, name: &str) -> impl Iterator<Item = &str> {
        self.query.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn segments(&self) -> Vec<&str> {
        self.path.split('/').skip(1).collect()
    }
}

impl std::fmt::Display for Call {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} {}", self.method, self.path)
    }
}

/// Selects calls. In a path, `*` stands for one segment and a final `**` for all that remain, if any.
#[derive(Clone, Debug, Default)]
pub struct Match {
    method: Option<&'static str>,
    writes_only: bool,
    path: Option<String>,
    token: Option<String>,
    user_agent: Option<String>,
    query: Vec<(String, String)>,
    body: Option<String>,
    later_pages_only: bool,
    listener: Option<SocketAddr>,
}

impl Match {
    pub fn any() -> Self {
        Self::default()
    }

    pub fn writes() -> Self {
        Self { writes_only: true, ..Self::default() }
    }

    /// Any method on this path.
    pub fn path(path: &str) -> Self {
        Self { path: Some(path.into()), ..Self::default() }
    }

    pub fn get(path: &str) -> Self {
        Self { method: Some("GET"), ..Self::path(path) }
    }

    pub fn post(path: &str) -> Self {
        Self { method: Some("POST"), ..Self::path(path) }
    }

    pub fn put(path: &str) -> Self {
        Self { method: Some("PUT"), ..Self::path(path) }
    }

    pub fn delete(path: &str) -> Self {
        Self { method: Some("DELETE"), ..Self::path(path) }
    }

    /// An action such as `add_target` or `add_route`, on any resource.
    pub fn action(name: &str) -> Self {
        Self::post(&format!("/*/*/actions/{name}"))
    }

    pub fn token(self, token: &str) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    pub fn user_agent_contains(self, text: &str) -> Self {
        Self { user_agent: Some(text.into()), ..self }
    }

    pub fn query(mut self, name: &str, value: &str) -> Self {
        self.query.push((name.into(), value.into()));
        self
    }

    /// Searches the body as compact JSON.
    pub fn body_contains(self, text: &str) -> Self {
        Self { body: Some(text.into()), ..self }
    }

    /// Every page of a listing but the first.
    pub fn later_pages(self) -> Self {
        Self { later_pages_only: true, ..self }
    }

    pub fn on(self, endpoint: &Endpoint) -> Self {
        Self { listener: Some(endpoint.address()), ..self }
    }

    pub fn matches(&self, call: &Call) -> bool {
        self.method.is_none_or(|method| method == call.method)
            && (!self.writes_only || call.is_write())
            && self.path.as_ref().is_none_or(|pattern| path_matches(pattern, &call.path))
            && self.token.as_ref().is_none_or(|token| *token == call.token)
            && self.user_agent.as_ref().is_none_or(|text| call.user_agent.contains(text))
            && self.query.iter().all(|pair| call.query.contains(pair))
            && self.body.as_ref().is_none_or(|text| call.body.to_string().contains(text))
            && (!self.later_pages_only || call.parameter("page").is_some_and(|page| page != "1"))
            && self.listener.is_none_or(|listener| listener == call.listener)
    }
}

pub(crate) fn path_matches(pattern: &str, path: &str) -> bool {
    let mut segments = path.split('/');
    for wanted in pattern.split('/') {
        if wanted == "**" {
            return true;
        }
        if !segments.next().is_some_and(|segment| wanted == "*" || wanted == segment) {
            return false;
        }
    }
    segments.next().is_none()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scope {
    All,
    Listener(SocketAddr),
    Owner(Api, usize),
}

impl Scope {
    pub fn covers(self, call: &Call) -> bool {
        match self {
            Self::All => true,
            Self::Listener(address) => call.listener == address,
            Self::Owner(api, index) => call.api == api && call.owner == Some(index),
        }
    }
}

/// The calls of one project, Robot account or listener, or of the whole simulator.
#[derive(Clone)]
pub struct Traffic {
    pub(crate) world: Shared,
    pub(crate) scope: Scope,
}

impl Traffic {
    /// Every call since the last [`clear_calls`](Self::clear_calls), in order of arrival.
    pub fn calls(&self) -> Vec<Call> {
        self.calls_matching(Match::any())
    }

    pub fn writes(&self) -> Vec<Call> {
        self.calls_matching(Match::writes())
    }

    pub fn calls_matching(&self, which: Match) -> Vec<Call> {
        self.world.lock().log.iter().filter(|call| self.scope.covers(call) && which.matches(call)).cloned().collect()
    }

    pub fn count(&self, which: Match) -> usize {
        self.world.lock().log.iter().filter(|call| self.scope.covers(call) && which.matches(call)).count()
    }

    pub fn clear_calls(&self) {
        self.world.lock().log.retain(|call| !self.scope.covers(call));
    }
}
