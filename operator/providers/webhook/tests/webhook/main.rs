//! The provider and the conformance checks against the simulator.

// Helpers may fail as tests do.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod access;
mod balancers;
mod conformance;
mod contract;
mod faults;
mod planner;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use cloudseed_cloud::Http;
use cloudseed_core::{
    logic::V4,
    model::{Address, ClusterIdentity, IpFamily, Node, Port, Service},
    plan::node_set::NodeSet,
    provider::{BalancerInput, Call, CloudError, Demand, Fence, Outcome, Priority, Provider},
    safety::Proposals,
};
use cloudseed_crds::providers::webhook::{AddressType, WebhookSpec};
use cloudseed_webhook::{Flags, Webhooks};
use tempfile::NamedTempFile;
use webhook_simulator::{Simulator, TOKEN};

const CLUSTER: &str = "cluster-1";

fn http() -> Http {
    Http::new(&[], |_| ()).unwrap()
}

fn file(content: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    file
}

fn endpoint(name: &str) -> WebhookSpec {
    WebhookSpec { endpoint: name.to_owned(), preferred_address_type: AddressType::InternalIP }
}

fn node(number: u8) -> Node {
    let addresses = vec![Address::external([192, 0, 2, number]), Address::internal([10, 0, 0, number])];
    Node { name: format!("w{number}"), ready: true, addresses, ..Node::default() }
}

fn port(port: u16) -> Port {
    Port { port, node_port: Some(30_000 + port), ..Port::default() }
}

fn service(name: &str) -> Service {
    Service {
        namespace: "default".to_owned(),
        name: name.to_owned(),
        uid: format!("uid-{name}"),
        load_balancer: true,
        ports: vec![port(80)],
        ip_families: vec![IpFamily::IPv4],
        ..Service::default()
    }
}

fn input_of(service: &Service, nodes: impl IntoIterator<Item = Node>) -> BalancerInput {
    BalancerInput {
        cluster: ClusterIdentity { name: "kubernetes".to_owned(), id: CLUSTER.to_owned() },
        logic: &V4,
        demands: vec![Demand { service: Arc::new(service.clone()), wanted: true, endpoints: Vec::new() }],
        nodes: Arc::new(NodeSet::new(nodes.into_iter().map(Arc::new), &V4)),
        live_services: Arc::new([service.uid.clone()].into()),
        explains: true,
    }
}

fn input(service: &Service, nodes: &[u8]) -> BalancerInput {
    input_of(service, nodes.iter().copied().map(node))
}

fn unwanted(service: &Service) -> BalancerInput {
    let mut input = input(service, &[]);
    input.demands[0].wanted = false;
    input
}

fn writing() -> Call {
    Call { fence: Some(Fence::open_until(Instant::now() + Duration::from_secs(3600))), ..Call::read_only(CLUSTER) }
}

fn resync() -> Call {
    Call { priority: Priority::Background, ..writing() }
}

struct Rig {
    simulator: Simulator,
    token: NamedTempFile,
    webhooks: Webhooks,
    provider: Arc<dyn Provider>,
}

impl Rig {
    async fn start() -> Self {
        let (simulator, token) = (Simulator::start().await, file(format!("{TOKEN}\n")));
        let flags = Flags {
            webhooks: vec![format!("lb={}", simulator.url())],
            webhook_token_files: vec![format!("lb={}", token.path().display())],
            ..Flags::default()
        };
        let webhooks = Webhooks::new(&http(), &flags).unwrap();
        Self { provider: webhooks.provider("tenant", &endpoint("lb")).unwrap(), simulator, token, webhooks }
    }

    /// One round. The flag says whether it had writes.
    async fn round(&self, call: &Call, input: &BalancerInput) -> Result<(Outcome, bool), CloudError> {
        let balancers = self.provider.balancers().unwrap();
        let mut round = balancers.observe_and_plan(call, input, &mut Proposals::default()).await?;
        let outcome = round.outcomes.pop_first().unwrap().1;
        let Some(writes) = round.writes else { return Ok((outcome, false)) };
        writes.execute(call).await.pop().map_or(Ok((outcome, true)), |failure| Err(failure.error))
    }

    async fn sync(&self, input: &BalancerInput) -> Result<Outcome, CloudError> {
        for _ in 0..3 {
            if let (outcome, false) = self.round(&writing(), input).await? {
                return Ok(outcome);
            }
        }
        panic!("the writes do not end");
    }

    fn spec(&self, service: &Service) -> serde_json::Value {
        self.simulator.balancer(&service.uid).unwrap()["spec"].clone()
    }
}
