//! What ARM's errors mean.

use cloudseed_cloud::Response;
use cloudseed_core::provider::{CloudError, ErrorClass};
use serde_json::Value;

use super::{Id, Json};

const ABSENT: [&str; 4] = ["ResourceNotFound", "NotFound", "ParentResourceNotFound", "ResourceGroupNotFound"];
const BUSY: [&str; 5] = [
    "RetryableErrorDueToAnotherOperation",
    "AnotherOperationInProgress",
    "CanceledAndSupersededDueToAnotherOperation",
    "OperationPreempted",
    "PreconditionFailed",
];

/// The error and its details, since the telling code may be in either.
fn causes(body: &Value) -> impl Iterator<Item = &Value> {
    std::iter::once(body.at("/error")).chain(body.items("/error/details").iter().take(3))
}

fn has_code(body: &Value, codes: &[&str]) -> bool {
    causes(body).any(|cause| codes.iter().any(|code| code.eq_ignore_ascii_case(cause.text("/code"))))
}

fn describe(body: &Value) -> Option<String> {
    let causes = causes(body).filter(|cause| !cause.text("/code").is_empty());
    let lines: Vec<_> = causes.map(|cause| format!("{}: {}", cause.text("/code"), cause.text("/message"))).collect();
    (!lines.is_empty()).then(|| lines.join(" "))
}

/// A 404 from a proxy, or for an unknown subscription, says nothing about the resource.
pub fn is_absent(response: &Response) -> bool {
    response.status == 404 && response.json().is_ok_and(|body| has_code(&body, &ABSENT))
}

pub fn of_response(response: &Response) -> CloudError {
    let body: Value = response.json().unwrap_or_default();
    let mut error = response.error(describe(&body).as_deref()).with_code(body.text("/error/code"));
    if has_code(&body, &BUSY) {
        error.class = ErrorClass::Conflict;
    }
    error
}

/// The error of a long operation, which arrives inside a 200.
pub fn of_operation(id: &Id, body: &Value) -> CloudError {
    let (status, code) = (body.text("/status"), body.text("/error/code"));
    let class = if status.eq_ignore_ascii_case("Canceled") || has_code(body, &BUSY) {
        ErrorClass::Conflict
    } else if causes(body).map(|cause| cause.text("/code")).any(|c| c.contains("LimitReached") || c.contains("Quota")) {
        ErrorClass::Refused
    } else {
        ErrorClass::Unavailable
    };
    let cause = describe(body).unwrap_or_else(|| "no cause was given".to_owned());
    CloudError::new(class, format!("the operation on {} ended as {status}: {cause}", id.name())).with_code(code)
}

/// Whether a write failed for something in its body, so that it may pass without that.
pub fn blames_content(error: &CloudError) -> bool {
    error.class == ErrorClass::Refused || error.code.eq_ignore_ascii_case("LinkedAuthorizationFailed")
}

/// Whether it concerns the one thing asked for and will last, so that work on other things should go on.
pub fn is_local(error: &CloudError) -> bool {
    matches!(error.class, ErrorClass::Forbidden | ErrorClass::Refused)
}
