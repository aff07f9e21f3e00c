use std::collections::BTreeSet;
use std::time::Duration;

use azure_simulator::{Kind, Overlap, VmSpec};
use reqwest::Method;
use serde_json::json;

use crate::{Answer, Azure, public_ip, standard, with};

#[tokio::test]
async fn versions_are_required_and_absence_has_its_codes() {
    let azure = Azure::start().await;
    let env = &azure.env;
    let url = format!("{}{}", azure.simulator.endpoint(), azure.collection(Kind::Vm));
    assert_eq!(azure.follow(&url).await.refusal(), (400, "MissingApiVersionParameter"));
    assert_eq!(
        azure.follow(&format!("{url}?api-version=2025-05-01")).await.refusal(),
        (400, "NoRegisteredProviderFound")
    );
    for (path, code) in [
        (env.subnet_id("other"), "NotFound"),
        (env.id(Kind::ScaleSet, "none/virtualMachines"), "ParentResourceNotFound"),
        (azure.collection(Kind::Vm).replace("Cluster-RG", "gone"), "ResourceGroupNotFound"),
    ] {
        assert_eq!(azure.get(&path).await.refusal(), (404, code));
    }
    assert_eq!(azure.delete(&env.id(Kind::PublicIp, "none")).await.status, 204);
    let provider = azure.get(&format!("/subscriptions/{}/providers/Microsoft.Compute", env.subscription_id)).await;
    assert_eq!(
        provider.body["resourceTypes"][1]["zoneMappings"][0],
        json!({"location": "West Europe", "zones": ["1", "2", "3"]})
    );
}

#[tokio::test]
async fn etags_guard_writes_and_follow_attachments() {
    let azure = Azure::start().await;
    let id = azure.env.id(Kind::PublicIp, "ip");
    let guarded =
        |header, etag: &str| Answer::of(azure.request(Method::PUT, &id).header(header, etag).json(&public_ip()));
    let created = guarded("if-none-match", "*").await;
    assert!(created.status == 201 && created.body["properties"]["ipAddress"].is_null());
    assert_eq!(guarded("if-none-match", "*").await.status, 412);
    let before = azure.get(&id).await;
    let frontends =
        json!({"frontendIPConfigurations": [{"name": "f", "properties": {"publicIPAddress": before.body}}]});
    assert_eq!(azure.put(&azure.env.id(Kind::LoadBalancer, "lb"), &standard(frontends)).await.status, 201);
    let stale = guarded("if-match", before.header("etag")).await;
    assert_eq!(stale.body["error"]["details"][0]["code"], "PreconditionFailedEtagMismatch");
    assert_eq!(guarded("if-match", azure.get(&id).await.header("etag")).await.status, 200);
    assert_eq!(
        azure.get(&id).await.body["properties"]["ipAddress"],
        before.body["properties"]["ipAddress"].as_str().unwrap()
    );
}

#[tokio::test]
async fn a_network_put_replaces_and_keeps_unknown_fields() {
    let azure = Azure::start().await;
    let (id, body) = azure.balancer("lb");
    azure.put(&id, &with(&body, "future", json!(7))).await;
    let stored = || azure.env.get(&id).unwrap()["properties"].clone();
    let before = stored();
    assert_eq!(azure.put(&id.to_uppercase(), &azure.get(&id).await.body).await.status, 200);
    assert_eq!(stored()["future"], 7);
    assert_eq!(stored()["loadBalancingRules"][0]["properties"], before["loadBalancingRules"][0]["properties"]);
    azure.simulator.configure(|settings| settings.omitted_lists_survive = true);
    azure.put(&id, &standard(json!({}))).await;
    assert!(stored()["future"].is_null() && stored()["probes"][0].is_object());
    azure.simulator.configure(|settings| settings.omitted_lists_survive = false);
    azure.put(&id, &standard(json!({}))).await;
    assert_eq!(stored()["probes"], json!([]));
}

#[tokio::test]
async fn overlapping_writes_supersede_or_are_busy() {
    let azure = Azure::start().await;
    azure.simulator.configure(|settings| settings.operation_duration = Duration::from_secs(3600));
    let (id, body) = azure.balancer("lb");
    let first = azure.put(&id, &body).await;
    assert_eq!(azure.poll(&first).await.body["status"], "InProgress");
    assert_eq!(azure.env.most_writes_in_flight(&id), 1);
    azure.put(&azure.env.pool_id("lb", "pool"), &json!({})).await;
    let ended = azure.poll(&first).await.body;
    assert_eq!(ended["status"], "Canceled");
    assert_eq!(ended["error"]["details"][0]["code"], "CanceledAndSupersededDueToAnotherOperation");
    assert_eq!(azure.env.most_writes_in_flight(&azure.env.group_id()), 2);
    azure.simulator.configure(|settings| settings.overlap = Overlap::Busy);
    assert_eq!(azure.put(&id, &body).await.refusal(), (429, "RetryableErrorDueToAnotherOperation"));
}

#[tokio::test]
async fn ragged_pages_hold_every_item_once_in_varying_case() {
    let azure = Azure::start().await;
    azure.simulator.configure(|settings| (settings.page_size, settings.ragged_pages) = (9, true));
    (0..20).for_each(|n| drop(azure.env.add_vm(VmSpec::standard(&format!("vm{n}")))));
    let (mut page, mut sizes, mut ids) = (azure.get(&azure.collection(Kind::Vm)).await, vec![], vec![]);
    loop {
        let items = page.body["value"].as_array().unwrap();
        sizes.push(items.len());
        ids.extend(items.iter().map(|item| item["id"].as_str().unwrap().to_owned()));
        let Some(next) = page.body["nextLink"].as_str() else { break };
        page = azure.follow(next).await;
    }
    assert_eq!(sizes, [0, 1, 9, 0, 1, 9]);
    assert_eq!(ids.iter().map(|id| id.to_lowercase()).collect::<BTreeSet<_>>().len(), 20);
    assert_eq!(ids.iter().map(|id| id.split('/').nth(4)).collect::<BTreeSet<_>>().len(), 3);
}
