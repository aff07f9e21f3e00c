//! Actions: they take time, lock their resources, and may fail.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Write;
use super::error::{Error, Result};
use super::render::time;
use crate::model::{Cloud, Issuance};

#[derive(Clone, Copy, PartialEq)]
pub enum Resource {
    Balancer(u64),
    Network(u64),
    Certificate(u64),
}

pub struct Action {
    pub id: u64,
    pub command: String,
    pub resources: Vec<Resource>,
    pub started: Timestamp,
    due: Instant,
    finished: Option<Timestamp>,
    failure: Option<String>,
}

impl Action {
    pub fn status(&self) -> &'static str {
        match (self.finished, &self.failure) {
            (None, _) => "running",
            (Some(_), None) => "success",
            (Some(_), Some(_)) => "error",
        }
    }

    pub fn render(&self) -> Value {
        let resources = self.resources.iter().map(|resource| match resource {
            Resource::Balancer(id) => json!({"id": id, "type": "load_balancer"}),
            Resource::Network(id) => json!({"id": id, "type": "network"}),
            Resource::Certificate(id) => json!({"id": id, "type": "certificate"}),
        });
        let error =
            self.finished.and(self.failure.as_ref()).map(|code| json!({"code": code, "message": "Action failed"}));
        json!({
            "id": self.id, "command": self.command, "status": self.status(), "error": error,
            "progress": if self.finished.is_some() { 100 } else { 0 },
            "started": time(self.started), "finished": self.finished.map(time),
            "resources": resources.collect::<Value>(),
        })
    }

    /// Carries out what waits for the action's end.
    fn finish(&mut self, cloud: &mut Cloud) {
        self.finished = Some(Timestamp::now());
        match (self.resources[0], self.command.as_str(), self.failure.clone()) {
            (Resource::Balancer(id), "create_load_balancer", Some(_))
            | (Resource::Balancer(id), "delete_load_balancer", None) => cloud.remove_balancer(id),
            (Resource::Balancer(id), ..) => {
                cloud.balancers.entry(id).and_modify(|balancer| balancer.attaching = false);
            }
            (Resource::Certificate(id), _, failure) => {
                let issuance = failure.map_or(Issuance::Completed, |code| Issuance::Failed { code });
                cloud.certificates.entry(id).and_modify(|certificate| certificate.issuance = Some(issuance));
            }
            (Resource::Network(_), ..) => {}
        }
    }
}

#[derive(Default)]
pub struct Actions {
    pub all: BTreeMap<u64, Action>,
    running: Vec<u64>,
}

impl Actions {
    /// Ends the actions that are due, or with `early` all.
    pub fn settle(&mut self, cloud: &mut Cloud, early: bool) {
        let now = Instant::now();
        self.running.retain(|id| {
            let action = self.all.get_mut(id).expect("actions are never forgotten");
            if early || action.due <= now {
                action.finish(cloud);
            }
            action.finished.is_none()
        });
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub(super) fn holds(&self, resource: Resource) -> bool {
        self.running.iter().any(|id| self.all[id].resources.contains(&resource))
    }

    pub(super) fn require_idle(&self, resource: Resource) -> Result<()> {
        match resource {
            _ if !self.holds(resource) => Ok(()),
            Resource::Network(_) => Err(Error::conflict("network")),
            _ => Err(Error::new(423, "locked", "cannot perform operation because another action is running")),
        }
    }

    fn start(
        &mut self,
        id: u64,
        command: &str,
        resources: Vec<Resource>,
        time: Duration,
        failure: Option<String>,
    ) -> Value {
        let (started, due) = (Timestamp::now(), Instant::now() + time);
        self.running.push(id);
        let action = Action { id, command: command.into(), resources, started, due, finished: None, failure };
        self.all.entry(id).or_insert(action).render()
    }
}

impl Write<'_> {
    /// Starts this call's action. The first resource is the one it acts on.
    pub(super) fn start_action(&mut self, command: &str, resources: Vec<Resource>) -> Value {
        self.actions.start(self.cloud.allocator.id(), command, resources, self.action_time, self.failure.clone())
    }
}
