use std::time::{Duration, Instant};

use redis_layers::Redis;
use redis_layers::cache::{Cache, LocalTier};

use super::database::Database;
use super::{LONG, Purge, entry_key, millis, tagged, two};
use crate::support::{Admin, Backend, FaultProxy, Link, TestCluster, eventually};

/// Only a push can remove a copy.
fn trusting(redis: &Redis) -> Cache<u64> {
    tagged(redis).local_tier(LocalTier::new(1 << 20).ttl(LONG).max_lag(LONG))
}

/// Reads until the value comes without Redis: behind the cache's back, the entry is away meanwhile.
async fn copy(backend: &Backend, cache: &Cache<u64>, key: &str) {
    let entry = entry_key(backend, &key.replace(':', "%3A"));
    let aside = format!("{entry}:aside");
    eventually("the local tier has a copy", async || {
        cache.get(key).await.unwrap().unwrap();
        backend.run(("RENAME", &entry, &aside));
        let is_copied = cache.get(key).await.unwrap().is_some();
        backend.run(("RENAME", &aside, &entry));
        is_copied
    })
    .await;
}

#[tokio::test]
async fn every_change_is_pushed_to_other_replicas() {
    let backend = Backend::shared();
    let (writer, reader) = (
        tagged(&backend.connect().await),
        trusting(&backend.connect().await),
    );
    for purge in Purge::ALL {
        writer.set("a:1", &1).await.unwrap();
        copy(&backend, &reader, "a:1").await;
        writer.set("a:1", &2).await.unwrap();
        eventually("the set arrives", async || {
            reader.get("a:1").await.unwrap() == Some(2)
        })
        .await;
        copy(&backend, &reader, "a:1").await;
        purge.run(&writer).await.unwrap();
        eventually("the purge arrives", async || {
            reader.get("a:1").await.unwrap().is_none()
        })
        .await;
    }
}

#[tokio::test]
async fn a_replica_reads_its_own_writes() {
    let backend = Backend::shared();
    let cache = trusting(&backend.connect().await);
    cache.set("a:1", &0).await.unwrap();
    copy(&backend, &cache, "a:1").await;
    for (value, purge) in (1..100).zip(Purge::ALL.into_iter().cycle()) {
        for value in [value, value + 1000] {
            cache.set("a:1", &value).await.unwrap();
            assert_eq!(cache.get_many(["a:1"; 2]).await.unwrap(), [Some(value); 2]);
        }
        purge.run(&cache).await.unwrap();
        assert_eq!(cache.get("a:1").await.unwrap(), None);
    }
}

#[tokio::test]
async fn an_invalidated_load_does_not_reach_the_local_tier() {
    for purge in Purge::ALL {
        let backend = Backend::shared();
        let (a, b) = two(&backend, trusting).await;
        b.set("warm", &0).await.unwrap();
        copy(&backend, &a, "warm").await;
        let (hold, read) = Database::with("a:1", 1).slow_read(&a, "a:1").await;
        purge.run(&b).await.unwrap();
        drop(hold);
        read.await.unwrap().unwrap();
        assert_eq!(a.get("a:1").await.unwrap(), None, "{purge:?}");
    }
}

#[tokio::test]
async fn a_reply_that_an_invalidation_overtook_is_not_kept() {
    let backend = Backend::private().patient();
    let (writer, reader) = (
        tagged(&backend.connect().await),
        trusting(&backend.connect().await),
    );
    for purge in Purge::ALL {
        writer.set("a:1", &1).await.unwrap();
        writer.set("warm", &1).await.unwrap();
        copy(&backend, &reader, "warm").await;

        // Redis answers this read, which is not polled again until the purge has been pushed.
        let reads = backend.calls("mget");
        let mut read = Box::pin(reader.get("a:1"));
        while backend.calls("mget") == reads {
            assert!(futures_util::poll!(&mut read).is_pending());
            tokio::task::yield_now().await;
            std::thread::sleep(millis(20));
        }
        purge.run(&writer).await.unwrap();
        writer.invalidate("warm").await.unwrap();
        eventually("both arrive", async || {
            reader.get("warm").await.unwrap().is_none()
        })
        .await;
        read.await.unwrap();
        assert_eq!(reader.get("a:1").await.unwrap(), None, "{purge:?}");
    }
}

#[tokio::test]
async fn copies_are_not_trusted_once_the_feed_is_silent() {
    let backend = Backend::private();
    let proxy = FaultProxy::to(&backend).await;
    let max_lag = Duration::from_secs(1);
    let tier = LocalTier::new(1 << 20).ttl(LONG).max_lag(max_lag);
    let reader = tagged(&proxy.backend().clone().patient().connect().await).local_tier(tier);
    let writer = tagged(&backend.clone().patient().connect().await);
    writer.set("k", &1).await.unwrap();
    copy(&backend, &reader, "k").await;

    proxy.set(Link::HalfOpen);
    writer.set("k", &2).await.unwrap();
    let silent_since = Instant::now();
    tokio::time::sleep_until((silent_since + max_lag).into()).await;
    assert!(futures_util::poll!(Box::pin(reader.get("k"))).is_pending());
}

