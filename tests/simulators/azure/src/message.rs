//! A request and its reply, apart from the transport.

use std::collections::BTreeMap;

use axum::body::Bytes;
use axum::http::HeaderMap;
use serde_json::Value;

use crate::error::ArmError;
use crate::id::Kind;

pub(crate) struct Call {
    pub method: String,
    pub path: String,
    pub kind: Kind,
    pub query: BTreeMap<String, String>,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Call {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub fn form(&self) -> BTreeMap<String, String> {
        url::form_urlencoded::parse(&self.body).into_owned().collect()
    }
}

pub(crate) struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    /// `Null` is no body.
    pub body: Value,
}

impl Reply {
    pub fn json(status: u16, body: Value) -> Self {
        let etag = body["etag"].as_str().map(str::to_owned);
        Self { status, headers: Vec::new(), body }.with("etag", etag)
    }

    pub fn with(mut self, header: &str, value: Option<impl ToString>) -> Self {
        self.headers.extend(value.map(|value| (header.to_owned(), value.to_string())));
        self
    }
}

impl From<ArmError> for Reply {
    fn from(error: ArmError) -> Self {
        Self::json(error.status, error.body()).with("retry-after", error.retry_after)
    }
}
