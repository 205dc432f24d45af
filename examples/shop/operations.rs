//! What an operator watches.

use std::time::Duration;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};
use redis_layers::{Redis, Result};
use serde_json::{Value, json};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

/// Call it before connecting, so that nothing goes unrecorded.
pub(crate) fn record_metrics() -> Result<PrometheusHandle, BuildError> {
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let recorded = metrics.clone();
    // Histograms keep every sample until this runs.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            recorded.run_upkeep();
        }
    });
    Ok(metrics)
}

pub(crate) fn routes(redis: &Redis, metrics: PrometheusHandle) -> Router {
    Router::new()
        .route("/metrics", get(async move || metrics.render()))
        .route("/healthz", get(health))
        .with_state(redis.clone())
}

async fn health(State(redis): State<Redis>) -> Result<Json<Value>> {
    let latency = redis.health().await?.latency();
    Ok(Json(json!({ "redis_ms": latency.as_secs_f64() * 1000.0 })))
}
