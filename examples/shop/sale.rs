//! A sale that three visitors at a time may see.

use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::routing::{get, post};
use axum::{Json, Router};
use redis_layers::waiting_room::WaitingRoom;
use redis_layers::{Redis, WaitingRoomLayer};
use serde_json::json;

use crate::problem::Answer;

/// Short, so that the demo moves.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn routes(redis: &Redis) -> Router {
    let room = WaitingRoom::new(redis, "sale", 3)
        .idle_timeout(TIMEOUT)
        .line_timeout(TIMEOUT);
    // The demo runs on plain HTTP. Behind TLS, keep the default cookie.
    let layer = WaitingRoomLayer::from_room(room).secure_cookie(false);
    let offer = get(async || Json(json!({ "offer": "tea at half price" })));
    Router::new()
        .route("/sale", offer.route_layer(layer.clone()))
        .route("/sale/leave", post(leave).with_state(layer))
}

/// It is outside the layer, so that those who wait can leave too.
async fn leave(State(layer): State<WaitingRoomLayer>, headers: HeaderMap) -> Answer<()> {
    layer.leave(&headers).await?;
    Ok(())
}
