//! A release reaches one minor and completes. Another fails at the canary and is rolled back.

use hetzner_simulator::{Fault, Match};
use sandbox::{Object, ServiceBuilder, path};
use serde_json::json;
use suite::{Status, UserCluster};

use crate::stage::Stage;

const MINOR: &str = "1.29";
const CONFIG_COLUMNS: &str = "get ccc -A -o custom-columns=NAME:.metadata.name,KUBERNETES:.status.kubernetesVersion,\
    LOGIC:.status.version.logic,RELEASE:.status.version.release,REPLICA:.status.replica";

pub async fn play(stage: &mut Stage) {
    stage.heading("A fix is rolled out to Kubernetes 1.29, canary first");
    let canary = stage.world.tenant_with("canary", MINOR, |config, _| config.label("env", "dev")).await;
    stage.introduce("canary", &canary.cluster);
    let (world, [_, prod, dev]) = (&stage.world, &stage.fleet[..]) else {
        panic!("the first scene has three clusters")
    };
    canary.add_node("canary-1").await;
    canary.expose(ServiceBuilder::new("web")).await;
    canary.config.wait_settled().await;
    let versions = json!([{"kubernetes": MINOR, "logic": "v2"}, {"kubernetes": "1.34", "logic": "v4"}]);
    let policy = world.policy("hetzner", versions, "3s").await;
    policy.wait_complete(3).await;
    let bystander = dev.cluster.get(path::CCM_LEASE).await;

    println!("\nA replica starts with --release 0.1.1, and the policy's entry for 1.29 gets `release: 0.1.1`.");
    world.replica("cloudseed-0.1.1").release("0.1.1").start().await;
    show(stage, "preview hetzner --kubernetes 1.29 --release 0.1.1").await;
    // Each soak is held open for as long as the scene needs it.
    policy.set_soak("1h").await;
    policy.set_version(MINOR, "v2", Some("0.1.1")).await;
    policy.wait_reason(MINOR, "Soaking").await;
    show(stage, "status --kubernetes 1.29").await;
    assert_eq!(prod.config.get().await.replica(), "cloudseed-0");
    policy.set_soak("3s").await;
    policy.wait_complete(3).await;
    prod.cluster.wait_holder("cloudseed-0.1.1").await;
    show(stage, "status --kubernetes 1.29").await;
    stage.kubectl("seed", CONFIG_COLUMNS).await;

    stage.heading("The next release fails on its second sync, and is rolled back");
    let endpoint = world.hetzner.another_endpoint().await;
    let faulty = world.replica("cloudseed-0.1.2").release("0.1.2").hetzner_at(&endpoint).start().await;
    policy.set_soak("1h").await;
    policy.set_version(MINOR, "v2", Some("0.1.2")).await;
    policy.wait_reason(MINOR, "Soaking").await;
    println!("\nThe canary has synced well on 0.1.2. From now on, the cloud fails that release's reads of balancers.");
    endpoint.inject(Match::get("/load_balancers"), Fault::Bare(500));
    policy.set_soak("3s").await;
    policy.wait_reason(MINOR, "TooManyFailures").await;
    canary.config.wait_served_by("cloudseed-0.1.1").await;
    show(stage, "status --kubernetes 1.29").await;
    show(stage, "undo hetzner --kubernetes 1.29").await;
    policy.wait_complete(3).await;
    show(stage, "history --kubernetes 1.29").await;
    faulty.terminate().await;

    assert_eq!(prod.config.get().await.replica(), "cloudseed-0.1.1");
    let lease = dev.cluster.get(path::CCM_LEASE).await;
    assert_eq!(
        (lease.holder(), &lease["spec"]["leaseTransitions"]),
        (bystander.holder(), &bystander["spec"]["leaseTransitions"])
    );
    println!("\nProduction never ran 0.1.2, and the Lease of the 1.34 cluster never changed hands.");
}

async fn show(stage: &Stage, args: &str) {
    let words: Vec<_> = ["rollout"].into_iter().chain(args.split(' ')).collect();
    let output = stage.world.cli(&words).await;
    // 3 says that something needs attention, as after a rollback.
    assert!(matches!(output.status.code(), Some(0 | 3)), "{}", output.stderr);
    print!("\nseed$ cloudseed rollout {args}\n{}", output.stdout);
}
