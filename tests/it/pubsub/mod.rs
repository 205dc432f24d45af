//! Channels, patterns, topics and watched values.

mod databases;
mod delivery;
mod recovery;
mod sharded;
mod topics;
mod watched;

use redis_layers::pubsub::{Missed, Subscription};

use crate::support::{Admin, Backend, soon};

async fn next<T: 'static>(subscription: &mut Subscription<T>) -> Result<T, Missed> {
    let received = soon("a message", subscription.recv()).await;
    received.map(|message| message.into_value())
}

async fn expect_gap<T: std::fmt::Debug + 'static>(subscription: &mut Subscription<T>) {
    let item = next(subscription).await;
    assert!(matches!(item, Err(Missed::Gap)), "{item:?}");
}

/// The backend's channels that have a subscriber. `kind` is `CHANNELS` or `SHARDCHANNELS`.
fn channels(backend: &Backend, kind: &str) -> Vec<String> {
    let query = ("PUBSUB", kind, format!("{}:*", backend.prefix()));
    // Redis 6.2 does not know the second.
    let each = backend
        .masters()
        .map(|master| master.try_query::<Vec<String>>(&query));
    let all = each.flat_map(Result::unwrap_or_default);
    // Those of notices last as long as the connection.
    all.filter(|name| !name.contains(":origin1:")).collect()
}
