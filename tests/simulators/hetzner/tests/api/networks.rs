//! Routes, and attaching balancers.

use hetzner_simulator::Route;
use serde_json::json;

use crate::{Answer, FOR_EVER, Fixture};

async fn route(api: &Fixture, network: u64, command: &str, destination: &str, gateway: &str) -> Answer {
    api.post(&format!("/networks/{network}/actions/{command}"), json!({"destination": destination, "gateway": gateway}))
        .await
}

#[tokio::test]
async fn routes_follow_the_rules() {
    let api = Fixture::new().await;
    let network = api.network();
    api.project.add_vswitch_subnet(network, "10.0.2.0/24");
    route(&api, network, "add_route", "10.244.0.0/24", "10.0.1.5").await.ok();
    for destination in
        ["10.244.0.0/24", "10.244.0.0/16", "10.0.1.128/25", "192.0.2.0/24", "172.31.0.0/16", "10.9.0.1/24"]
    {
        route(&api, network, "add_route", destination, "10.0.1.6").await.invalid("destination");
    }
    route(&api, network, "add_route", "fd00::/64", "10.0.1.6").await.invalid("body");
    for gateway in ["10.0.0.1", "10.0.2.5", "172.31.1.1"] {
        route(&api, network, "add_route", "10.244.1.0/24", gateway).await.invalid("gateway");
    }
    route(&api, network, "add_route", "0.0.0.0/0", "10.0.1.6").await.ok();
    route(&api, network, "delete_route", "10.244.0.0/24", "10.0.1.6").await.refused(404, "not_found");
    route(&api, network, "delete_route", "10.244.0.0/24", "10.0.1.5").await.ok();
    assert_eq!(api.project.routes(network), [Route::new("0.0.0.0/0", "10.0.1.6")]);

    for index in 1..100 {
        api.project.add_route(network, &format!("10.244.{index}.0/24"), "10.0.1.5");
    }
    route(&api, network, "add_route", "10.244.0.0/24", "10.0.1.5").await.refused(403, "resource_limit_exceeded");
}

#[tokio::test]
async fn a_network_takes_one_change_at_a_time() {
    let api = Fixture::new().await;
    let (id, network) = (api.project.add_balancer("web").id, api.network());
    api.simulator.set_action_time(FOR_EVER);
    route(&api, network, "add_route", "10.244.0.0/24", "10.0.1.5").await.ok();
    route(&api, network, "add_route", "10.244.1.0/24", "10.0.1.6").await.refused(409, "conflict");
    api.act(id, "attach_to_network", json!({"network": network})).await.refused(409, "conflict");
    api.project.finish_actions();
    api.act(id, "attach_to_network", json!({"network": network})).await.ok();
    route(&api, network, "add_route", "10.244.1.0/24", "10.0.1.6").await.refused(409, "conflict");
}

#[tokio::test]
async fn attaching_needs_a_free_address_in_a_cloud_subnet() {
    let api = Fixture::new().await;
    let (id, network) = (api.project.add_balancer("web").id, api.project.add_network("net", "10.0.0.0/8"));
    let attach = |body| api.act(id, "attach_to_network", body);
    api.project.add_vswitch_subnet(network, "10.0.2.0/24");
    attach(json!({"network": network})).await.refused(422, "no_subnet_available");
    api.project.add_subnet(network, "10.0.1.0/24");
    api.project.add_subnet(network, "10.0.3.0/24");
    api.project.add_server_in("w1", network, "10.0.1.5");
    attach(json!({"network": network, "ip": "10.0.1.5"})).await.refused(422, "ip_not_available");
    attach(json!({"network": network, "ip": "10.0.1.6", "ip_range": "10.0.3.0/24"})).await.invalid("ip");
    attach(json!({"network": network, "ip_range": "10.0.3.0/24"})).await.ok();
    assert_eq!(api.project.balancer_json(id)["private_net"], json!([{"network": network, "ip": "10.0.3.1"}]));
    attach(json!({"network": network})).await.refused(422, "load_balancer_already_attached");
}
