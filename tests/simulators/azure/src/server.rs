//! The HTTP side: logging, latency, holds and the faults that act on the connection.

use std::time::Instant;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, Uri};
use axum::response::Response;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::arm;
use crate::error::ArmError;
use crate::faults::{Effect, Fault, Gate};
use crate::id::{Kind, key, root};
use crate::json::{guid, remove};
use crate::log::Request;
use crate::message::{Call, Reply};
use crate::state::Shared;

const MAX_BODY_BYTES: usize = 4 << 20;

/// Serves until the sender of `stop` is dropped.
pub(crate) async fn serve(listener: TcpListener, shared: Shared, stop: watch::Receiver<()>) {
    let router = axum::Router::new().fallback(handle).layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
    let serving = axum::serve(listener, router.with_state((shared, stop.clone())));
    serving.with_graceful_shutdown(stopped(stop)).await.expect("axum retries a failed accept");
}

async fn stopped(mut stop: watch::Receiver<()>) {
    while stop.changed().await.is_ok() {}
}

/// A logged request. A write counts as in flight for as long as this lives.
struct Arrival {
    shared: Shared,
    number: u64,
    written: Option<String>,
    effect: Option<Effect>,
    gate: Option<Gate>,
}

impl Drop for Arrival {
    fn drop(&mut self) {
        if let Some(resource) = self.written.take() {
            self.shared.lock().writers.entry(resource).or_default().waiting -= 1;
        }
    }
}

async fn handle(
    State((shared, stop)): State<(Shared, watch::Receiver<()>)>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let path = uri.path().trim_end_matches('/').to_owned();
    let query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
    let call = Call { method: method.to_string(), kind: Kind::of(&path), path, query, headers, body };
    let arrival = admit(shared, &call);
    if matches!(arrival.effect, Some(Effect { fault: Fault::Hang, .. })) {
        stopped(stop).await;
        return broken_connection();
    }
    // In a task of its own, because a cloud carries out what it has received even if the caller goes away.
    let work = tokio::spawn(async move {
        tokio::select! {
            response = carry_out(arrival, call) => response,
            () = stopped(stop) => broken_connection(),
        }
    });
    work.await.unwrap_or_else(|_| broken_connection())
}

fn admit(shared: Shared, call: &Call) -> Arrival {
    let mut state = shared.lock();
    let (principal, body) = if call.kind == Kind::Token {
        let mut form = json!(call.form());
        remove(&mut form, "client_secret");
        remove(&mut form, "client_assertion");
        (form["client_id"].as_str().map(key), form)
    } else {
        let principal = state.entra.token(call).map(|token| token.client_id.clone());
        (principal, serde_json::from_slice(&call.body).unwrap_or_default())
    };
    let request = Request {
        received: Instant::now(),
        principal: principal.unwrap_or_default(),
        user_agent: call.header("user-agent").into(),
        method: call.method.clone(),
        path: call.path.clone(),
        kind: call.kind,
        query: call.query.clone(),
        if_match: Some(call.header("if-match").to_owned()).filter(|etag| !etag.is_empty()),
        body,
        status: None,
        error_code: None,
    };
    let written = request.is_write().then(|| root(&call.path));
    if let Some(resource) = &written {
        let running = usize::from(state.operations.is_running(resource));
        let writers = state.writers.entry(resource.clone()).or_default();
        writers.waiting += 1;
        writers.peak = writers.peak.max(writers.waiting + running);
    }
    let effect = state.faults.iter_mut().find_map(|fault| fault.fire(&request));
    state.gates.retain(|gate| !gate.arrived.is_closed());
    let gate = state.gates.iter().position(|gate| gate.select.matches(&request)).map(|at| state.gates.remove(at));
    if let Some(gate) = &gate {
        gate.arrived.send_replace(Some(request.clone()));
    }
    state.requests_received += 1;
    let number = state.requests_received;
    state.log.insert(number, request);
    drop(state);
    Arrival { shared, number, written, effect, gate }
}

async fn carry_out(arrival: Arrival, call: Call) -> Response {
    if let Some(gate) = &arrival.gate {
        gate.arrived.closed().await;
    }
    let fault = arrival.effect.as_ref().map(|effect| &effect.fault);
    let mut delay = arrival.shared.lock().settings.latency;
    if let Some(Fault::Delay(extra)) = fault {
        delay += *extra;
    }
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    let mut state = arrival.shared.lock();
    let lifetime = state.settings.token_lifetime;
    let mut reply = match fault {
        Some(Fault::Error(error)) if call.kind == Kind::Token => {
            let body = json!({"error": error.code, "error_description": error.message});
            Reply::json(error.status, body).with("retry-after", error.retry_after)
        }
        Some(Fault::Error(error)) => error.clone().into(),
        Some(Fault::FailLaterPage) => ArmError::new(500, "InternalServerError", "Injected failure of a page.").into(),
        _ if call.kind == Kind::Token => state.entra.issue(&call, lifetime),
        _ => arm::handle(&mut state, &call, arrival.effect.as_ref()),
    };
    if let Some(logged) = state.log.get_mut(&arrival.number) {
        let error = &reply.body["error"];
        logged.status = Some(reply.status);
        logged.error_code = error["code"].as_str().or(error.as_str()).map(str::to_owned);
    }
    let vary_case = state.settings.vary_case;
    drop(state);
    if vary_case {
        crate::resources::render::vary_case(&mut reply.body, &mut fastrand::Rng::with_seed(arrival.number));
    }
    match fault {
        Some(Fault::LoseReply) => broken_connection(),
        _ => respond(reply.with("x-ms-request-id", Some(guid(arrival.number)))),
    }
}

fn respond(reply: Reply) -> Response {
    let mut response = Response::builder().status(reply.status);
    for (name, value) in reply.headers {
        response = response.header(name, value);
    }
    let response = match reply.body {
        Value::Null => response.body(Body::empty()),
        body => response.header("content-type", "application/json; charset=utf-8").body(body.to_string().into()),
    };
    response.unwrap_or_else(|_| broken_connection())
}

/// A body that fails makes the server drop the connection.
fn broken_connection() -> Response {
    let failure = futures::stream::iter([Err::<Bytes, _>(std::io::Error::other("reply lost"))]);
    let mut response = Response::new(Body::from_stream(failure));
    *response.status_mut() = axum::http::StatusCode::BAD_GATEWAY;
    response
}
