use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Method;
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::{Api, Object, eventually};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    /// Also for what existed when the recording began.
    Added,
    Modified,
    Deleted,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub kind: ChangeKind,
    pub object: Value,
}

#[derive(Default)]
struct Log {
    changes: Vec<Change>,
    /// Why changes may have been missed.
    gap: Option<Value>,
}

/// Every version that some objects go through, in order.
pub struct Recording {
    log: Arc<Mutex<Log>>,
    task: JoinHandle<()>,
}

impl Api {
    /// Records a collection from now on, starting with what it holds.
    pub async fn record(&self, collection: &str) -> Recording {
        Recording::start(self, format!("{collection}{}", if collection.contains('?') { '&' } else { '?' })).await
    }

    /// Records one object, which need not exist yet.
    pub async fn record_object(&self, path: &str) -> Recording {
        let (collection, name) = path.rsplit_once('/').expect("an object's path has a slash");
        self.record(&format!("{collection}?fieldSelector=metadata.name={name}")).await
    }
}

impl Recording {
    async fn start(api: &Api, query: String) -> Self {
        let list = api.get(&query).await;
        let existing = list.items("/items").iter().cloned().map(|object| Change { kind: ChangeKind::Added, object });
        let log = Arc::new(Mutex::new(Log { changes: existing.collect(), gap: None }));
        let version = list.text("/metadata/resourceVersion").to_owned();
        Self { task: tokio::spawn(follow(api.clone(), query, version, log.clone())), log }
    }

    /// What has arrived so far. Call [`Self::until`] first, as the watch may trail a direct read.
    pub fn changes(&self) -> Vec<Change> {
        let log = self.log.lock();
        assert!(log.gap.is_none(), "the recording has a gap: {:?}", log.gap);
        log.changes.clone()
    }

    /// The object of each change.
    pub fn versions(&self) -> Vec<Value> {
        self.changes().into_iter().map(|change| change.object).collect()
    }

    /// [`Self::versions`], for a caller that can do without those lost in a restart of the API server.
    pub fn versions_despite_gaps(&self) -> Vec<Value> {
        self.log.lock().changes.iter().map(|change| change.object.clone()).collect()
    }

    /// Waits for a version that satisfies `holds`, and returns all versions up to and including the first such.
    pub async fn until(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Vec<Value> {
        eventually(what, || async {
            let versions = self.versions();
            match versions.iter().position(&holds) {
                Some(found) => Ok(versions[..=found].to_vec()),
                None => Err(versions.last().cloned().unwrap_or_default()),
            }
        })
        .await
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Resumes after a broken connection, from the present state if the server can no longer give every change.
async fn follow(api: Api, query: String, mut version: String, log: Arc<Mutex<Log>>) {
    loop {
        let request = api.request(Method::GET, &format!("{query}watch=true&resourceVersion={version}"));
        if let Ok(mut response) = request.send().await.and_then(reqwest::Response::error_for_status) {
            let mut pending = Vec::new();
            while let Ok(Some(chunk)) = response.chunk().await {
                pending.extend_from_slice(&chunk);
                while let Some(end) = pending.iter().position(|byte| *byte == b'\n') {
                    let mut event: Value = serde_json::from_slice(&pending[..end]).unwrap_or_default();
                    pending.drain(..=end);
                    let kind = match event.text("/type") {
                        "ADDED" => ChangeKind::Added,
                        "MODIFIED" => ChangeKind::Modified,
                        "DELETED" => ChangeKind::Deleted,
                        _ => {
                            log.lock().gap = Some(event);
                            version.clear();
                            continue;
                        }
                    };
                    event.text("/object/metadata/resourceVersion").clone_into(&mut version);
                    log.lock().changes.push(Change { kind, object: event["object"].take() });
                }
            }
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
