//! The Cloud API: authentication, the budget, and which code answers which call.

pub(crate) mod actions;
mod balancers;
pub(crate) mod budget;
pub(crate) mod catalog;
mod certificates;
mod error;
mod labels;
mod listing;
pub(crate) mod networks;
mod reads;
pub(crate) mod render;
mod services;
mod targets;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use self::actions::Actions;
use self::error::{Error, Result};
use crate::faults::{Fault, Injection};
use crate::model::Cloud;
use crate::robot::Account;
use crate::server::Reply;
use crate::simulator::World;
use crate::traffic::Call;

pub(crate) fn answer(world: &mut World, call: &Call, injection: Option<&Injection>) -> Reply {
    let mut reply = authenticated(world, call, injection).unwrap_or_else(Reply::from);
    reply.headers.push(("X-Correlation-Id", format!("{:016x}", call.serial)));
    reply
}

fn authenticated(world: &mut World, call: &Call, injection: Option<&Injection>) -> Result<Reply> {
    let token = world.tokens.get(&call.token).filter(|token| !token.revoked);
    let token = token.ok_or_else(|| Error::new(401, "unauthorized", "unable to authenticate"))?;
    let project = world.projects[token.project].settled();
    let fault = injection.map(|injection| &injection.fault);

    let result = if !project.budget.spend() {
        Err(Error::new(429, "rate_limit_exceeded", "limit of requests per hour reached"))
    } else if let Some(Fault::Error { status, code }) = fault {
        Err(Error::new(*status, code, "injected fault"))
    } else if !call.is_write() {
        let cloud = injection.and_then(|injection| injection.past.get(&token.project)).unwrap_or(&project.cloud);
        let skipped = if let Some(Fault::Skip(id)) = fault { Some(*id) } else { None };
        reads::answer(cloud, &project.actions, call, skipped).map(|body| Reply::json(200, body))
    } else if token.read_only {
        Err(Error::new(401, "token_readonly", "the token is only allowed to perform GET requests"))
    } else {
        let mut write = Write {
            call,
            cloud: &mut project.cloud,
            actions: &mut project.actions,
            robot: &world.robot.accounts[project.robot_account],
            action_time: if let Some(Fault::SlowAction(time)) = fault { *time } else { world.action_time },
            failure: if let Some(Fault::FailAction(code)) = fault { Some(code.clone()) } else { None },
        };
        write.answer()
    };
    let mut reply = result.unwrap_or_else(Reply::from);
    reply.headers = project.budget.headers();
    Ok(reply)
}

/// A call that changes something, with all that it may touch.
struct Write<'a> {
    call: &'a Call,
    cloud: &'a mut Cloud,
    actions: &'a mut Actions,
    robot: &'a Account,
    action_time: Duration,
    /// The error code that this call's action will end with.
    failure: Option<String>,
}

impl Write<'_> {
    fn answer(&mut self) -> Result<Reply> {
        let call = self.call;
        let (status, body) = match (call.method.as_str(), call.segments().as_slice()) {
            ("POST", ["load_balancers"]) => (201, balancers::create(self)?),
            ("PUT", ["load_balancers", id]) => (200, balancers::update(self, id)?),
            ("DELETE", ["load_balancers", id]) => (201, balancers::delete(self, id)?),
            ("POST", ["load_balancers", id, "actions", command]) => (201, balancers::act(self, id, command)?),
            ("POST", ["networks", id, "actions", command]) => (201, networks::act(self, id, command)?),
            ("POST", ["certificates"]) => (201, certificates::create(self)?),
            ("PUT", ["certificates", id]) => (200, certificates::update(self, id)?),
            ("POST", ["certificates", id, "actions", "retry"]) => (201, certificates::retry(self, id)?),
            ("DELETE", ["certificates", id]) => return certificates::delete(self, id).map(|()| Reply::bare(204)),
            _ => return Err(Error::not_found("endpoint")),
        };
        Ok(Reply::json(status, body))
    }

    fn body<T: DeserializeOwned>(&self) -> Result<T> {
        match &self.call.body {
            body @ Value::Object(_) => T::deserialize(body).map_err(|error| Error::invalid("body", error)),
            _ => Err(Error::new(400, "json_error", "the body must be a JSON object, sent as application/json")),
        }
    }
}

fn find<'a, T>(items: &'a BTreeMap<u64, T>, id: &str, kind: &str) -> Result<&'a T> {
    id.parse().ok().and_then(|id| items.get(&id)).ok_or_else(|| Error::not_found(kind))
}

/// Overwrites a field with what a request gave for it, if anything.
fn set<T>(field: &mut T, given: Option<T>) {
    if let Some(value) = given {
        *field = value;
    }
}
