//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use tokio::net::TcpListener;

use crate::operator::Operator;

pub async fn serve(listener: TcpListener, operator: Arc<Operator>) -> std::io::Result<()> {
    let router = Router::new()
        .route("/metrics", get(metrics))
        // A restart mends nothing that is outside the process, so being able to answer is the whole test.
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(readiness));
    axum::serve(listener, router.with_state(operator)).await
}

async fn metrics(State(operator): State<Arc<Operator>>) -> impl IntoResponse {
    let content_type = [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    let page = operator.metrics.encode(
        &operator.replicas.me,
        operator.replicas.is_leader(),
        operator.health.troubles().is_empty(),
    );
    page.map(|text| (content_type, text)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn readiness(State(operator): State<Arc<Operator>>) -> (StatusCode, String) {
    match operator.health.troubles() {
        troubles if troubles.is_empty() => (StatusCode::OK, "ok\n".to_owned()),
        troubles => (StatusCode::SERVICE_UNAVAILABLE, troubles.join("\n") + "\n"),
    }
}
