//! Tokens, the budget and listings.

use reqwest::Method;
use serde_json::json;

use crate::{Answer, Fixture};

#[tokio::test]
async fn a_token_opens_one_project_until_it_is_revoked() {
    let api = Fixture::new().await;
    let path = format!("/servers/{}", api.project.add_server("w1").id);
    let get_as = |token: &str| Answer::to(api.request_as(token, Method::GET, &path));
    get_as(&api.simulator.project().token()).await.refused(404, "not_found");
    get_as("unknown").await.refused(401, "unauthorized");

    let reader = api.project.add_read_only_token();
    assert_eq!(get_as(&reader).await.ok()["server"]["name"], "w1");
    Answer::to(api.request_as(&reader, Method::POST, "/load_balancers")).await.refused(401, "token_readonly");
    api.project.revoke_token(&reader);
    get_as(&reader).await.refused(401, "unauthorized");
    api.get(&path).await.ok();
}

#[tokio::test]
async fn a_projects_tokens_share_one_bucket() {
    let api = Fixture::new().await;
    assert_eq!(api.get("/locations").await.headers["ratelimit-limit"], "3600");
    api.project.set_hourly_limit(2);
    let first = api.get("/locations").await;
    assert_eq!(first.headers["ratelimit-remaining"], "1");
    let reset: i64 = first.headers["ratelimit-reset"].to_str().unwrap().parse().unwrap();
    assert!((1700..=1800).contains(&(reset - jiff::Timestamp::now().as_second())), "the time when it is full again");

    Answer::to(api.request_as(&api.project.add_token(), Method::GET, "/locations")).await.ok();
    api.get("/locations").await.refused(429, "rate_limit_exceeded");
    Answer::to(api.request_as(&api.simulator.project().token(), Method::GET, "/locations")).await.ok();

    api.project.set_hourly_limit(360_000);
    api.project.set_remaining(0);
    crate::until(|| api.project.remaining() > 0).await;
}

#[tokio::test]
async fn listings_are_paged_and_sorted() {
    let api = Fixture::new().await;
    for index in 0..60 {
        api.project.add_server(&format!("w{index:02}"));
    }
    assert_eq!(api.server_names("").await.len(), 25);
    assert_eq!(api.server_names("per_page=100").await.len(), 50);
    assert_eq!(api.server_names("sort=name:desc&per_page=2&page=2").await, ["w57", "w56"]);
    assert_eq!(api.get("/servers").await.ok()["meta"]["pagination"]["next_page"], 2);
    assert_eq!(
        api.get("/servers?per_page=50&page=2").await.ok()["meta"]["pagination"],
        json!({"page": 2, "per_page": 50, "previous_page": 1, "next_page": null, "last_page": 2, "total_entries": 60})
    );
    api.get("/servers?page=0").await.invalid("page");
    api.get("/servers?sort=size").await.invalid("sort");
}

#[tokio::test]
async fn listings_are_filtered() {
    let api = Fixture::new().await;
    for name in ["a", "b"] {
        api.project.add_server_with(name, |server| drop(server.labels.insert("example.com/k".into(), name.into())));
    }
    api.project.power_off(api.project.add_server("c").id);
    assert_eq!(api.server_names("name=b").await, ["b"]);
    assert_eq!(api.server_names("name=B").await, [""; 0]);
    assert_eq!(api.server_names("status=off").await, ["c"]);
    for (selector, names) in [
        ("K=a", "a"),
        ("K==b", "b"),
        ("K!=a", "bc"),
        ("K", "ab"),
        ("!K", "c"),
        ("K in (a,b)", "ab"),
        ("K notin (a, b)", "c"),
        ("K in (a,b),K!=a", "b"),
    ] {
        let query = format!("label_selector={}", selector.replace('K', "example.com/k"));
        assert_eq!(api.server_names(&query).await.concat(), names, "{selector}");
    }
    for selector in ["k=a b", "k in a", "=a", "k,", "k within (a)"] {
        api.get(&format!("/servers?label_selector={selector}")).await.invalid("label_selector");
    }
}

#[tokio::test]
async fn what_the_api_removed_is_gone() {
    let api = Fixture::new().await;
    let server = api.project.add_server_in("w1", api.network(), "10.0.1.5");
    api.project.edit_server(server.id, |server| server.ipv4 = None);
    api.project.add_balancer("web");
    for kind in ["servers", "load_balancers", "load_balancer_types", "server_types", "locations", "networks"] {
        let listed = api.get(&format!("/{kind}")).await.ok();
        let text = listed.to_string();
        assert!(!text.contains("\"deprecated\"") && !text.contains("\"datacenter\""), "{text}");
        let one = api.get(&format!("/{kind}/{}", listed[kind][0]["id"])).await.ok();
        assert_eq!(one[kind.trim_end_matches('s')], listed[kind][0]);
    }
    api.get("/datacenters").await.refused(410, "deprecated_api_endpoint");
    api.get("/actions").await.refused(410, "deprecated_api_endpoint");
}
