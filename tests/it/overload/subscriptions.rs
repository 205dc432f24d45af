//! Many subscriptions, and slow ones.

use std::time::Duration;

use redis_layers::pubsub::{Channel, Topic, WatchedValue};

use super::{Bystanders, KIB, Raw};
use crate::support::{Admin, Backend, FaultProxy, Link, soon, try_join_all};

#[tokio::test]
async fn thousands_subscribe_at_once_over_a_long_link() {
    let proxy = FaultProxy::to(&Backend::private()).await;
    let redis = proxy.backend().connect().await;
    let bystanders = Bystanders::on(&redis).await;
    proxy.set(Link::Delayed(Duration::from_millis(160)));
    let rooms = Channel::<u32>::new(&redis, "rooms");
    let rooms = Vec::from_iter((0..5000).map(|room| rooms.child(&room.to_string())));
    let subscribing = try_join_all(rooms.iter().map(Channel::subscribe));
    let mut subscriptions = bystanders.beside(subscribing).await.unwrap();

    rooms[4999].publish(&7).await.unwrap();
    let message = soon("the message", subscriptions[4999].recv()).await;
    assert_eq!(*message.unwrap().value(), 7);
}

#[tokio::test]
async fn a_large_watched_value_is_fetched_once_for_many_readers() {
    let backend = Backend::private();
    let redis = backend.connect().await;
    let bystanders = Bystanders::on(&redis).await;
    let (watched, value) = (
        WatchedValue::with_codec(&redis, "w", Raw),
        vec![5; 900 * KIB],
    );
    watched.set(&value).await.unwrap();
    let reads = try_join_all((0..256).map(|_| watched.get()));
    let values = bystanders.beside(reads).await.unwrap();
    assert!(values.iter().all(|read| read.as_ref() == Some(&value)));
    let sent: usize = backend.info("total_net_output_bytes").unwrap();
    assert!(sent < 32 * value.len(), "Redis sent {sent} bytes");
}

#[tokio::test]
async fn ten_thousand_idle_topics_share_one_connection() {
    let backend = Backend::private().patient();
    let rooms = Topic::<u32>::new(&backend.connect().await, "rooms");
    let rooms = Vec::from_iter((0..10_000).map(|room| rooms.child(&room.to_string())));
    let mut subscriptions = try_join_all(rooms.iter().map(Topic::subscribe))
        .await
        .unwrap();
    let connections: usize = backend.info("connected_clients").unwrap();
    assert!(connections < 10, "{connections} connections");

    let reads = backend.calls("hmget");
    let id = rooms[9999].publish(&7).await.unwrap();
    assert_eq!(
        soon("the message", subscriptions[9999].recv())
            .await
            .unwrap(),
        (id, 7)
    );
    assert_eq!(
        backend.calls("hmget"),
        reads + 1,
        "only the publisher reads"
    );
}

#[tokio::test]
async fn a_crowd_that_resumes_together_shares_its_reads() {
    let backend = Backend::private();
    let redis = backend.connect().await;
    let bystanders = Bystanders::on(&redis).await;
    let (topic, value) = (Topic::with_codec(&redis, "t", Raw), vec![5; 900 * KIB]);
    let start = topic.last_id().await.unwrap();
    topic.publish(&value).await.unwrap();
    let resume = async |_| {
        let received = topic.subscribe_after(Some(start)).await?.recv().await;
        redis_layers::Result::<bool>::Ok(received.unwrap().1 == value)
    };
    let outcomes = bystanders.beside(try_join_all((0..256).map(resume))).await;
    assert_eq!(outcomes.unwrap(), [true; 256]);
    let sent: usize = backend.info("total_net_output_bytes").unwrap();
    assert!(sent < 32 * value.len(), "Redis sent {sent} bytes");
}
