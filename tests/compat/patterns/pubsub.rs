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

#[tokio::test]
async fn on_another_database_each_hears_the_other_too() {
    let server = Server::start().await;
    // A Cluster has only database 0.
    let database = if server.url().contains("+cluster") {
        0
    } else {
        1
    };
    let url = format!("{}/{database}", server.url_for(module_path!()));
    server.run::<()>(("ACL", "SETUSER", "pubsub", "+select"));
    macro_rules! open {
        ($layers:ident) => {{
            use super::$layers as layers;
            let redis = layers::Redis::builder().timeout(PATIENCE);
            let redis = redis.connect(&url).await.unwrap();
            let channel = layers::pubsub::Channel::<u8>::new(&redis, "rooms");
            let topic = layers::pubsub::Topic::<u8>::new(&redis, "news");
            ([channel.clone(), channel.sharded()], topic)
        }};
    }
    let (first, second) = (open!(first), open!(second));
    for (publisher, subscriber) in first.0.iter().zip(&second.0) {
        let mut subscription = subscriber.subscribe().await.unwrap();
        publisher.publish(&1).await.unwrap();
        let message = timeout(PATIENCE, subscription.recv()).await.unwrap();
        assert_eq!(*message.unwrap().value(), 1);
    }
    let mut subscription = second.1.subscribe().await.unwrap();
    first.1.publish(&2).await.unwrap();
    let message = timeout(PATIENCE, subscription.recv()).await.unwrap();
    assert_eq!(message.unwrap().1, 2);
}
