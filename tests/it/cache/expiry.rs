use std::time::Duration;

use redis_layers::ErrorKind;
use redis_layers::cache::Cache;

use super::database::Database;
use super::{LONG, entry_key, make_stale, millis, numbers, two};
use crate::support::{Admin, Backend, eventually, join_all};

#[tokio::test]
async fn an_expired_value_is_loaded_again() {
    let cache = Cache::new(&Backend::shared().connect().await, "brief", millis(100));
    let database = Database::with("k", 1);
    assert_eq!(database.read(&cache, "k").await.unwrap(), Some(1));
    database.put("k", 2);
    eventually("it expires", async || {
        database.read(&cache, "k").await.unwrap() == Some(2)
    })
    .await;
}

#[tokio::test]
async fn jitter_spreads_expiry_and_never_lengthens_it() {
    let backend = Backend::shared();
    let cache = numbers(&backend.connect().await);
    for key in 0..40 {
        cache.set(key.to_string(), &1).await.unwrap();
    }
    let entries = backend.keys().into_iter().filter(|key| key.contains(":e:"));
    let mut ttls: Vec<u64> = entries.map(|key| backend.query(("TTL", key))).collect();
    ttls.sort_unstable();
    assert!(
        ttls[0] >= 510 && ttls[39] <= 600 && ttls[39] - ttls[0] >= 30,
        "{ttls:?}"
    );
}

#[tokio::test]
async fn absence_is_cached_briefly() {
    let backend = Backend::shared();
    let (redis, database) = (backend.connect().await, Database::default());
    let cache = Cache::new(&redis, "numbers", LONG).stale_if_error(LONG);
    let patient = cache.clone().absent_ttl(Duration::from_secs(100));
    assert_eq!(database.read(&patient, "k").await.unwrap(), None);
    assert_eq!(
        (
            database.read(&patient, "k").await.unwrap(),
            database.loads()
        ),
        (None, 1)
    );
    assert!((1..=100).contains(&backend.query::<i64>(("TTL", entry_key(&backend, "k")))));
    database.put("k", 1);
    patient.invalidate("k").await.unwrap();
    assert_eq!(database.read(&patient, "k").await.unwrap(), Some(1));

    let (forgetful, database) = (cache.absent_ttl(Duration::ZERO), Database::default());
    assert_eq!(database.read(&forgetful, "new").await.unwrap(), None);
    database.put("new", 1);
    assert_eq!(database.read(&forgetful, "new").await.unwrap(), Some(1));
}

#[tokio::test]
async fn a_stale_value_is_served_while_one_replica_refreshes() {
    let (a, b) = two(&Backend::shared(), |redis| {
        numbers(redis).stale_while_revalidate(LONG)
    })
    .await;
    make_stale(&a, "k", 1).await;
    let database = Database::with("k", 2);
    let hold = database.hold();
    for _ in 0..5 {
        for read in join_all(
            [&a, &b]
                .repeat(20)
                .into_iter()
                .map(|c| database.read(c, "k")),
        )
        .await
        {
            assert_eq!(read.unwrap(), Some(1));
        }
    }
    drop(hold);
    eventually("it is refreshed", async || {
        database.read(&b, "k").await.unwrap() == Some(2)
    })
    .await;
    assert_eq!(database.loads(), 1);
}

#[tokio::test]
async fn a_refresh_that_finds_nothing_ends_the_stale_value() {
    let cache = numbers(&Backend::shared().connect().await).stale_while_revalidate(LONG);
    let database = Database::default();
    for (key, cache) in [
        ("a", cache.clone()),
        ("b", cache.absent_ttl(Duration::ZERO)),
    ] {
        make_stale(&cache, key, 1).await;
        eventually("it is gone", async || {
            database.read(&cache, key).await.unwrap().is_none()
        })
        .await;
    }
}

#[tokio::test]
async fn a_stale_value_is_served_only_when_the_loader_fails() {
    let cache = numbers(&Backend::shared().connect().await).stale_if_error(LONG);
    make_stale(&cache, "k", 1).await;
    let database = Database::with("k", 2);
    database.set_down(true);
    assert_eq!(database.read(&cache, "k").await.unwrap(), Some(1));
    database.set_down(false);
    assert_eq!(database.read(&cache, "k").await.unwrap(), Some(2));
}

#[tokio::test]
async fn a_value_invalidated_during_the_failing_load_is_not_served() {
    let (a, b) = two(&Backend::shared(), |redis| {
        numbers(redis).stale_if_error(LONG)
    })
    .await;
    make_stale(&a, "k", 1).await;
    let database = Database::default();
    database.set_down(true);
    let (hold, read) = database.slow_read(&a, "k").await;
    b.invalidate("k").await.unwrap();
    drop(hold);
    assert_eq!(
        read.await.unwrap().unwrap_err().kind(),
        ErrorKind::Application
    );
}

#[tokio::test]
async fn each_stale_period_ends_on_its_own() {
    let cache = numbers(&Backend::shared().connect().await);
    let cache = cache
        .stale_while_revalidate(millis(1))
        .stale_if_error(millis(400));
    make_stale(&cache, "k", 1).await;
    let database = Database::default();
    database.set_down(true);
    eventually("the error shows", async || {
        database.read(&cache, "k").await.is_err()
    })
    .await;
}
