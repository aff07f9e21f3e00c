//! A team with nothing but a load balancer service: real requests pass through a real HAProxy.

use sandbox::{NodeBuilder, Object, ServiceBuilder, eventually, path};
use serde_json::json;
use suite::haproxy::{Backend, HaproxyWebhook, Traffic, fetch};
use suite::{MINOR, UserCluster};

use crate::stage::Stage;

pub async fn play(stage: &mut Stage) {
    stage.heading("A team has no cloud, only HAProxy behind a webhook. It checks its server");
    let webhook = HaproxyWebhook::start().await;
    print!("\n$ cloudseed conformance {} ...\n{}", webhook.url(), webhook.conformance().run().await.success());

    stage.heading("The owner offers the webhook, and a cluster uses it");
    let cluster = stage.world.cluster(MINOR).await;
    stage.introduce("onprem", &cluster);
    let config = stage.world.config("onprem", &cluster).provider("webhook", json!({"endpoint": "lbaas"}));
    let config = config.create().await;
    stage.world.add_args(webhook.flags("lbaas"));
    stage.start_operator().await;
    config.wait_ready().await;
    let node = |name, last| NodeBuilder::new(name).node_ip(&webhook.ip(last).to_string());
    cluster.register(node("metal-1", 1)).await;
    cluster.wait_untainted("metal-1").await;
    let service = cluster.create_service(ServiceBuilder::new("web").port("TCP", webhook.ports()[0])).await;
    let node_port = service["spec"]["ports"][0]["nodePort"].as_u64().and_then(|port| port.try_into().ok());
    let backend = |name, last| Backend::start(name, webhook.ip(last), node_port.expect("a node port"));
    let backends = [backend("metal-1", 1).await, backend("metal-2", 2).await];
    let web = webhook.front(cluster.wait_address("web").await.ingress_ips()[0]);
    stage.kubectl("onprem", "get nodes -o custom-columns=NAME:.metadata.name,TAINTS:.spec.taints[*].key").await;
    stage.kubectl("onprem", "get service web").await;
    println!("\nGET http://{web}/ is answered by {}.", eventually("an answer", || fetch(web)).await);

    stage.heading("Under load, one Node joins and the other leaves");
    let traffic = Traffic::start(web);
    cluster.register(node("metal-2", 2)).await;
    traffic.wait_served_by(&["metal-1", "metal-2"]).await;
    println!("\nmetal-2 has joined: both Nodes answer.");
    cluster.delete(&path::node("metal-1")).await;
    traffic.wait_served_by(&["metal-2"]).await;
    println!("metal-1 has left: only metal-2 answers.");
    println!("Of {} requests, none was lost.", traffic.finish().await);
    stage.world.keep((webhook, backends));
}
