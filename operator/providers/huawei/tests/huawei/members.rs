//! Pools follow the endpoints.

use cloudseed_core::{
    model::{AUTOSCALER_TAINT, Address, EXCLUSION_LABEL, Service, Taint},
    provider::{Call, Priority},
};
use huawei_simulator::{Fault, ServerSpec};
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
async fn members_are_the_nodes_with_a_ready_pod() {
    for kind in KINDS {
        let mut f = Fixture::new().await;
        let (w1, w2, w3) = (f.servers[0].clone(), f.join("w2"), f.join("w3"));
        f.run_pods_on(&["w1", "w2", "w2"]);
        f.apply(web(kind)).await;
        assert_eq!(f.targets(), on(&[&w1, &w2]));

        f.run_pods_on(&["w2", "w3", "unknown"]);
        f.project.clear_requests();
        f.settle().await;
        assert_eq!(f.targets(), on(&[&w2, &w3]));
        assert_eq!(f.project.writes().iter().map(|write| &*write.method).collect::<Vec<_>>(), ["POST", "DELETE"]);

        f.run_pods_on(&["w1", "w2", "w3"]);
        f.nodes[..2].iter_mut().for_each(|node| node.taints.push(Taint::new(AUTOSCALER_TAINT, "NoSchedule")));
        f.nodes[2].labels.insert(EXCLUSION_LABEL, "");
        f.settle().await;
        assert_eq!(f.targets(), on(&[&w2]));

        f.run_pods_on(&[]);
        f.settle().await.assert_finding("web", "UnAvailableLoadBalancer", "no ready endpoint");
        assert_eq!(f.targets(), on(&[]));
    }
}

#[tokio::test]
async fn an_endpoint_outside_the_cluster_is_reached_through_every_node() {
    let mut f = Fixture::new().await;
    let w2 = f.join("w2");
    f.pods = Some(vec![([172, 16, 0, 9].into(), None)]);
    f.apply(Service { has_selector: false, ..web("shared") }).await;
    assert_eq!(f.targets(), on(&[&f.servers[0], &w2]));
}

#[tokio::test]
async fn without_node_ports_the_pods_are_members_if_the_balancer_can_reach_them() {
    let mut f = Fixture::new().await;
    f.run_pods_on(&["w1", "w1"]);
    f.apply(Service { no_node_ports: true, ..web("dedicated").with("enable-cross-vpc", "true") }).await;
    assert_eq!(f.targets(), ["10.244.0.1:8080", "10.244.0.2:8080"]);
    f.remove("web").await;

    f.apply(web("shared")).await;
    f.put(Service { no_node_ports: true, ..web("shared") });
    f.pass().await.assert_failure("enable-cross-vpc");
    assert_eq!(f.targets(), on(&[&f.servers[0]]), "what works stays");
}

#[tokio::test]
async fn a_node_on_its_second_nic_fails_alone_until_primary_nic_is_forced() {
    let mut f = Fixture::new().await;
    let w2 = f.join(ServerSpec::new("w2").extra_nic(&f.project.add_subnet("10.1.0.0/24")));
    f.nodes[1].addresses = vec![Address::internal(w2.nics[1].address)];
    f.put(web("shared"));
    f.pass().await.assert_failure("primary NIC");
    assert_eq!(f.targets(), on(&[&f.servers[0]]));

    f.configure("loadBalancerOption", &json!({"primary-nic": "force"}));
    f.settle().await;
    assert_eq!(f.targets(), on(&[&f.servers[0], &w2]));
}

#[tokio::test]
async fn the_last_member_stays_until_its_successor_is_in() {
    let mut f = Fixture::new().await;
    f.apply(web("shared")).await;
    f.join("w2");
    f.run_pods_on(&["w2"]);
    f.project.inject(Fault::error(400, "ELB.8902").on("POST", "/members"));
    f.pass().await.assert_failure("ELB.8902");
    assert_eq!(f.targets(), on(&[&f.servers[0]]));
}

#[tokio::test]
async fn a_resync_of_many_services_takes_six_listings_and_sees_drift() {
    let mut f = Fixture::new().await;
    (0..10).for_each(|number| f.put(plain(&format!("s{number}")).with("class", "shared").with_eip()));
    f.apply(web("dedicated")).await;
    f.project.edit_pool(&f.balancer().pools[0].id, |pool| pool.members.clear());
    f.project.clear_requests();
    let plan = f.plan_with(&Call { priority: Priority::Background, ..Call::read_only("test") }).await;
    assert_eq!(plan, "+ Service/default/web: add member 192.168.0.2:30080 on Node w1 to port 80/TCP\n");
    assert_eq!(f.project.count("*", ""), 6);
}
