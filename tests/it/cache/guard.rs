use redis_layers::Redis;
use redis_layers::bloom::BloomFilter;
use redis_layers::cache::{WriteBehind, WriteThrough, Writer};

use super::database::Database;
use super::{LONG, numbers};
use crate::support::{Admin, Backend};

async fn filter_of(redis: &Redis, keys: &[&str]) -> BloomFilter {
    let filter = BloomFilter::new(redis, "keys", 1000, 1e-6).unwrap();
    let mut rebuild = filter.begin_rebuild().await.unwrap();
    rebuild.insert_many(keys).await.unwrap();
    rebuild.finish().await.unwrap();
    filter
}

#[tokio::test]
async fn absent_keys_cost_no_load_and_no_memory() {
    let backend = Backend::shared();
    let redis = backend.connect().await;
    let cache = numbers(&redis).guard(filter_of(&redis, &["real"]).await);
    let (database, keys) = (Database::with("real", 1), backend.keys());
    for key in 0..100 {
        assert_eq!(database.read(&cache, &key.to_string()).await.unwrap(), None);
    }
    assert_eq!((database.loads(), backend.keys()), (0, keys));
    assert_eq!(database.read(&cache, "real").await.unwrap(), Some(1));
}

#[tokio::test]
async fn a_filter_that_is_unbuilt_or_evicted_hides_nothing() {
    let backend = Backend::shared();
    let (redis, database) = (backend.connect().await, Database::with("real", 1));
    let cache = numbers(&redis).guard(BloomFilter::new(&redis, "keys", 1000, 0.01).unwrap());
    assert_eq!(database.read(&cache, "real").await.unwrap(), Some(1));

    filter_of(&redis, &["real"]).await;
    for key in backend.keys() {
        backend.run(("DEL", key));
    }
    assert_eq!(database.read(&cache, "real").await.unwrap(), Some(1));
}

#[tokio::test]
async fn every_way_to_write_tells_the_filter() {
    let (redis, database) = (Backend::shared().connect().await, Database::default());
    let cache = numbers(&redis).guard(filter_of(&redis, &[]).await);
    database.put("set", 1);
    cache.set("set", &1).await.unwrap();
    database.put("invalidated", 1);
    cache.invalidate("invalidated").await.unwrap();
    cache
        .write_then_invalidate("aside", database.write("aside", &1))
        .await
        .unwrap();
    let through = WriteThrough::new(cache.clone(), database.clone());
    through.set("through", &1).await.unwrap();

    cache.clear().await.unwrap();
    for key in ["set", "invalidated", "aside", "through"] {
        assert_eq!(through.get(key).await.unwrap(), Some(1), "{key}");
    }
}

#[tokio::test]
async fn a_rebuild_does_not_hide_a_pending_write() {
    let (redis, database) = (Backend::shared().connect().await, Database::default());
    let cache = numbers(&redis).guard(filter_of(&redis, &[]).await);
    database.set_down(true);
    let behind = WriteBehind::builder(cache, database.clone())
        .interval(LONG)
        .start()
        .unwrap();
    behind.set("new", &1).await.unwrap();
    filter_of(&redis, &[]).await;
    assert_eq!(behind.get("new").await.unwrap(), Some(1));
    assert_eq!(
        (behind.get("absent").await.unwrap(), database.loads()),
        (None, 0)
    );

    database.set_down(false);
    behind.flush().await.unwrap();
    assert_eq!(behind.get("new").await.unwrap(), Some(1));
}
