//! News from any copy to every browser, through pub/sub.

use std::convert::Infallible;

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::routing::get;
use futures_util::StreamExt;
use redis_layers::pubsub::Channel;
use redis_layers::{Redis, Result};
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
struct News {
    channel: Channel<String>,
    /// Ends the streams, which a graceful shutdown would wait for.
    stopping: CancellationToken,
}

pub(crate) fn routes(redis: &Redis, stopping: CancellationToken) -> Router {
    let channel = Channel::new(redis, "news");
    Router::new()
        .route("/news", get(follow).post(publish))
        .with_state(News { channel, stopping })
}

async fn publish(State(news): State<News>, text: String) -> Result<()> {
    // An event has one kind of line break.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    news.channel.publish(&text).await
}

async fn follow(State(news): State<News>) -> Result<impl IntoResponse> {
    let events = news.channel.subscribe().await?.map(|received| {
        Ok::<Event, Infallible>(match received {
            Ok(message) => Event::default().data(message.value()),
            Err(missed) => Event::default().event("missed").data(missed.to_string()),
        })
    });
    let events = events.take_until(news.stopping.cancelled_owned());
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}
