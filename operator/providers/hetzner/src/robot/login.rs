//! Sending a Robot request without risking the lock-out.

use std::{sync::atomic::Ordering, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use cloudseed_cloud::{Budget, Method, Request, Response, StatusCode};
use cloudseed_core::provider::{Call, CloudError, ErrorClass};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    Robot,
    ledger::{Admission, Verdict},
};

const PAUSE_WHEN_LIMITED: Duration = Duration::from_secs(300);

pub fn basic_credentials(user: &str, password: &str) -> SecretString {
    BASE64_STANDARD.encode(format!("{user}:{password}")).into()
}

/// Not `Unauthorized`, which would speak of the token and stop the whole cluster.
fn refused() -> CloudError {
    let message = "Robot refused the login, which is not tried again; store the right web service user and password \
                   in the Secret of provider.hetzner.robot";
    CloudError::new(ErrorClass::Forbidden, message)
}

impl Robot {
    /// None if Robot says that there is no such server. It must run to its end, or a reservation is left to expire.
    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        call: &Call,
        budget: &Budget,
        path: &[&str],
    ) -> Result<Option<T>, CloudError> {
        let credentials = &self.account.credentials;
        let mut request = Request::new(Method::GET, self.service.endpoint.url(path)?)
            .header("authorization", format!("Basic {}", credentials.expose_secret()));
        request.secrets.push(credentials.clone());
        request.retried = false;

        // One at a time, so that a password that was changed at Hetzner fails once.
        let mut proven = self.account.proven.lock().await;
        let _alone = if *proven { None } else { Some(self.service.unproven_turn.lock().await) };
        let began = Timestamp::now();
        let reserved = self.admit(*proven, began).await?;
        let result = self.service.http.send(call, budget, &request).await;
        let code = result.as_ref().ok().and_then(error_code);
        let verdict = match &result {
            Ok(response) if response.status == StatusCode::UNAUTHORIZED => Some(Verdict::Refused),
            Ok(response) if response.status.is_success() => Some(Verdict::Accepted),
            Ok(response) if response.status.is_client_error() && code.is_some() => Some(Verdict::Accepted),
            Ok(_) => Some(Verdict::NotJudged),
            Err(error) if matches!(error.class, ErrorClass::Throttled | ErrorClass::Fenced) => Some(Verdict::NotJudged),
            // Robot may have counted it, so its reservation stays.
            Err(_) => None,
        };
        *proven |= verdict == Some(Verdict::Accepted);
        self.account.refused.fetch_or(verdict == Some(Verdict::Refused), Ordering::Relaxed);
        if let Some(verdict) = verdict.filter(|verdict| reserved || *verdict == Verdict::Refused) {
            let now = Timestamp::now();
            let stored = self.service.logins.update(&mut |ledger| ledger.record(&self.id, began, verdict, now)).await;
            if let Err(error) = stored {
                tracing::warn!(cluster = &*call.cluster, error, "the outcome of a Robot login was not recorded");
            }
        }
        read(&result?, code.as_deref(), budget)
    }

    /// Whether an attempt was reserved. Proven logins ask too, since another replica may have seen them fail.
    async fn admit(&self, proven: bool, now: Timestamp) -> Result<bool, CloudError> {
        if self.is_refused() {
            return Err(refused());
        }
        let mut admission = Admission::Proven;
        match self.service.logins.update(&mut |ledger| admission = ledger.admit(&self.id, proven, now)).await {
            Ok(()) => {}
            Err(_) if proven && admission == Admission::Proven => {}
            Err(error) => {
                let message = format!("the Robot login is not tried, since failures cannot be counted: {error}");
                return Err(CloudError::new(ErrorClass::Unavailable, message));
            }
        }
        match admission {
            Admission::Proven => Ok(false),
            Admission::Reserved => Ok(true),
            Admission::Refused => {
                self.account.refused.store(true, Ordering::Relaxed);
                Err(refused())
            }
            Admission::NotBefore(time) => {
                let message = format!(
                    "this Robot login is not known to work, and waits until {time:.0} at the latest: other attempts are under way or \
                     have failed, and three failures would lock every cluster out of Robot"
                );
                Err(CloudError::new(ErrorClass::Throttled, message))
            }
        }
    }
}

fn error_code(response: &Response) -> Option<String> {
    #[derive(Deserialize)]
    struct Body {
        error: Code,
    }
    #[derive(Deserialize)]
    struct Code {
        code: String,
    }
    (!response.status.is_success()).then(|| response.json::<Body>().ok())?.map(|body| body.error.code)
}

fn read<T: DeserializeOwned>(
    response: &Response,
    code: Option<&str>,
    budget: &Budget,
) -> Result<Option<T>, CloudError> {
    let error = |detail| response.error(detail).with_code(code.unwrap_or_default()).during("Robot");
    match (response.status, code) {
        (status, _) if status.is_success() => response.json().map(Some),
        (StatusCode::UNAUTHORIZED, _) => Err(refused()),
        (StatusCode::NOT_FOUND, Some("SERVER_NOT_FOUND")) => Ok(None),
        (StatusCode::FORBIDDEN, Some("RATE_LIMIT_EXCEEDED") | None) => {
            budget.pause(PAUSE_WHEN_LIMITED);
            let error = error(Some("the hourly limit is spent, or this address is locked out"));
            Err(CloudError { class: ErrorClass::Throttled, retry_after: Some(PAUSE_WHEN_LIMITED), ..error })
        }
        _ => Err(error(code)),
    }
}
