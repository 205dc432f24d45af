//! A seat is held for a few seconds, whatever becomes of the copy that took it.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{delete, post};
use axum::{Json, Router};
use redis_layers::Redis;
use redis_layers::lock::Locker;
use serde_json::{Value, json};

use crate::problem::{self, Answer, Problem};

const HOLD: Duration = Duration::from_secs(5);
const OVER: Problem = Problem::Refused(StatusCode::NOT_FOUND, "that hold is over");

pub(crate) fn routes(redis: &Redis) -> Router {
    Router::new()
        .route("/seats/{id}/hold", post(hold))
        .route("/holds/{hold}", delete(release))
        .with_state(Locker::new(redis, "seats"))
}

/// A seat that is taken gives `Busy`, which is a 409.
async fn hold(State(seats): State<Locker>, Path(seat): Path<String>) -> Answer<Json<Value>> {
    let hold = seats.hold([problem::name(&seat)?], HOLD).await?;
    Ok(Json(json!({ "hold": hold })))
}

async fn release(State(seats): State<Locker>, Path(text): Path<String>) -> Answer<()> {
    let hold = text.parse().map_err(|_| OVER)?;
    seats.release_hold(&hold).await?.then_some(()).ok_or(OVER)
}
