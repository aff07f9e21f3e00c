use std::time::Duration;

use huawei_simulator::{Quotas, ServerSpec, Timings};
use serde_json::{Value, json};

use crate::client::start;

#[tokio::test]
async fn server_filters_are_fuzzy_and_span_vpcs() {
    let (_simulator, project, client) = start().await;
    project.add_server(ServerSpec::new("node.1").address("192.168.0.1"));
    project.add_server(ServerSpec::new("node-10").address("192.168.0.10"));
    project.add_server(ServerSpec::new("twin").address("192.168.0.1").subnet(&project.add_vpc("192.168.0.0/24")));
    for (query, expected) in [
        ("name=node.1", &["node-10", "node.1"][..]),
        ("name=%5Enode.1%24", &["node.1"]),
        ("ip=192.168.0.1", &["node-10", "node.1", "twin"]),
        ("ip_eq=192.168.0.1", &["node.1", "twin"]),
    ] {
        let mut names = client.get(&format!("/v1/{{p}}/cloudservers/detail?{query}")).await.column("servers", "name");
        names.sort();
        assert_eq!(names, expected, "{query}");
    }
}

#[tokio::test]
async fn the_offset_of_servers_counts_pages() {
    let (_simulator, project, client) = start().await;
    let mut ids: Vec<_> = (0..30).map(|_| project.add_server("node").id).collect();
    ids.sort();
    let marker = format!("limit=2&marker={}", ids[3]);
    for (query, range) in [("offset=0", 0..25), ("offset=2", 25..30), ("limit=10&offset=2", 10..20), (&marker, 4..6)] {
        let reply = client.get(&format!("/v1/{{p}}/cloudservers/detail?{query}")).await;
        assert_eq!(reply.body["count"], 30);
        assert_eq!(reply.column("servers", "id"), ids[range], "{query}");
    }
    client.get("/v1/{p}/cloudservers/detail?limit=1001").await.refused(400, "Ecs.0005");
}

#[tokio::test]
async fn a_server_shows_its_nics_status_and_groups() {
    let (_simulator, project, client) = start().await;
    let second = project.add_subnet("10.1.0.0/24");
    let server = project.add_server(ServerSpec::new("node").extra_nic(&second).floating_ip());
    project.shut_off(&server.id);
    let path = format!("/v1/{{p}}/cloudservers/{}", server.id);
    let shown = &client.get(&path).await.ok()["server"];
    let addresses = shown["addresses"][&second.vpc_id].as_array().unwrap().iter();
    assert_eq!(
        addresses.map(|entry| json!([entry["addr"], entry["OS-EXT-IPS:type"]])).collect::<Value>(),
        json!([["192.168.0.2", "fixed"], [project.floating_ip(&server), "floating"], ["10.1.0.2", "fixed"]])
    );
    assert_eq!(shown["status"], "SHUTOFF");
    let interfaces = client.get(&format!("{path}/os-interface")).await.ok();
    assert_eq!(
        interfaces["interfaceAttachments"][1]["fixed_ips"],
        json!([{"ip_address": "10.1.0.2", "subnet_id": second.id}])
    );

    let group = project.add_security_group("nodes");
    let action = format!("/v2.1/{{p}}/servers/{}/action", server.id);
    for (verb, status) in [("add", 202), ("add", 400), ("remove", 202), ("remove", 404)] {
        let body = json!({format!("{verb}SecurityGroup"): {"name": group}});
        assert_eq!(client.call("POST", &action, body).await.status, status);
    }
    project.remove_server(&server.id);
    client.get(&path).await.refused(404, "Ecs.0114");
}

#[tokio::test]
async fn an_eip_needs_a_valid_bandwidth_and_quota() {
    let (_simulator, project, client) = start().await;
    let create = |bandwidth| {
        client.call("POST", "/v1/{p}/publicips", json!({"publicip": {"type": "5_bgp"}, "bandwidth": bandwidth}))
    };
    for (bandwidth, cause) in [
        (json!({"share_type": "PER", "name": "a"}), "a name and a size"),
        (json!({"share_type": "PER", "name": "a", "size": 5, "id": ""}), "must not be empty"),
        (json!({"share_type": "PER", "name": "a".repeat(65), "size": 5}), "at most 64"),
        (json!({"share_type": "PER", "name": "a/b", "size": 5}), "only letters"),
        (json!({"share_type": "PER", "name": "a", "size": 301}), "multiple of 50"),
        (json!({"share_type": "WHOLE"}), "WHOLE"),
    ] {
        create(bandwidth).await.refused(400, cause);
    }
    let shared = project.add_shared_bandwidth("shared", 100);
    create(json!({"share_type": "WHOLE", "id": shared.id})).await.ok();
    create(json!({"share_type": "PER", "name": "a", "size": 5})).await.ok();
    project.set_quotas(Quotas { eips: 2, ..Quotas::default() });
    create(json!({"share_type": "PER", "name": "a", "size": 5})).await.refused(409, "VPC.0521");

    for eip in project.eips() {
        client.delete(&format!("/v1/{{p}}/publicips/{}", eip.id)).await.ok();
    }
    assert_eq!(client.get("/v1/{p}/bandwidths").await.column("bandwidths", "id"), [shared.id]);
}

#[tokio::test]
async fn an_eip_and_a_port_bind_only_to_each_other() {
    let (_simulator, project, client) = start().await;
    project.set_timings(Timings { eip: Duration::MAX, ..Timings::default() });
    let (web, other) = (project.add_shared_balancer("web"), project.add_shared_balancer("other"));
    let [first, second] = [(); 2].map(|()| format!("/v1/{{p}}/publicips/{}", project.add_eip().id));
    let bind = |path, port: &str| client.call("PUT", path, json!({"publicip": {"port_id": port}}));

    bind(&first, "nowhere").await.refused(400, "VPC.0501");
    assert_eq!(bind(&first, &web.vip_port_id).await.ok()["publicip"]["status"], "BINDING");
    bind(&first, "").await.refused(409, "BINDING");
    project.finish_pending();
    let by_port = format!("/v1/{{p}}/publicips?port_id={}", web.vip_port_id);
    assert_eq!(client.get(&by_port).await.column("publicips", "status"), ["ACTIVE"]);
    bind(&first, &other.vip_port_id).await.refused(409, "VPC.0510");
    bind(&second, &web.vip_port_id).await.refused(409, "VPC.0511");
    client.delete(&first).await.refused(409, "VPC.0517");
    bind(&first, "").await.ok();
    client.delete(&first).await.refused(409, "PENDING_UPDATE");
    project.finish_pending();
    client.delete(&first).await.ok();
}
