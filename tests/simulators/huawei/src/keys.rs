//! Access keys, and the lock that repeated failures put on them.

use axum::http::request::Parts;
use jiff::{SignedDuration, Timestamp};

use crate::{
    api::ApiError,
    signature::{Authorization, header},
};

const TOLERATED_FAILURES: usize = 5;
const LOCK_TIME: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug, PartialEq)]
pub struct Key {
    pub access_key: String,
    pub secret_key: String,
}

#[derive(Default)]
pub(crate) struct KeyState {
    pub secret_key: String,
    pub projects: Vec<String>,
    pub revoked: bool,
    pub failures: usize,
    pub failures_in_a_row: usize,
    pub locked_until: Option<Timestamp>,
}

impl KeyState {
    pub fn is_locked(&self, now: Timestamp) -> bool {
        self.locked_until.is_some_and(|until| now < until)
    }

    pub fn authenticate(
        &mut self,
        authorization: &Authorization,
        request: &Parts,
        body: &[u8],
        now: Timestamp,
    ) -> Result<(), ApiError> {
        if self.is_locked(now) {
            self.failures += 1;
            return Err(ApiError::unauthenticated("AK access failed to reach the limit, forbidden"));
        }
        let outcome = self.check(authorization, request, body, now);
        if outcome.is_ok() {
            self.failures_in_a_row = 0;
        } else {
            self.failures += 1;
            self.failures_in_a_row += 1;
            if self.failures_in_a_row > TOLERATED_FAILURES {
                self.failures_in_a_row = 0;
                self.locked_until = Some(now + LOCK_TIME);
            }
        }
        outcome.map_err(ApiError::unauthenticated)
    }

    fn check(&self, authorization: &Authorization, request: &Parts, body: &[u8], now: Timestamp) -> Result<(), String> {
        if self.revoked {
            return Err("ak not exist".into());
        }
        authorization.verify(request, body, &self.secret_key, now)?;
        match header(request, "x-project-id") {
            Some(id) if !self.projects.iter().any(|own| own == id) => Err("get token error, status:400".into()),
            _ => Ok(()),
        }
    }
}
