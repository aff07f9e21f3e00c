//! When objects reach a state. Polling would blur short times and load the API server, so this watches.

use std::collections::HashSet;
use std::time::Instant;

use reqwest::Method;
use sandbox::{Api, Object};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::measure::PATIENCE;

pub struct Arrivals {
    collection: String,
    times: mpsc::UnboundedReceiver<Instant>,
    task: JoinHandle<()>,
}

impl Arrivals {
    /// From now on, notes the first change that makes each object of a collection satisfy `holds`.
    pub async fn watch(api: &Api, collection: &str, holds: impl Fn(&Value) -> bool + Send + 'static) -> Self {
        let list = api.get(&format!("{collection}?limit=1")).await;
        let (api, path, mut version) =
            (api.clone(), collection.to_owned(), list.text("/metadata/resourceVersion").to_owned());
        let mut response = start(&api, &path, &version).await;
        let (sender, times) = mpsc::unbounded_channel();
        let task = tokio::spawn(async move {
            let (mut pending, mut arrived) = (Vec::new(), HashSet::new());
            loop {
                // The API server ends a watch that falls behind, as one does when a crowd shares its cores.
                let Ok(Some(chunk)) = response.chunk().await else {
                    pending.clear();
                    response = start(&api, &path, &version).await;
                    continue;
                };
                let now = Instant::now();
                pending.extend_from_slice(&chunk);
                let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
                for event in serde_json::Deserializer::from_slice(&pending[..whole]).into_iter::<Value>() {
                    let object = &event.expect("read a watch event")["object"];
                    assert_ne!(object["kind"], "Status", "the watch of {path} has failed: {object}");
                    object.text("/metadata/resourceVersion").clone_into(&mut version);
                    if holds(object) && arrived.insert(object.uid().to_owned()) {
                        sender.send(now).ok();
                    }
                }
                pending.drain(..whole);
            }
        });
        Self { collection: collection.to_owned(), times, task }
    }

    /// Waits for this many more objects, and returns when the last one arrived.
    pub async fn next(&mut self, count: usize) -> Instant {
        let mut last = Instant::now();
        for seen in 0..count {
            let time = timeout(PATIENCE, self.times.recv()).await.ok().flatten();
            last = time.unwrap_or_else(|| panic!("only {seen} of {count} in {} got there", self.collection));
        }
        last
    }
}

async fn start(api: &Api, collection: &str, version: &str) -> reqwest::Response {
    let response = api.request(Method::GET, &format!("{collection}?watch=true&resourceVersion={version}")).send().await;
    response.and_then(reqwest::Response::error_for_status).expect("start a watch")
}

impl Drop for Arrivals {
    fn drop(&mut self) {
        self.task.abort();
    }
}
