//! The transport: one HTTP/2 connection where the server offers it, and limits on every answer.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use bytes::Bytes;
use cloudseed_core::{
    provider::Fence,
    text::{clip, with_causes},
};
use http::{Method, StatusCode, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use rustls::{
    ClientConfig, RootCertStore,
    client::Resumption,
    crypto::{CryptoProvider, aws_lc_rs},
};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{ApiError, Fault, Kubeconfig, Validity, limits};

/// A silent connection is pinged after this long, and dropped if the ping takes as long again.
const PING: Duration = Duration::from_secs(8);
const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 1 << 20;

static CRYPTO: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));

#[derive(Clone)]
pub struct Client(Arc<Connection>);

struct Connection {
    http: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    base: String,
    token: Option<SecretString>,
    validity: Option<Validity>,
}

pub(crate) struct Request<'a> {
    pub method: Method,
    pub path: String,
    pub body: Option<(&'static str, Vec<u8>)>,
    pub fence: Option<&'a Fence>,
    pub timeout: Duration,
    pub limit: usize,
}

impl<'a> Request<'a> {
    pub fn get(path: impl Into<String>) -> Self {
        let (timeout, limit) = (limits::REQUEST_TIMEOUT, limits::OBJECT_BYTES);
        Self { method: Method::GET, path: path.into(), body: None, fence: None, timeout, limit }
    }

    pub fn with_body(method: Method, path: impl Into<String>, body: &impl serde::Serialize) -> Self {
        // An API server applies a strategic patch with less work than a plain merge patch.
        let kind = if method == Method::PATCH { "application/strategic-merge-patch+json" } else { "application/json" };
        Self { method, body: Some((kind, serde_json::to_vec(body).unwrap_or_default())), ..Self::get(path) }
    }

    pub fn behind(self, fence: &'a Fence) -> Self {
        Self { fence: Some(fence), ..self }
    }
}

/// The error object of the Kubernetes API.
#[derive(Deserialize)]
pub(crate) struct Status {
    pub code: u16,
    #[serde(default)]
    pub message: String,
}

