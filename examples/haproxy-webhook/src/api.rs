//! The routes of the contract.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use anyhow::Context;
use axum::{
    Json, Router,
    extract::{Path, Query, Request, State, rejection::JsonRejection},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    Options, config,
    model::{API_VERSION, Balancer, EnsureRequest, Refusal},
    store::Store,
};

/// A page ends once it is this large, so that one more balancer of 2 MiB still fits the contract's 4 MiB.
const PAGE_BYTES: usize = 1 << 20;

type Answer = Result<Json<Value>, Refusal>;
type Key = Path<(String, String)>;

pub fn router(store: Arc<Store>) -> Router {
    let name = concat!("haproxy-webhook ", env!("CARGO_PKG_VERSION"));
    Router::new()
        .route("/v1/info", get(async move || Json(json!({"apiVersion": API_VERSION, "name": name}))))
        .route("/v1/clusters/{cluster}/balancers", get(list))
        .route("/v1/clusters/{cluster}/balancers/{service}", get(read).put(ensure).delete(delete))
        .layer(middleware::from_fn_with_state(store.clone(), authenticate))
        .with_state(store)
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"apiVersion": API_VERSION, "message": self.1}))).into_response()
    }
}

pub async fn tokens(options: &Options) -> anyhow::Result<Vec<String>> {
    let path = &options.token_file;
    let text = tokio::fs::read_to_string(path).await.with_context(|| format!("read {}", path.display()))?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    Ok(lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned).collect())
}

async fn authenticate(State(store): State<Arc<Store>>, request: Request, next: Next) -> Result<Response, Refusal> {
    let tokens = tokens(&store.options).await.map_err(|error| Refusal::internal(&error))?;
    let given =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    // Comparing digests takes a time that says nothing about the token.
    if !given.is_some_and(|given| tokens.iter().any(|token| Sha256::digest(token) == Sha256::digest(given))) {
        return Err(Refusal(StatusCode::UNAUTHORIZED, "the token is missing or wrong".to_owned()));
    }
    Ok(next.run(request).await)
}

async fn list(
    State(store): State<Arc<Store>>,
    Path(cluster): Path<String>,
    Query(query): Query<BTreeMap<String, String>>,
) -> Json<Value> {
    let all = store.balancers();
    let start = query.get("pageToken").map_or(Bound::Unbounded, Bound::Included);
    let rest = all.get(&cluster).into_iter().flat_map(|own| own.range::<String, _>((start, Bound::Unbounded)));
    let (mut items, mut bytes, mut next) = (Vec::new(), 0, "");
    for (service, balancer) in rest {
        if bytes >= PAGE_BYTES {
            next = service;
            break;
        }
        let item = document(&store.options, &cluster, service, Some(balancer));
        bytes += item.to_string().len();
        items.push(item);
    }
    Json(json!({"apiVersion": API_VERSION, "clusterID": cluster, "items": items, "nextPageToken": next}))
}

async fn read(State(store): State<Arc<Store>>, Path((cluster, service)): Key) -> Json<Value> {
    let all = store.balancers();
    Json(document(&store.options, &cluster, &service, all.get(&cluster).and_then(|own| own.get(&service))))
}

async fn ensure(
    State(store): State<Arc<Store>>,
    Path((cluster, service)): Key,
    body: Result<Json<EnsureRequest>, JsonRejection>,
) -> Answer {
    let Json(request) = body.map_err(|rejection| Refusal(StatusCode::BAD_REQUEST, rejection.body_text()))?;
    if request.api_version != API_VERSION {
        return Err(Refusal(StatusCode::BAD_REQUEST, format!("apiVersion must be {API_VERSION}")));
    }
    to_the_end(async move {
        let balancer = store.ensure(&cluster, &service, request).await?;
        Ok(Json(document(&store.options, &cluster, &service, Some(&balancer))))
    })
    .await
}

async fn delete(State(store): State<Arc<Store>>, Path((cluster, service)): Key) -> Answer {
    to_the_end(async move {
        store.delete(&cluster, &service).await?;
        Ok(Json(document(&store.options, &cluster, &service, None)))
    })
    .await
}

/// A caller that hangs up must not cut a reload short.
async fn to_the_end(change: impl Future<Output = Answer> + Send + 'static) -> Answer {
    tokio::spawn(change).await.map_err(|error| Refusal::internal(&error.into()))?
}

fn document(options: &Options, cluster: &str, service: &str, balancer: Option<&Balancer>) -> Value {
    let Some(Balancer { addresses, spec }) = balancer else {
        return json!({"apiVersion": API_VERSION, "clusterID": cluster, "serviceUID": service, "state": "Absent"});
    };
    let addresses: Vec<Value> = addresses.iter().map(|ip| json!({"ip": ip, "ipMode": "Proxy"})).collect();
    let mut outside = spec.backends.iter().filter(|backend| !config::is_allowed_backend(backend.ip, options));
    let warning = outside.next().map(|first| {
        let count = 1 + outside.count();
        format!("backends outside the allowed networks get no traffic: {count}, such as {}", first.ip)
    });
    json!({
        "apiVersion": API_VERSION, "clusterID": cluster, "serviceUID": service, "state": "Ready",
        "addresses": addresses, "spec": spec, "warning": warning.unwrap_or_default(),
    })
}
