//! Invalidations that Redis did not take when they were made.

use redis_layers::Redis;
use redis_layers::cache::{Cache, LocalTier, WriteThrough};

use super::database::Database;
use super::{LONG, Purge, millis, output, tagged};
use crate::support::{Admin, Backend, FaultProxy, Link, PATIENCE, TestCluster, eventually};

/// Redis goes on serving reads and fills, and refuses every invalidation.
fn refuse_invalidations(backend: &Backend, refuses: bool) {
    let rule = if refuses { "-del" } else { "+del" };
    backend.run(("ACL", "SETUSER", "default", rule));
}

async fn until_gone(cache: &Cache<u64>, key: &str) {
    let is_gone = async || matches!(cache.get(key).await, Ok(None));
    eventually("the old value is gone", is_gone).await;
}

fn copying(redis: &Redis) -> Cache<u64> {
    tagged(redis).local_tier(LocalTier::new(1 << 20).ttl(LONG))
}

#[tokio::test]
async fn one_that_fails_in_an_outage_is_made_afterwards() {
    let backend = Backend::private().patient();
    let proxy = FaultProxy::to(&backend).await;
    let redis = proxy.backend().connect().await;
    let other = copying(&backend.connect().await);
    for purge in Purge::ALL {
        other.set("a:1", &1).await.unwrap();
        other.set("b:1", &1).await.unwrap();
        proxy.set(Link::Cut);
        // The debt outlives the cache that incurred it.
        assert!(purge.run(&tagged(&redis)).await.unwrap_err().is_outage());
        assert_eq!(other.get("a:1").await.unwrap(), Some(1));
        let report = redis.shutdown(millis(20)).await;
        assert_eq!(Vec::from_iter(report.unfinished()), [("cache", 1)]);

        proxy.set(Link::Healthy);
        assert!(redis.shutdown(PATIENCE).await.is_complete());
        until_gone(&other, "a:1").await;
        let is_spared = other.get("b:1").await.unwrap().is_some();
        assert_eq!(is_spared, !matches!(purge, Purge::Everything));
    }
}

#[tokio::test]
async fn a_write_that_cannot_reach_the_cache_removes_the_old_value_afterwards() {
    let backend = Backend::private();
    let proxy = FaultProxy::to(&backend).await;
    let other = tagged(&backend.clone().patient().connect().await);
    for (key, link) in [("refused", Link::Cut), ("timed out", Link::HalfOpen)] {
        let cache = tagged(&proxy.backend().connect().await);
        let through = WriteThrough::new(cache.clone(), Database::default());
        other.set(key, &1).await.unwrap();
        other.set("through", &1).await.unwrap();
        proxy.set(link);
        assert!(cache.set(key, &2).await.unwrap_err().is_outage());
        assert!(through.set("through", &2).await.unwrap_err().is_outage());
        proxy.set(Link::Healthy);
        until_gone(&other, key).await;
        until_gone(&other, "through").await;
    }
}

#[tokio::test]
async fn meanwhile_its_handle_neither_serves_nor_stores_the_old_value() {
    let backend = Backend::private().patient();
    let (redis, other) = (backend.connect().await, tagged(&backend.connect().await));
    // Not clones of each other.
    let (writer, reader) = (tagged(&redis), copying(&redis));
    for purge in Purge::ALL {
        let database = Database::with("a:1", 1);
        other.set("b:1", &1).await.unwrap();
        eventually("the local tier has it", async || {
            database.read(&reader, "a:1").await.unwrap();
            let reads = backend.calls("mget");
            reader.get("a:1").await.unwrap();
            backend.calls("mget") == reads
        })
        .await;
        database.put("a:1", 2);
        refuse_invalidations(&backend, true);
        purge.run(&writer).await.unwrap_err();
        assert_eq!(database.read(&reader, "a:1").await.unwrap(), Some(2));
        assert_eq!(other.get("a:1").await.unwrap(), Some(1));
        let is_spared = reader.get("b:1").await.unwrap().is_some();
        assert_eq!(is_spared, !matches!(purge, Purge::Everything));
        refuse_invalidations(&backend, false);
        assert!(redis.shutdown(PATIENCE).await.is_complete());

        let (hold, older) = database.slow_read(&reader, "a:1").await;
        refuse_invalidations(&backend, true);
        purge.run(&writer).await.unwrap_err();
        drop(hold);
        output(older).await;
        assert_eq!(reader.get("a:1").await.unwrap(), None, "{purge:?}");
        assert_eq!(other.get("a:1").await.unwrap(), None, "{purge:?}");
        refuse_invalidations(&backend, false);
        assert!(redis.shutdown(PATIENCE).await.is_complete());
    }
}

#[tokio::test]
async fn too_many_clear_the_cache() {
    let cluster = TestCluster::start();
    let backend = cluster.backend().patient();
    let (cache, other) = (backend.connect().await, backend.connect().await);
    let (cache, other) = (tagged(&cache), tagged(&other));
    cache.set("a:1", &1).await.unwrap();
    let set_rule = |rule| {
        (backend.masters()).for_each(|master| master.run(("ACL", "SETUSER", "default", rule)));
    };
    set_rule("-del");
    // A shard of a Cluster may be owed 1,024. These keys are all in that of `a:1`.
    let shard = |key: &str| crc16::State::<crc16::XMODEM>::calculate(key.as_bytes()) % 64;
    let keys = (0..).map(|number: u32| number.to_string());
    for (count, key) in (0..=1024).zip(keys.filter(|key| shard(key) == shard("a:1"))) {
        if count == 1024 {
            assert_eq!(cache.get("a:1").await.unwrap(), Some(1));
        }
        cache.invalidate(key).await.unwrap_err();
    }
    assert_eq!(cache.get("a:1").await.unwrap(), None);
    set_rule("+del");
    until_gone(&other, "a:1").await;
}

#[tokio::test]
async fn a_debt_does_not_keep_its_handle_alive() {
    let backend = Backend::private().patient();
    let cache = tagged(&backend.connect().await);
    refuse_invalidations(&backend, true);
    cache.clear().await.unwrap_err();
    drop(cache);
    eventually("the connections close", async || {
        !(backend.query::<String>(("CLIENT", "LIST"))).contains("name=redis-layers")
    })
    .await;
}
