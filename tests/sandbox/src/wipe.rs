//! Brings a used API server back to the state of a new one.

use futures::StreamExt;
use futures::future::join_all;
use serde_json::{Value, json};

use crate::object::items;
use crate::{Api, Object, eventually, path};

/// Resources that the API server keeps itself, or that are dealt with apart.
const SKIPPED: &[&str] = &["apiservices", "ipaddresses", "namespaces", "servicecidrs"];
/// Objects that the API server makes, besides those with the bootstrapping label.
const BUILT_IN: &[&str] = &[
    "/api/v1/namespaces/default/services/kubernetes",
    "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication",
    "/api/v1/namespaces/kube-system/configmaps/kube-apiserver-legacy-service-account-token-tracking",
    "/apis/scheduling.k8s.io/v1/priorityclasses/system-cluster-critical",
    "/apis/scheduling.k8s.io/v1/priorityclasses/system-node-critical",
];
const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1";

/// Whether a test left an admission policy or webhook. The server enforces one for a while after its deletion and gives
/// no sign when that ends, so such a server is replaced instead of wiped.
pub(crate) async fn has_admission_rules(api: &Api) -> bool {
    for resource in resources(api, ADMISSION).await {
        if !api.list(&format!("{ADMISSION}/{resource}")).await.is_empty() {
            return true;
        }
    }
    false
}

/// Deletes every object that tests made, except namespaces and the objects at the paths `kept`.
pub(crate) async fn wipe(api: &Api, kept: &[&str]) {
    let served = api.get("/apis").await;
    let versions = items(&served["groups"]).iter().map(|group| group.text("/preferredVersion/groupVersion"));
    // Core events are the same objects as these.
    let groups = versions.filter(|version| *version != "events.k8s.io/v1").chain(["v1"]).map(path::group);
    let groups: Vec<String> = groups.filter(|group| group != DEFINITIONS && group != ADMISSION).collect();
    join_all(groups.iter().map(|group| empty_group(api, group, kept))).await;
    // Last, as a definition waits for the finalizers of its objects.
    empty_group(api, DEFINITIONS, kept).await;
    reset_namespaces(api).await;
}

async fn resources(api: &Api, group: &str) -> Vec<String> {
    let served = api.try_get(group).await.unwrap_or_default();
    let deletable = served.items("/resources").iter().filter(|found| found.items("/verbs").contains(&json!("delete")));
    let names = deletable.map(|resource| resource.text("/name"));
    names.filter(|name| !name.contains('/') && !SKIPPED.contains(name)).map(str::to_owned).collect()
}

async fn empty_group(api: &Api, group: &str, kept: &[&str]) {
    for resource in resources(api, group).await {
        eventually(&format!("all {resource} of the last test to go"), || async {
            let listed = api.try_get(&format!("{group}/{resource}?labelSelector=!kubernetes.io/bootstrapping")).await;
            let listed = listed.unwrap_or_default();
            let mut left: Vec<String> = listed.items("/items").iter().map(|item| at(group, &resource, item)).collect();
            left.retain(|path| !kept.contains(&path.as_str()) && !BUILT_IN.contains(&path.as_str()));
            futures::stream::iter(left.clone()).for_each_concurrent(16, |path| remove(api, path)).await;
            if left.is_empty() { Ok(()) } else { Err(left.join(", ")) }
        })
        .await;
    }
}

fn at(group: &str, resource: &str, object: &Value) -> String {
    match object.text("/metadata/namespace") {
        "" => format!("{group}/{resource}/{}", object.name()),
        namespace => format!("{group}/namespaces/{namespace}/{resource}/{}", object.name()),
    }
}

/// Failures are left for the next listing to show.
async fn remove(api: &Api, path: String) {
    let deleted = api.try_delete(&format!("{path}?gracePeriodSeconds=0")).await;
    if deleted.is_ok_and(|object| !object.finalizers().is_empty()) {
        api.try_patch(&path, &json!({"metadata": {"finalizers": null}})).await.ok();
    }
}

/// Drops labels such as a Pod Security level, and finishes deletions as a controller manager would.
async fn reset_namespaces(api: &Api) {
    for mut namespace in api.list("/api/v1/namespaces").await {
        let path = path::namespace(namespace.name());
        // The API server puts its own label back.
        let bare = json!({"metadata": {"labels": null, "annotations": null, "finalizers": null}});
        if namespace.is_deleting() {
            namespace["spec"]["finalizers"] = json!([]);
            api.replace(&format!("{path}/finalize"), &namespace).await;
            api.try_patch(&path, &bare).await.ok();
        } else if namespace["metadata"]["labels"].as_object().is_some_and(|labels| labels.len() > 1)
            || namespace["metadata"]["annotations"].is_object()
        {
            api.patch(&path, &bare).await;
        }
    }
}
