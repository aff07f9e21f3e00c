use std::{fmt::Debug, pin::pin};

use cloudseed_cluster::{ApiError, Fault};
use futures::StreamExt;
use kube::{Api, Resource};
use kube_runtime::watcher::{self, Error, Event};
use serde::de::DeserializeOwned;

use crate::{backoff::Backoff, health::Health};

const BACKOFF: Backoff = Backoff::seconds(1, 10);
/// A half-open connection is silent, and only noticed when the watch should have ended.
const WATCH_SECONDS: u32 = 60;

/// Watches one kind in the seed for ever. While that fails, the replica is not ready and says why under `part`.
pub async fn watch<K>(
    api: Api<K>,
    labels: &str,
    part: &'static str,
    health: &Health,
    mut on_event: impl FnMut(Event<K>),
) where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    health.starting(part);
    // kube's own backoff resets at each attempt to list, and it would resume a refused watch for ever.
    let mut failures = 0;
    loop {
        let mut listed = None;
        let error = watch_until_broken(api.clone(), labels, |event| {
            if matches!(event, Event::InitDone) {
                health.working(part);
                listed = Some(std::time::Instant::now());
            }
            on_event(event);
        })
        .await;
        health.failing(part, explain(error));
        failures = if listed.is_some_and(|at| at.elapsed() > BACKOFF.cap) { 0 } else { failures + 1 };
        tokio::time::sleep(BACKOFF.delay(failures)).await;
    }
}

/// Lists and then watches, and lists again when the watch has expired. Returns the first other failure.
pub async fn watch_until_broken<K>(api: Api<K>, labels: &str, mut on_event: impl FnMut(Event<K>)) -> ApiError
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let config = watcher::Config::default().labels(labels).timeout(WATCH_SECONDS);
    let mut events = pin!(watcher::watcher(api, config));
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => on_event(event),
            Err(Error::WatchError(status)) if status.code == 410 => {}
            Err(Error::InitialListFailed(cause) | Error::WatchStartFailed(cause) | Error::WatchFailed(cause)) => {
                return super::described(&cause);
            }
            Err(error) => return ApiError::new(Fault::Unreachable, error.to_string()),
        }
    }
    ApiError::new(Fault::Unreachable, "the watch has ended")
}

fn explain(cause: ApiError) -> String {
    match cause.fault {
        Fault::NotFound => {
            "its CRD is not installed; run `cloudseed crds | kubectl apply --server-side -f -`".to_owned()
        }
        Fault::Forbidden => format!("the operator lacks a right; {cause}"),
        _ => cause.message,
    }
}
