//! The way of one request: the log, faults and the token around the API.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, Query, State},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::watch, time::sleep};

use crate::{Call, Fault, Flaw, World, api};

type Shared = Arc<Mutex<World>>;

pub(crate) async fn listen(world: Shared, running: watch::Receiver<()>) -> SocketAddr {
    let socket = TcpListener::bind("127.0.0.1:0").await.expect("a free port on loopback");
    let address = socket.local_addr().expect("a bound socket");
    let socket = socket.tap_io(|stream| drop(stream.set_nodelay(true)));
    let router = Router::new().fallback(handle).layer(DefaultBodyLimit::max(4 << 20));
    let server = axum::serve(socket, router.with_state((world, running.clone())));
    tokio::spawn(server.with_graceful_shutdown(stopped(running)).into_future());
    address
}

async fn stopped(mut running: watch::Receiver<()>) {
    while running.changed().await.is_ok() {}
}

async fn handle(State((world, running)): State<(Shared, watch::Receiver<()>)>, head: Parts, body: Bytes) -> Response {
    // A task of its own, so that the work goes on when the sender has gone.
    let work = tokio::spawn(async move {
        tokio::select! {
            response = process(&world, &head, &body) => response,
            () = stopped(running) => None,
        }
    });
    let lost = || Body::from_stream(futures::stream::iter([Err::<Bytes, _>("lost")])).into_response();
    work.await.ok().flatten().unwrap_or_else(lost)
}

async fn process(world: &Shared, head: &Parts, body: &[u8]) -> Option<Response> {
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let call = Call {
        at: Instant::now(),
        time: SystemTime::now(),
        method: head.method.to_string(),
        path: head.uri.path().to_owned(),
        user_agent: header("user-agent").to_owned(),
        body: serde_json::from_slice(body).unwrap_or_default(),
        status: None,
    };
    let (index, fault, admitted, races) = {
        let mut world = world.lock();
        world.calls.push(call.clone());
        let admitted = header("authorization") == format!("Bearer {}", world.token)
            || (world.store.has(Flaw::DeleteNeedsNoToken) && call.method == "DELETE");
        let races = world.store.has(Flaw::CreateRaces) && call.method == "PUT" && !world.store.exists(&call.path);
        (world.calls.len() - 1, world.injections.iter_mut().find_map(|i| i.strike(&call)), admitted, races)
    };
    if races {
        wait_for_a_twin(world, &call).await;
    }
    let serve = || {
        let query = Query::<HashMap<String, String>>::try_from_uri(&head.uri).map(|query| query.0).unwrap_or_default();
        let page = query.get("pageToken").map(String::as_str);
        reply(if admitted { world.lock().store.serve(&call, page, races) } else { api::error(401, "wrong token") })
    };
    let response = match fault {
        None => serve(),
        Some(Fault::Hang) => std::future::pending().await,
        Some(Fault::Delay(delay)) => {
            sleep(delay).await;
            serve()
        }
        Some(Fault::Raw(status, body)) => (code(status), body).into_response(),
        Some(Fault::Oversize) => {
            static BLANKS: [u8; 65_536] = [b' '; 65_536];
            Body::from_stream(futures::stream::repeat(Ok::<_, &str>(BLANKS.as_slice()))).into_response()
        }
        Some(Fault::Error { status, retry_after }) => {
            let mut response = reply(api::error(status, "an injected fault"));
            response.headers_mut().extend(retry_after.map(|wait| (axum::http::header::RETRY_AFTER, wait.into())));
            response
        }
        Some(Fault::LoseReply) => {
            serve();
            return None;
        }
    };
    world.lock().calls[index].status = Some(response.status().as_u16());
    Some(response)
}

/// Holds the window of [`Flaw::CreateRaces`] open, so that a race is hit on a busy machine too.
async fn wait_for_a_twin(world: &Shared, call: &Call) {
    for _ in 0..20 {
        sleep(Duration::from_millis(5)).await;
        if world.lock().calls.iter().filter(|other| other.method == "PUT" && other.path == call.path).count() > 1 {
            return;
        }
    }
}

fn reply((status, body): api::Reply) -> Response {
    (code(status), Json(body)).into_response()
}

fn code(status: u16) -> StatusCode {
    StatusCode::from_u16(status).expect("a valid status")
}
