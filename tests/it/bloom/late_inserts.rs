//! Inserts that Redis did not take when they were made.

use futures_util::FutureExt;
use redis_layers::Redis;
use redis_layers::bloom::BloomFilter;

use crate::support::{Admin, Backend, PATIENCE};

fn filter(redis: &Redis) -> BloomFilter {
    BloomFilter::new(redis, "late", 10_000, 1e-6).unwrap()
}

async fn built(backend: &Backend) -> BloomFilter {
    let filter = filter(&backend.connect().await);
    let rebuild = filter.begin_rebuild().await.unwrap();
    rebuild.finish().await.unwrap();
    filter
}

fn set_full(backend: &Backend, is_full: bool) {
    backend.run(("CONFIG", "SET", "maxmemory", u8::from(is_full)));
}

fn items(count: u32) -> Vec<String> {
    Vec::from_iter((0..count).map(|number| number.to_string()))
}

#[tokio::test]
async fn an_insert_that_failed_is_made_later_and_not_denied_meanwhile() {
    let backend = Backend::private().patient();
    let (redis, other, items) = (backend.connect().await, built(&backend).await, items(1000));
    set_full(&backend, true);
    let error = filter(&redis).insert_many(&items).await.unwrap_err();
    assert!(error.is_outage());
    let answers = filter(&redis).might_contain_many(&items).await.unwrap();
    assert!(!answers.contains(&false));
    assert!(!filter(&redis).might_contain("absent").await.unwrap());

    set_full(&backend, false);
    assert!(redis.shutdown(PATIENCE).await.is_complete());
    let answers = other.might_contain_many(&items).await.unwrap();
    assert!(!answers.contains(&false));
    assert!(!other.might_contain("absent").await.unwrap());
}

#[tokio::test]
async fn an_insert_that_is_cancelled_is_finished() {
    let backend = Backend::shared();
    let (redis, other, items) = (backend.connect().await, built(&backend).await, items(1000));
    assert!(filter(&redis).insert_many(&items).now_or_never().is_none());
    assert!(redis.shutdown(PATIENCE).await.is_complete());
    let answers = other.might_contain_many(&items).await.unwrap();
    assert!(!answers.contains(&false));
}

#[tokio::test]
async fn a_filter_that_has_missed_too_many_rules_nothing_out() {
    let backend = Backend::private().patient();
    let (redis, other) = (backend.connect().await, built(&backend).await);
    set_full(&backend, true);
    let filter = filter(&redis);
    filter.insert_many(items(280_000)).await.unwrap_err();
    assert!(redis.shutdown(PATIENCE).await.is_complete());
    assert!(!other.is_built().await.unwrap());
    assert!(other.might_contain("absent").await.unwrap());
}
