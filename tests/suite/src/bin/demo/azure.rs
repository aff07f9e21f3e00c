//! Two Azure clusters that the stock CCM has failed.

use azure_simulator::Simulator;
use sandbox::{NodeBuilder, Object};
use suite::UserCluster;
use suite::azure::{AzureTenant, INTERNAL_BALANCER, internal_service};

use crate::stage::Stage;

const NODES: &str = "get nodes -o custom-columns=NAME:.metadata.name,PROVIDER-ID:.spec.providerID";

pub async fn play(stage: &mut Stage) {
    let azure = stage.world.azure().await;
    stage.start_operator().await;
    several_internal_services(stage, &azure).await;
    control_plane_only(stage, &azure).await;
}

async fn several_internal_services(stage: &mut Stage, azure: &Simulator) {
    stage.heading("Azure under KKP, with NICs named {vm}-netiface: every internal Service gets an address");
    let (kkp, vms) = AzureTenant::kkp(&stage.world, azure, "1.29").await;
    stage.introduce("kkp", &kkp.cluster);
    let mut addresses = Vec::new();
    for name in ["first", "second", "third"] {
        let address = kkp.expose(internal_service(name)).await;
        assert!(!addresses.contains(&address));
        addresses.push(address);
        kkp.wait_members(INTERNAL_BALANCER, &vms).await;
    }
    stage.kubectl("kkp", "get service first second third").await;
    println!("\nThe pool of {INTERNAL_BALANCER} holds {:?}.", kkp.wait_members(INTERNAL_BALANCER, &vms).await);
}

async fn control_plane_only(stage: &mut Stage, azure: &Simulator) {
    stage.heading("RKE2 1.24 in US Government, all control plane, with nodeIp pools");
    let (mut rke2, vms) = AzureTenant::rke2(&stage.world, azure).await;
    stage.introduce("rke2", &rke2.cluster);
    for vm in &vms {
        assert_eq!(rke2.cluster.wait_untainted(&vm.node_name).await.provider_id(), Some(vm.provider_id.as_str()));
    }
    rke2.expose(internal_service("ingress")).await;
    stage.kubectl("rke2", NODES).await;
    let finding = rke2.config.wait_finding("Service/default/ingress", "UnAvailableLoadBalancer").await;
    assert!(finding.contains("excludeMasterFromStandardLB"));
    println!("\nWith the flag unset, the Service has a finding:\n  {finding}");

    rke2.configure("excludeMasterFromStandardLB", false).await;
    println!("\nOnce it is false, the pool holds {:?}.", rke2.wait_members(INTERNAL_BALANCER, &vms).await);

    rke2.cluster.register(NodeBuilder::new("old").provider_id("rke2://old").untainted().not_ready()).await;
    let finding = rke2.config.wait_finding("Node/old", "ForeignProviderID").await;
    println!("\nA Node that RKE2's own provider initialised is explained:\n  {finding}");
}