#[tokio::test]
async fn on_a_cluster_a_message_lost_between_nodes_costs_max_lag_at_most() {
    let backend = TestCluster::start().backend().patient();
    let max_lag = Duration::from_secs(1);
    let tier = LocalTier::new(1 << 20).ttl(LONG).max_lag(max_lag);
    let reader = tagged(&backend.connect().await).local_tier(tier);
    reader.set("k", &1).await.unwrap();
    copy(&backend, &reader, "k").await;

    // To a subscriber whose own node answers, this is an invalidation that the bus dropped.
    backend.run(("DEL", entry_key(&backend, "k")));
    tokio::time::sleep(max_lag).await;
    assert_eq!(reader.get("k").await.unwrap(), None);
}

#[tokio::test]
async fn what_was_missed_while_unsubscribed_is_not_served_afterwards() {
    let backend = Backend::private().patient();
    let proxy = FaultProxy::to(&backend).await;
    let reader = trusting(&proxy.backend().connect().await);
    let writer = tagged(&backend.connect().await);
    writer.set("k", &1).await.unwrap();
    copy(&backend, &reader, "k").await;

    proxy.set(Link::Cut);
    let subscribers = || backend.query::<Vec<String>>(("PUBSUB", "CHANNELS")).len();
    eventually("the feed is cut", async || subscribers() == 0).await;
    writer.set("k", &2).await.unwrap();
    assert_eq!(reader.get("k").await.unwrap(), Some(1), "within max_lag");
    proxy.set(Link::Healthy);
    eventually("the copy goes", async || {
        matches!(reader.get("k").await, Ok(Some(2)))
    })
    .await;
}

#[tokio::test]
async fn a_copy_ends_with_its_entry_or_the_tiers_ttl() {
    let backend = Backend::shared();
    let redis = backend.connect().await;
    let cache = trusting(&redis).stale_if_error(LONG);
    cache.set("warm", &1).await.unwrap();
    copy(&backend, &cache, "warm").await;
    cache.set_with_ttl("k", &1, millis(300)).await.unwrap();
    eventually("it is stale", async || {
        cache.get("k").await.unwrap().is_none()
    })
    .await;

    let cache = tagged(&redis).local_tier(LocalTier::new(1 << 20).ttl(millis(1000)));
    copy(&backend, &cache, "warm").await;
    backend.run(("DEL", entry_key(&backend, "warm")));
    eventually("the copy ends", async || {
        cache.get("warm").await.unwrap().is_none()
    })
    .await;
}

#[tokio::test]
async fn the_tier_is_bounded_in_bytes() {
    let backend = Backend::private().patient();
    let tier = LocalTier::new(100_000).max_lag(LONG);
    let cache = Cache::new(&backend.connect().await, "texts", LONG).local_tier(tier);
    let keys: Vec<_> = (0..500).map(|key| key.to_string()).collect();
    let load = || async { Ok::<_, std::io::Error>(Some("x".repeat(10_000))) };
    for key in &keys {
        cache.get_or_load(key, load).await.unwrap();
    }
    backend.run("FLUSHALL");
    let copies = async || {
        cache
            .get_many(&keys)
            .await
            .unwrap()
            .into_iter()
            .flatten()
            .count()
    };
    eventually("at most ten fit", async || copies().await <= 10).await;
    assert!(copies().await > 0);
}

#[tokio::test]
async fn a_handle_that_cannot_subscribe_is_refused() {
    let backend = Backend::private();
    let manager = bb8_redis::RedisConnectionManager::new(backend.url()).unwrap();
    let pool = bb8::Pool::builder().build(manager).await.unwrap();
    let cache = trusting(&backend.builder().with_pool(pool).unwrap());
    let error = cache.get("k").await.unwrap_err();
    assert_eq!(error.kind(), redis_layers::ErrorKind::Config);
    assert!(error.to_string().contains("subscriber_url"));
    assert_eq!(
        cache.validate().unwrap_err().kind(),
        redis_layers::ErrorKind::Config
    );
}

#[tokio::test]
async fn a_handle_whose_subscription_is_refused_reads_redis_every_time() {
    let backend = Backend::private().patient();
    backend.run(("ACL", "SETUSER", "default", "-subscribe"));
    let reader = trusting(&backend.connect().await);
    let writer = tagged(&backend.connect().await);
    for value in 0..20 {
        writer.set("k", &value).await.unwrap();
        assert_eq!(reader.get("k").await.unwrap(), Some(value));
    }
}
