//! News from any copy to every browser. A browser that reconnects gets what it has missed.

use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{KeepAlive, Sse};
use axum::routing::get;
use axum::{Json, Router};
use futures_util::StreamExt;
use redis_layers::Redis;
use redis_layers::pubsub::{MessageId, Topic};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::problem::Answer;

#[derive(Clone)]
struct News {
    topic: Topic<String>,
    /// Ends the streams, which a graceful shutdown would wait for.
    stopping: CancellationToken,
}

/// A page that opens a new stream cannot set `Last-Event-ID`, so it may give the ID here.
#[derive(Deserialize)]
struct Resume {
    after: Option<MessageId>,
}

pub(crate) fn routes(redis: &Redis, stopping: CancellationToken) -> Router {
    let topic = Topic::new(redis, "news").history(1000);
    Router::new()
        .route("/news", get(follow).post(publish))
        .route("/news/latest", get(latest))
        .with_state(News { topic, stopping })
}

async fn publish(State(news): State<News>, text: String) -> Answer<()> {
    news.topic.publish(&text).await?;
    Ok(())
}

/// The ID after which a page that has had no news yet goes on.
async fn latest(State(news): State<News>) -> Answer<Json<MessageId>> {
    Ok(Json(news.topic.last_id().await?))
}

async fn follow(
    State(news): State<News>,
    Query(resume): Query<Resume>,
    headers: HeaderMap,
) -> Answer<impl IntoResponse> {
    let last_seen = MessageId::from_last_event_id(&headers)?.or(resume.after);
    let subscription = news.topic.subscribe_after(last_seen).await?;
    let events = subscription.into_events(|text| text);
    let events = events.take_until(news.stopping.cancelled_owned());
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}