impl Client {
    /// Connects at the first request.
    pub fn new(kubeconfig: Kubeconfig) -> Result<Self, String> {
        let validity = kubeconfig.validity();
        let mut roots = RootCertStore::empty();
        if roots.add_parsable_certificates(kubeconfig.authorities).0 == 0 {
            return Err("`certificate-authority-data` holds no usable certificate".to_owned());
        }
        let builder = ClientConfig::builder_with_provider(CRYPTO.clone())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(roots);
        let mut tls = match kubeconfig.certificate {
            Some((chain, key)) => builder
                .with_client_auth_cert(chain, key)
                .map_err(|error| format!("the client certificate and key cannot be used together: {error}"))?,
            None => builder.with_no_client_auth(),
        };
        // The one connection lives for hours, so a session cache would only cost memory.
        tls.resumption = Resumption::disabled();

        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(limits::CONNECT_TIMEOUT));
        // Pings need HTTP/2; this finds a dead peer behind a proxy that only speaks HTTP/1.1.
        tcp.set_keepalive(Some(PING));
        tcp.set_keepalive_interval(Some(PING));
        tcp.set_keepalive_retries(Some(2));
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_only()
            .with_server_name_resolver(FixedServerNameResolver::new(kubeconfig.server_name))
            .enable_all_versions()
            .wrap_connector(tcp);
        let http = legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            // The pool takes a connection that carries only watches for idle.
            .pool_idle_timeout(None)
            .pool_max_idle_per_host(2)
            .http2_keep_alive_interval(PING)
            .http2_keep_alive_timeout(PING)
            .http2_initial_stream_window_size(STREAM_WINDOW)
            .http2_initial_connection_window_size(CONNECTION_WINDOW)
            .build(connector);
        let base = kubeconfig.server.as_str().trim_end_matches('/').to_owned();
        Ok(Self(Arc::new(Connection { http, base, token: kubeconfig.token, validity })))
    }

    /// That of the kubeconfig's credentials.
    pub fn validity(&self) -> Option<Validity> {
        self.0.validity
    }

    pub(crate) async fn json<T: DeserializeOwned>(&self, request: Request<'_>) -> Result<T, ApiError> {
        let reply = self.fetch(request).await?;
        serde_json::from_slice(&reply.body).map_err(|_| self.undecodable(&reply))
    }

    /// The whole body of a successful answer.
    pub(crate) async fn fetch(&self, request: Request<'_>) -> Result<Reply, ApiError> {
        let line = self.line(&request);
        let _ticket = match request.fence.map(Fence::enter) {
            Some(None) => return Err(ApiError::new(Fault::Fenced, format!("{line} was not sent: no Lease"))),
            ticket => ticket,
        };
        let (timeout, limit) = (request.timeout, request.limit);
        // Boxed, so that the futures of an idle cluster do not each reserve room for a request.
        let exchange = Box::pin(async { collect(self.open(request, &line).await?, &line, limit).await });
        within(timeout, &line, exchange).await
    }

    /// The head of a successful answer.
    pub(crate) async fn open(&self, request: Request<'_>, line: &str) -> Result<http::Response<Incoming>, ApiError> {
        let mut builder = http::Request::builder()
            .method(request.method)
            .uri(format!("{}{}", self.0.base, request.path))
            .header(header::USER_AGENT, cloudseed_core::agent::user_agent())
            .header(header::ACCEPT, "application/json");
        if let Some(token) = &self.0.token {
            builder = builder.header(header::AUTHORIZATION, format!("Bearer {}", token.expose_secret()));
        }
        let built = match request.body {
            Some((kind, body)) => builder.header(header::CONTENT_TYPE, kind).body(Full::from(body)),
            None => builder.body(Full::default()),
        };
        let built = built.map_err(|error| ApiError::new(Fault::Rejected, format!("{line} is invalid: {error}")))?;
        let response = self.0.http.request(built).await.map_err(|error| unreachable(line, &error))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let reply = collect(response, line, limits::OBJECT_BYTES).await?;
        let fault = Fault::of_status(reply.status.as_u16());
        Err(match serde_json::from_slice::<Status>(&reply.body) {
            Ok(status) => {
                ApiError::new(fault, format!("{line} answered {}: {}", reply.status, self.quote(&status.message)))
            }
            // A proxy's 404 or 409 says nothing about the object.
            Err(_) if matches!(fault, Fault::Unreachable | Fault::Unauthorized | Fault::Forbidden) => {
                ApiError { fault, ..self.undecodable(&reply) }
            }
            Err(_) => self.undecodable(&reply),
        })
    }

    /// The method and URL, without the query, which differs from one try to the next.
    pub(crate) fn line(&self, request: &Request<'_>) -> String {
        format!("{} {}{}", request.method, self.0.base, request.path.split('?').next().unwrap_or_default())
    }

    pub(crate) fn undecodable(&self, reply: &Reply) -> ApiError {
        let start = self.quote(&String::from_utf8_lossy(&reply.body));
        let message = format!(
            "{} answered {} with a body that is not the Kubernetes API's; it begins: {start:?}",
            reply.line, reply.status
        );
        ApiError::new(Fault::Undecodable, message)
    }

    /// The server's text, safe to show.
    pub(crate) fn quote(&self, text: &str) -> String {
        match &self.0.token {
            Some(token) => clip(&text.replace(token.expose_secret(), "[redacted]"), 400),
            None => clip(text, 400),
        }
    }
}

pub(crate) struct Reply {
    pub line: String,
    pub status: StatusCode,
    pub body: Bytes,
}

async fn collect(response: http::Response<Incoming>, line: &str, limit: usize) -> Result<Reply, ApiError> {
    let status = response.status();
    match Limited::new(response.into_body(), limit).collect().await {
        Ok(body) => Ok(Reply { line: line.to_owned(), status, body: body.to_bytes() }),
        Err(error) if error.is::<LengthLimitError>() => Err(ApiError::new(
            Fault::OverLimit,
            format!("{line} answered with more than the limit of {} MiB", limit >> 20),
        )),
        Err(error) => Err(unreachable(line, &*error)),
    }
}

pub(crate) fn unreachable(line: &str, error: &(dyn std::error::Error + 'static)) -> ApiError {
    ApiError::new(Fault::Unreachable, format!("{line} failed: {}", clip(&with_causes(error), 400)))
}

pub(crate) async fn within<T>(
    timeout: Duration,
    line: &str,
    work: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let late = |_| ApiError::new(Fault::Unreachable, format!("{line} got no answer within {} s", timeout.as_secs()));
    tokio::time::timeout(timeout, work).await.map_err(late)?
}

/// Text as one path segment or query value.
pub(crate) fn escaped(text: &str) -> impl std::fmt::Display {
    const SPECIAL: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    percent_encoding::utf8_percent_encode(text, SPECIAL)
}
