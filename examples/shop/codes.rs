//! A voucher that works once, on whichever copy it is presented.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use redis_layers::Redis;
use redis_layers::codes::OneTimeLinks;
use serde_json::{Value, json};

use crate::problem::{Answer, Problem};

/// Each is worth a discount, in percent.
type Vouchers = OneTimeLinks<u8>;

pub(crate) fn routes(redis: &Redis) -> Router {
    Router::new()
        .route("/codes", post(issue))
        .route("/codes/{code}/redeem", post(redeem))
        .with_state(Vouchers::new(redis, "vouchers").ttl(Duration::from_secs(60)))
}

async fn issue(State(vouchers): State<Vouchers>) -> Answer<Json<Value>> {
    Ok(Json(json!({ "code": vouchers.issue(&10).await? })))
}

async fn redeem(State(vouchers): State<Vouchers>, Path(code): Path<String>) -> Answer<Json<Value>> {
    let gone = Problem::Refused(
        StatusCode::NOT_FOUND,
        "that code is used, expired or unknown",
    );
    let percent = vouchers.redeem(&code).await?.ok_or(gone)?;
    Ok(Json(json!({ "percent": percent })))
}
