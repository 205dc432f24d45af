//! Sharded channels, and the plain ones that stand in for them on Redis 6.2.

use redis_layers::pubsub::Channel;

use super::{channels, expect_gap, next};
use crate::support::{Admin, Backend, TestCluster, eventually};

fn has_shards(backend: &Backend) -> bool {
    backend.try_query::<()>(("PUBSUB", "SHARDCHANNELS")).is_ok()
}

#[tokio::test]
async fn sharded_subscriptions_come_and_go_without_disturbing_others() {
    let backend = Backend::shared();
    let kind = if has_shards(&backend) {
        "SHARDCHANNELS"
    } else {
        "CHANNELS"
    };
    let plain = Channel::<u8>::new(&backend.connect().await, "news");
    let sharded = plain.clone().sharded();
    let address = format!("{}:shard1:news", backend.prefix());
    let mut bystander = plain.subscribe().await.unwrap();

    for round in 0..20 {
        let mut subscription = sharded.subscribe().await.unwrap();
        assert!(channels(&backend, kind).contains(&address));
        plain.publish(&(100 + round)).await.unwrap();
        sharded.publish(&round).await.unwrap();
        assert_eq!(next(&mut subscription).await.unwrap(), round);
        assert_eq!(next(&mut bystander).await.unwrap(), 100 + round);
        drop(subscription);
        // Some rounds subscribe again while the last one is still unsubscribing.
        if round % 2 == 1 {
            eventually("it is unsubscribed", async || {
                !channels(&backend, kind).contains(&address)
            })
            .await;
        } else {
            tokio::task::yield_now().await;
        }
    }
}

#[tokio::test]
async fn a_server_without_the_commands_gets_a_plain_channel() {
    let mut backend = Backend::private();
    if has_shards(&backend) {
        let hidden = ["SSUBSCRIBE", "SPUBLISH"].map(|name| ["--rename-command", name, &name[..3]]);
        backend = Backend::private_with(hidden.as_flattened());
    }
    let backend = backend.patient();
    let channel = Channel::<u8>::new(&backend.connect().await, "news").sharded();
    let mut subscription = channel.subscribe().await.unwrap();
    assert_eq!(channels(&backend, "CHANNELS"), ["rl:shard1:news"]);
    channel.publish(&1).await.unwrap();
    assert_eq!(next(&mut subscription).await.unwrap(), 1);
}

#[tokio::test]
async fn a_subscriber_follows_its_slot() {
    let cluster = TestCluster::start();
    let backend = cluster.backend().patient();
    let channel = Channel::<u8>::new(&backend.connect().await, "news").sharded();
    let mut subscription = channel.subscribe().await.unwrap();

    cluster.migrate(cluster.slot_of("rl:shard1:news"));
    if has_shards(&backend) {
        expect_gap(&mut subscription).await;
    }
    channel.publish(&1).await.unwrap();
    assert_eq!(next(&mut subscription).await.unwrap(), 1);
}
