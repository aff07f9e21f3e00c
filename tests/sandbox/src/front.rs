//! An HTTP/2 proxy before an API server, for the faults that a real one cannot be made to show.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::proxy::Listener;
use crate::{Api, Cluster, Identity};

type Body = UnsyncBoxBody<Bytes, io::Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiFault {
    /// Any request gets this status, and has no effect.
    Refuse(u16),
    /// A write to a path that contains this takes effect, and its stream is reset.
    LoseReply(&'static str),
}

struct Rule {
    fault: ApiFault,
    times: usize,
    hits: AtomicUsize,
}

/// An [`ApiFault`] in force, until this is dropped.
pub struct InjectedApiFault(Arc<Rule>);

impl InjectedApiFault {
    pub fn hits(&self) -> usize {
        self.0.hits.load(Ordering::SeqCst)
    }
}

struct Relay {
    server: Api,
    rules: Mutex<Vec<Arc<Rule>>>,
    /// Each open watch has a receiver.
    expiry: watch::Sender<()>,
}

/// The cluster's kubeconfigs trust it. It passes tokens on, but no client certificate.
pub struct Front {
    listener: Listener,
    relay: Arc<Relay>,
}

impl Front {
    pub async fn start(cluster: &Cluster) -> Self {
        let server = cluster.api_as(Identity::Refused);
        let relay = Arc::new(Relay { server, rules: Mutex::default(), expiry: watch::Sender::new(()) });
        let (acceptor, shared) = (cluster.access().pki.acceptor(&["h2"]), relay.clone());
        let listener = Listener::start(move |client| {
            let (acceptor, relay) = (acceptor.clone(), shared.clone());
            async move {
                client.set_nodelay(true)?;
                let client = TokioIo::new(acceptor.accept(client).await?);
                let service = service_fn(move |request| relay.clone().answer(request));
                let connection = http2::Builder::new(TokioExecutor::new()).serve_connection(client, service);
                connection.await.map_err(io::Error::other)
            }
        });
        Self { listener: listener.await, relay }
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    pub fn inject(&self, fault: ApiFault, times: usize) -> InjectedApiFault {
        let rule = Arc::new(Rule { fault, times, hits: AtomicUsize::new(0) });
        self.relay.rules.lock().push(rule.clone());
        InjectedApiFault(rule)
    }

    /// Ends every open watch with 410, as after a compaction, and returns how many there were.
    pub fn expire_watches(&self) -> usize {
        let open = self.relay.expiry.receiver_count();
        self.relay.expiry.send_replace(());
        open
    }
}

impl Relay {
    fn strike(&self, method: &Method, path: &str) -> Option<ApiFault> {
        let mut rules = self.rules.lock();
        rules.retain(|rule| Arc::strong_count(rule) > 1 && rule.hits.load(Ordering::SeqCst) < rule.times);
        let rule = rules.iter().find(|rule| match rule.fault {
            ApiFault::Refuse(_) => true,
            ApiFault::LoseReply(part) => method != Method::GET && path.contains(part),
        })?;
        rule.hits.fetch_add(1, Ordering::SeqCst);
        Some(rule.fault)
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> io::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        let fault = self.strike(&head.method, head.uri.path());
        if let Some(ApiFault::Refuse(code)) = fault {
            return reply(code, whole(status(code, "an injected fault").to_string().into()));
        }
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        let sent = self.server.request(head.method, target).headers(head.headers).body(body).send().await;
        let answer = sent.map_err(io::Error::other)?;
        if fault.is_some() {
            return Err(io::Error::other("the reply is lost"));
        }
        let code = answer.status().as_u16();
        if code == 200 && target.contains("watch=true") {
            return reply(code, events(answer, self.expiry.subscribe()));
        }
        reply(code, whole(answer.bytes().await.map_err(io::Error::other)?))
    }
}

fn reply(code: u16, body: Body) -> io::Result<Response<Body>> {
    Response::builder().status(code).header("content-type", "application/json").body(body).map_err(io::Error::other)
}

fn whole(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(io::Error::other).boxed_unsync()
}

fn status(code: u16, message: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": message})
}

/// Passes whole lines only, so that the expiry can come between any two.
fn events(answer: reqwest::Response, expiry: watch::Receiver<()>) -> Body {
    let frames = futures::stream::unfold(Some((answer, expiry, Vec::new())), |state| async {
        let (mut answer, mut expiry, mut pending) = state?;
        loop {
            let chunk = tokio::select! {
                chunk = answer.chunk() => chunk,
                _ = expiry.changed() => {
                    let event = json!({"type": "ERROR", "object": status(410, "too old resource version")});
                    return Some((Ok(Frame::data(Bytes::from(format!("{event}\n")))), None));
                }
            };
            match chunk {
                Ok(chunk) => pending.extend_from_slice(&chunk?),
                Err(error) => return Some((Err(io::Error::other(error)), None)),
            }
            if let Some(end) = pending.iter().rposition(|byte| *byte == b'\n') {
                let lines: Vec<u8> = pending.drain(..=end).collect();
                return Some((Ok(Frame::data(Bytes::from(lines))), Some((answer, expiry, pending))));
            }
        }
    });
    StreamBody::new(frames).boxed_unsync()
}
