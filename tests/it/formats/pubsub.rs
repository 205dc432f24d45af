//! The names of channels, and the stored form of a watched value.

use std::time::Duration;

use redis_layers::ErrorKind;
use redis_layers::pubsub::{Channel, Pattern, WatchedValue};

use crate::support::{Admin, Backend, eventually, soon};

#[tokio::test]
async fn messages_are_bare_json_on_these_channels() {
    let backend = Backend::shared();
    let redis = backend.connect().await;
    let channel = Channel::<Vec<u8>>::new(&redis, "rooms").child("a:b");
    let subscriptions = [
        channel.subscribe().await.unwrap(),
        Pattern::new(&redis, "rooms:*").subscribe().await.unwrap(),
        channel.sharded().subscribe().await.unwrap(),
    ];
    backend.run((
        "PUBLISH",
        format!("{}:pubsub1:rooms:a%3Ab", backend.prefix()),
        "[1,2]",
    ));
    let sharded = format!("{}:shard1:rooms%3Aa%253Ab", backend.prefix());
    if backend
        .try_query::<()>(("SPUBLISH", &sharded, "[1,2]"))
        .is_err()
    {
        backend.run(("PUBLISH", &sharded, "[1,2]"));
    }
    for mut subscription in subscriptions {
        let message = soon("the message", subscription.recv()).await.unwrap();
        assert_eq!(
            (message.channel(), &message.value()[..]),
            ("rooms:a%3Ab", &[1, 2][..])
        );
    }
}

#[tokio::test]
async fn a_stored_value_is_read_and_watched() {
    let backend = Backend::shared();
    let key = format!("{}:watch1:limits", backend.prefix());
    backend.run(("HSET", &key, "format", "1", "value", "[1]"));
    let value = WatchedValue::<Vec<u8>>::new(&backend.connect().await, "limits");
    let mut watcher = value.refresh_interval(Duration::MAX).watch().await.unwrap();
    assert_eq!(*watcher.current().unwrap(), [1]);

    eventually("the key's name is subscribed to", async || {
        backend
            .masters()
            .any(|master| master.query::<bool>(("PUBLISH", &key, "")))
    })
    .await;
    backend.run(("HSET", &key, "value", "[2]"));
    backend.run(("PUBLISH", &key, ""));
    assert_eq!(*soon("the change", watcher.changed()).await.unwrap(), [2]);
}

#[tokio::test]
async fn a_later_format_is_left_alone() {
    let backend = Backend::shared();
    let key = format!("{}:watch1:limits", backend.prefix());
    backend.run(("HSET", &key, "format", "2", "value", "later"));
    let value = WatchedValue::<u8>::new(&backend.connect().await, "limits");

    let errors = [
        value.get().await.err(),
        value.set(&1).await.err(),
        value.remove().await.err(),
    ];
    for error in errors {
        assert_eq!(error.unwrap().kind(), ErrorKind::UnknownFormat);
    }
    assert_eq!(backend.query::<String>(("HGET", &key, "value")), "later");
}
