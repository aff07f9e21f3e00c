//! The OpenAPI check finds what departs from the document. These tests need `HETZNER_OPENAPI`.

use crate::Fixture;

#[tokio::test]
async fn a_request_or_reply_outside_the_document_is_a_violation() {
    let api = Fixture::new().await;
    api.get("/servers?colour=red").await.ok();
    api.create(serde_json::json!({"labels": null})).await.ok();
    let server = api.project.add_server_with("w1", |server| server.status = "asleep".into());
    api.get(&format!("/servers/{}", server.id)).await.ok();

    let violations = api.simulator.take_violations();
    assert_eq!(violations.len(), 3, "is HETZNER_OPENAPI set? {violations:?}");
    for (violation, place) in violations.iter().zip(["parameter colour", "request/labels", "reply/server/status"]) {
        assert!(violation.contains(place), "{violation}");
    }
}

#[tokio::test]
#[should_panic(expected = "departs from the OpenAPI document")]
async fn a_violation_fails_the_test() {
    Fixture::new().await.get("/servers?colour=red").await.ok();
}
