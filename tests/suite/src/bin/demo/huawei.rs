//! A Huawei Cloud cluster on 1.29, whose kubelets publish no address of their own.

use sandbox::{NodeBuilder, Object};
use suite::UserCluster;
use suite::huawei::{HuaweiTenant, shared_service, with_eip};

use crate::stage::Stage;

const NODES: &str = "get nodes -o custom-columns=NAME:.metadata.name,\
    READY:.status.conditions[?(@.type==\"Ready\")].status,\
    INTERNAL-IP:.status.addresses[?(@.type==\"InternalIP\")].address,PROVIDER-ID:.spec.providerID";

pub async fn play(stage: &mut Stage) {
    stage.heading("Huawei Cloud on 1.29: Nodes with no CNI and no --node-ip get their InternalIP");
    let huawei = stage.world.huawei().await;
    stage.start_operator().await;
    let suspended = |config: suite::ConfigBuilder| config.mode("Suspended");
    let tenant = HuaweiTenant::with(&stage.world, huawei.project(), "huawei", "1.29", suspended).await;
    stage.introduce("huawei", &tenant.cluster);
    let first = tenant.join("ecs-1", NodeBuilder::not_ready).await;
    let second = tenant.join("ecs-2", NodeBuilder::not_ready).await;
    stage.kubectl("huawei", NODES).await;

    println!("\nThe config becomes Active.");
    tenant.config.set_mode("Active").await;
    for server in [&first, &second] {
        let node = tenant.cluster.wait_untainted(&server.name).await;
        assert_eq!(node.addresses(), [("InternalIP", server.address().to_string().as_str())]);
        assert_eq!(node.provider_id(), Some(server.id.as_str()));
    }
    stage.kubectl("huawei", NODES).await;

    stage.heading("Its CNI starts, and a balancer with an EIP follows the Service's Pods");
    for server in [&first, &second] {
        tenant.cluster.set_ready(&server.name, true).await;
    }
    let web = tenant.expose(with_eip(shared_service("web")), &[&first]).await;
    stage.kubectl("huawei", "get service web").await;
    println!();
    for server in [&first, &second] {
        tenant.run_pods("web", &[server]).await;
        let balancer = tenant.wait_members(&web, &[server]).await;
        assert!(balancer.eip.is_some());
        println!("With the Pod on {}, {} sends to {:?}.", server.name, balancer.name, balancer.pools[0].targets());
    }
}
