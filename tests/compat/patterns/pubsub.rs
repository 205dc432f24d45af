use tokio::time::timeout;

use crate::support::{HOUR, PATIENCE, SIZES, Server, text, until};

#[tokio::test]
async fn a_watcher_follows_the_value_that_the_other_sets() {
    let server = Server::start().await;
    let (first, second) = each_version!(server, |redis| {
        let value = layers::pubsub::WatchedValue::<String>::new(&redis, "banner");
        value.refresh_interval(HOUR).max_value_size(1 << 20)
    });
    first.set(&text(1)).await.unwrap();
    assert!(!second.set_if_absent(&text(2)).await.unwrap());
    let watcher = second.watch().await.unwrap();
    assert_eq!(watcher.current().as_deref(), Some(&text(1)));

    for value in SIZES.map(text) {
        first.set(&value).await.unwrap();
        let has_arrived = async || watcher.current().as_deref() == Some(&value);
        until("the value has arrived", has_arrived).await;
    }
    assert!(first.remove().await.unwrap());
    until("the value is gone", async || watcher.current().is_none()).await;
}

#[tokio::test]
async fn a_subscriber_gets_what_the_other_publishes() {
    let server = Server::start().await;
    let (first, second) = each_version!(server, |redis| {
        layers::pubsub::Channel::<String>::new(&redis, "rooms").child("lobby")
    });
    let mut subscription = second.subscribe().await.unwrap();
    first.publish(&text(100)).await.unwrap();
    let message = timeout(PATIENCE, subscription.recv()).await.unwrap();
    assert_eq!(*message.unwrap().value(), text(100));
}
