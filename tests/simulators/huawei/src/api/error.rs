//! Errors, in the codes and body of each service.

use std::fmt::Display;

use serde_json::{Value, json};

const INVALID: &str = "ELB.8902";

/// A refusal by the gateway or a service.
#[derive(Clone, Debug, PartialEq)]
pub struct ApiError {
    pub status: u16,
    pub code: String,
    pub message: String,
}

impl ApiError {
    pub(crate) fn new(status: u16, code: &str, message: impl Display) -> Self {
        Self { status, code: code.into(), message: message.to_string() }
    }

    pub(crate) fn unauthenticated(cause: impl Display) -> Self {
        Self::new(401, "APIGW.0301", format!("Incorrect IAM authentication information: {cause}"))
    }

    pub(crate) fn throttled() -> Self {
        Self::new(429, "APIGW.0308", "The throttling threshold has been reached")
    }

    pub(super) fn unknown_route() -> Self {
        Self::new(404, "APIGW.0101", "The API does not exist or has not been published in the environment")
    }

    /// Bad input, in ELB's code. The other services put in their own on the way out.
    pub(super) fn invalid(message: impl Display) -> Self {
        Self::new(400, INVALID, message)
    }

    pub(super) fn not_found(kind: &str, id: &str) -> Self {
        Self::new(404, "ELB.8904", format!("{kind} {id} could not be found"))
    }

    pub(super) fn conflict(message: impl Display) -> Self {
        Self::new(409, "ELB.8907", message)
    }

    pub(super) fn over_quota(kind: &str) -> Self {
        Self::new(409, "ELB.8905", format!("Quota exceeded for resources: {kind}"))
    }

    pub(super) fn of_ecs(self) -> Self {
        self.with_invalid_code("Ecs.0005")
    }

    pub(super) fn of_vpc(self) -> Self {
        self.with_invalid_code("VPC.0501")
    }

    fn with_invalid_code(self, code: &str) -> Self {
        if self.code == INVALID { Self { code: code.into(), ..self } } else { self }
    }

    pub(crate) fn body(&self) -> Value {
        let Self { code, message, .. } = self;
        match code.split('.').next() {
            Some("Ecs") => json!({"error": {"code": code, "message": message}}),
            Some("VPC") => json!({"code": code, "message": message}),
            _ => json!({"error_code": code, "error_msg": message}),
        }
    }
}

pub(super) fn ensure(condition: bool, message: impl Display) -> super::Result<()> {
    if condition { Ok(()) } else { Err(ApiError::invalid(message)) }
}
