//! Takeover from the real stock CCM, and hand-back to it, change no address and rebuild nothing.

use std::collections::BTreeMap;

use hetzner_simulator::{Call, Certificate, LoadBalancer, Route};
use sandbox::{Object, Recording, eventually, path};
use serde_json::{Value, json};
use suite::{Status, UserCluster};

use crate::Options;
use crate::estate::{Estate, KINDS, ROUTING};
use crate::measure::{calls_until_quiet, each};
use crate::report::Sheet;
use crate::site::{self, Site};

pub async fn run(options: &Options, sheet: &mut Sheet) {
    let Some(binary) = &options.stock else { return sheet.note("Skipped: it needs the stock CCM.") };
    let world = site::world().await;
    let estate = Estate::new(&world.hetzner).await;
    let Site { cluster, project, .. } = &estate.site;
    let stock = estate.start_stock(binary, &world.hetzner);
    each(0..3, |number| estate.add_node(number)).await;
    let mut services = estate.add_services("", &KINDS).await;

    let before = Baseline::take(&estate).await;
    let operator = world.operator().await;
    let spec = json!({
        "provider": {"hetzner": {"network": ROUTING.network}},
        "controllers": {"routes": {"clusterCIDRs": [ROUTING.cluster_cidr]}},
    });
    let config = world.config("estate", cluster).hetzner(project).spec(spec).mode("Shadow").create().await;
    let planned = config.wait("a whole plan", |config| config.is_ready() && config["status"]["plan"].is_object()).await;
    assert_eq!(planned["status"]["plan"]["destructive"], 0, "{:#?}", planned.planned());
    config.set_mode("Active").await;
    config.wait_not_ready("LeaseHeldByAnother").await;
    assert_only(&project.writes(), |_| false, "beside the stock CCM");
    stock.terminate().await;
    cluster.wait_holder(&operator.name).await;
    config.wait_settled().await;
    let writes = before.assert_kept(&estate, "the takeover").await;
    let only_labels = |call: &Call| call.body.as_object().is_some_and(|body| body.keys().all(|key| key == "labels"));
    assert_only(&writes, |call| call.method == "PUT" && only_labels(call), "in the takeover");

    // Stock must also accept what it did not build. One address can be fixed for one balancer only.
    let kinds: Vec<_> = KINDS.into_iter().filter(|(name, ..)| *name != "private").collect();
    services.extend(estate.add_services("new-", &kinds).await);
    estate.wait_in_all_balancers(&estate.add_node(4).await).await;
    config.wait_settled().await;

    let before = Baseline::take(&estate).await;
    config.delete().await;
    cluster.wait_released().await;
    let _stock = estate.start_stock(binary, &world.hetzner);
    for balancer in project.balancers() {
        // It rewrites every port at each sync, which shows that it has been there.
        let synced = format!("/load_balancers/{}/actions/update_service", balancer.id);
        eventually(&format!("stock to sync {}", balancer.name), || async {
            project.writes().iter().any(|call| call.path == synced)
        })
        .await;
    }
    let writes = before.assert_kept(&estate, "the hand-back").await;
    let routine = |call: &Call| call.path.ends_with("/update_service") || call.path == "/certificates";
    assert_only(&writes, routine, "in the hand-back");
    estate.wait_in_all_balancers(&estate.add_node(6).await).await;
    calls_until_quiet(project).await;
    estate.delete_services(&services).await;
    sheet.note(format!(
        "Checked: cloudseed took {} balancers over and wrote only labels. The stock CCM took {} back, and later deleted \
         them. No address, Node, route, certificate or balancer changed.",
        KINDS.len(),
        services.len()
    ));
}

fn assert_only(writes: &[Call], allowed: impl Fn(&Call) -> bool, when: &str) {
    let others: Vec<_> =
        writes.iter().filter(|call| !allowed(call)).map(|call| format!("{call} {}", call.body)).collect();
    assert!(others.is_empty(), "written {when}:\n{}", others.join("\n"));
}

/// All that a change of controller must leave as it is.
struct Baseline {
    cloud: (Vec<LoadBalancer>, Vec<Route>, Vec<Certificate>),
    nodes: Recording,
    services: Recording,
}

impl Baseline {
    async fn take(estate: &Estate) -> Self {
        estate.site.rest().await;
        let cluster = &estate.site.cluster;
        let (nodes, services) = (cluster.record(path::NODES).await, cluster.record(&path::services("default")).await);
        Self { cloud: cloud(estate), nodes, services }
    }

    /// Returns the writes to the cloud since.
    async fn assert_kept(self, estate: &Estate, step: &str) -> Vec<Call> {
        calls_until_quiet(&estate.site.project).await;
        assert_eq!(cloud(estate), self.cloud, "{step} changed the cloud");
        assert_steady(&self.nodes, &["/spec", "/metadata/labels", "/status/addresses"], step);
        assert_steady(&self.services, &["/metadata/finalizers", "/status/loadBalancer"], step);
        estate.site.project.writes()
    }
}

fn cloud(estate: &Estate) -> (Vec<LoadBalancer>, Vec<Route>, Vec<Certificate>) {
    let project = &estate.site.project;
    let mut balancers = project.balancers();
    for balancer in &mut balancers {
        balancer.labels.retain(|key, _| !key.starts_with("cloudseed.dev/"));
    }
    (balancers, project.routes(estate.network), project.certificates())
}

/// Not even for a moment may these fields of an object have differed.
fn assert_steady(recording: &Recording, fields: &[&str], step: &str) {
    let mut first = BTreeMap::<String, Value>::new();
    for object in recording.versions() {
        let first = first.entry(object.name().to_owned()).or_insert_with(|| object.clone());
        for field in fields {
            assert_eq!(object.pointer(field), first.pointer(field), "{step} changed {field} of {}", object.name());
        }
    }
}
