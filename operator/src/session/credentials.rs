//! Whether the cloud accepts the credentials, and whether they are for the cluster's own project.

use std::{sync::Arc, time::Duration};

use cloudseed_core::{
    finding::{Finding, reason},
    model::{Node, Object},
    provider::{Credential, ErrorClass, Lookup, Priority},
    safety::{Guard, service_witness},
};
use tokio::time::sleep;

use super::{
    Session, State,
    demands::Stage,
    ledger::{Author, Report},
    queue::{Cause, Trigger},
};
use crate::{
    backoff::Backoff,
    problem::{Problem, Reason},
};

const BACKOFF: Backoff = Backoff::seconds(1, 30);
/// A token that may read and not write is doubted at every failed write, and passes every check.
const DOUBT_PAUSE: Duration = Duration::from_secs(5);
/// So that passing trouble, such as a login that waited for its turn, does not stay in the status until a resync.
const FINDINGS_RECHECKED: Duration = Duration::from_secs(30);
/// Leaves room among the witnesses for Nodes, which outlast Services less often but cost nothing to check.
const SERVICE_WITNESSES_FIRST: usize = 8;

impl Session {
    /// Never returns.
    pub(super) async fn keep_verifying(&self) {
        if !self.connection.controllers.use_the_cloud() {
            self.advance(|progress| progress.cloud = Some(Ok(())));
            return std::future::pending().await;
        }
        let (mut trigger, mut failures) = (Trigger::now(Cause::Nearby), 0);
        loop {
            let call = self.call(trigger);
            let was = self.progress.borrow().cloud.clone();
            match self.connection.provider.verify(&call).await {
                Ok(findings) => {
                    let pause = if findings.is_empty() { Duration::MAX } else { FINDINGS_RECHECKED };
                    self.file(Author::Credentials, &Object::cluster(), Report::of(findings));
                    self.advance(|progress| progress.cloud = Some(Ok(())));
                    if matches!(was, Some(Err(_))) || failures > 1 {
                        self.queue_everything(&self.state(), Trigger::now(Cause::Nearby));
                    }
                    failures = 0;
                    if trigger.cause == Cause::Changed {
                        sleep(DOUBT_PAUSE).await;
                    }
                    trigger = tokio::select! {
                        () = sleep(self.resync_interval.min(pause)) => Trigger::now(Cause::Resync),
                        () = self.credentials_doubted.notified() => Trigger::now(Cause::Changed),
                    };
                }
                Err(error) => {
                    let yielded = error.class == ErrorClass::Throttled && call.priority == Priority::Background;
                    let delay =
                        BACKOFF.delay(failures).max(error.retry_after.unwrap_or_default().min(self.resync_interval));
                    let problem = Problem::from(error);
                    // An outage says nothing against credentials that were accepted before.
                    if problem.reason != Reason::CloudUnavailable || was != Some(Ok(())) {
                        self.advance(|progress| progress.cloud = Some(Err(problem)));
                    } else if failures > 0 && !yielded {
                        let finding = Finding::new(Object::cluster(), reason::CLOUD_UNAVAILABLE, problem.message);
                        self.file(Author::Credentials, &Object::cluster(), Report::of([finding]));
                    }
                    if !yielded {
                        trigger = Trigger::now(Cause::Retry);
                    }
                    failures += 1;
                    sleep(delay).await;
                }
            }
        }
    }

    /// The credential behind load balancers and routes.
    pub(super) fn main_credential(&self) -> &'static str {
        self.connection.provider.credentials().first().map_or("", |credential| credential.name)
    }

    pub(super) fn credentials_in_use(&self) -> Vec<Credential> {
        if self.connection.controllers.use_the_cloud() { self.connection.provider.credentials() } else { Vec::new() }
    }

    /// What the cluster has that this credential should see, the most telling first.
    pub(super) fn possessions(&self, state: &State, credential: &str) -> Vec<String> {
        let claims = state.demands.all().filter(|_| credential == self.main_credential());
        let mut services = claims
            .filter_map(|(_, claim)| Some(service_witness(&claim.service.uid, claim.service.published().next()?)));
        // Nodes count even while their controllers are off, since the proof outlives that setting.
        let instances = self.connection.provider.instances();
        let mut nodes: Vec<_> = state.nodes.values().filter(|node| self.sees(credential, node)).collect();
        nodes.sort_by_key(|node| (!node.ready, node.created));
        let first: Vec<String> = services.by_ref().take(SERVICE_WITNESSES_FIRST).collect();
        let is_main = credential == self.main_credential();
        let astray = state.nodes.values().filter(|node| is_main && instances.is_some_and(|it| it.is_astray(node)));
        let id = |node: &Arc<Node>| node.provider_id.clone();
        first.into_iter().chain(nodes.into_iter().filter_map(id)).chain(services).chain(astray.filter_map(id)).collect()
    }

    fn sees(&self, credential: &str, node: &Node) -> bool {
        let instances = self.connection.provider.instances();
        instances.zip(node.provider_id.as_ref()).is_some_and(|(it, id)| it.credential_for(id) == Some(credential))
    }

    /// Looks for the witness Nodes of each unproven credential. Services prove it in their own passes.
    pub async fn prove_credentials(&self) {
        for credential in self.credentials_in_use() {
            let witnesses = {
                let state = &mut *self.state();
                let Some(proof) = state.safety.as_ref().and_then(|safety| safety.proofs.get(credential.name)) else {
                    continue;
                };
                if proof.proven() {
                    continue;
                }
                // A change of type wipes a Service's address, but it is still a witness until its cleanup.
                let leaving = |witness: &&String| {
                    let claim = witness.split_once('=').and_then(|(uid, _)| state.demands.get(uid));
                    claim.is_some_and(|(_, claim)| claim.stage != Stage::Wanted)
                };
                let mut possessions = self.possessions(state, credential.name);
                possessions.extend(proof.witnesses.iter().filter(leaving).cloned());
                let Some(safety) = &mut state.safety else { continue };
                safety.replace_lost_witnesses(credential.name, &possessions);
                self.changed.notify_one();
                let witnesses = safety.proofs.get(credential.name).map(|proof| &proof.witnesses);
                let is_witness = |id: &String| witnesses.is_some_and(|witnesses| witnesses.contains(id));
                state
                    .nodes
                    .values()
                    .filter(|node| {
                        node.provider_id.as_ref().is_some_and(is_witness) && self.sees(credential.name, node)
                    })
                    .cloned()
                    .collect::<Vec<_>>()
            };
            let Some(instances) = self.connection.provider.instances() else { continue };
            for node in witnesses {
                match instances.find(&self.call(Trigger::now(Cause::Nearby)), &node).await {
                    Ok(Lookup::Found(_)) => {
                        self.resolved(credential.name, node.provider_id.as_deref().unwrap_or_default())
                    }
                    Ok(_) => continue,
                    Err(_) => false,
                };
                break;
            }
        }
    }

    /// Takes note that a credential found this. True if that proves it just now.
    pub(super) fn resolved(&self, credential: &str, witness: &str) -> bool {
        let state = &mut *self.state();
        let proven = state.safety.as_mut().is_some_and(|safety| safety.resolved(credential, witness));
        if proven {
            self.changed.notify_one();
            self.queue_everything(state, Trigger::now(Cause::Nearby));
        }
        proven
    }

    pub(super) fn guard(&self, object: &Object, credential: &str) -> Guard {
        let strictest = Guard { inherited: true, unproven: true, ..Guard::default() };
        self.state().safety.as_ref().map_or(strictest, |safety| safety.guard(object, credential))
    }
}
