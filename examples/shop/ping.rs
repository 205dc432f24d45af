//! A route with a rate limit.

use axum::routing::get;
use axum::{Json, Router};
use redis_layers::rate_limit::{Algorithm, Decision, Usage};
use redis_layers::{Key, OnFailure, Quota, RateLimitLayer, Redis};
use serde_json::{Value, json};

pub(crate) fn routes(redis: &Redis, client: Key) -> Router {
    let quota = Quota::per_minute(20).algorithm(Algorithm::SlidingLog);
    let limit = RateLimitLayer::new(redis, "ping", quota, client);
    // At no cost, the layer only looks.
    let look = limit.clone().cost(0).on_failure(OnFailure::Refuse);
    Router::new()
        .route("/api/ping", get(ping).route_layer(limit))
        .route("/api/quota", get(quota_left).route_layer(look))
}

/// Without Redis, each instance counts by itself.
async fn ping(decision: Decision) -> Json<Value> {
    Json(json!({ "remaining": decision.tightest().map(Usage::remaining) }))
}

async fn quota_left(decision: Decision) -> Json<Value> {
    let remaining = decision.tightest().map(Usage::remaining);
    let retry_after = decision.reset_after().as_secs_f64().ceil();
    Json(json!({ "remaining": remaining, "retry_after": retry_after }))
}
