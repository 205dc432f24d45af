//! `soft_timeout` and `refresh_ahead`.

use std::time::Duration;

use redis_layers::cache::{Cache, LocalTier};
use redis_layers::{ErrorKind, Redis};

use super::database::Database;
use super::{LONG, Purge, make_stale, millis, numbers, output, tagged, two};
use crate::support::{Backend, PATIENCE, eventually, join_all};

fn impatient(redis: &Redis) -> Cache<u64> {
    tagged(redis).stale_if_error(LONG).soft_timeout(millis(20))
}

/// The value 1 is due for a refresh after 6 ms, and any other long after the test.
fn eager(redis: &Redis) -> Cache<u64> {
    let ttl = |_: &str, &value: &u64| (value != 1).then_some(100_000 * LONG);
    tagged(redis).ttl_from(ttl).refresh_ahead(0.999_99)
}

async fn until_cached(cache: &Cache<u64>, key: &str, value: u64) {
    eventually("the new value is cached", async || {
        cache.get(key).await.unwrap() == Some(value)
    })
    .await;
}

#[tokio::test]
async fn a_slow_load_goes_on_while_all_get_the_stale_value() {
    let backend = Backend::shared();
    let (redis, database) = (backend.connect().await, Database::with("k", 2));
    let (a, b) = (impatient(&redis), impatient(&backend.connect().await));
    make_stale(&a, "k", 1).await;
    let (hold, first) = database.slow_read(&a, "k").await;
    assert_eq!(output(first).await, Some(1));
    for read in join_all(
        [&a, &b]
            .repeat(20)
            .into_iter()
            .map(|cache| database.read(cache, "k")),
    )
    .await
    {
        assert_eq!(read.unwrap(), Some(1));
    }
    // Those who only waited have left no task behind.
    let report = redis.shutdown(millis(10)).await;
    assert_eq!(Vec::from_iter(report.unfinished()), [("cache", 1)]);

    drop(hold);
    assert!(redis.shutdown(PATIENCE).await.is_complete());
    assert_eq!((b.get("k").await.unwrap(), database.loads()), (Some(2), 1));
}

#[tokio::test]
async fn a_load_that_is_in_time_gives_the_new_value() {
    let cache = impatient(&Backend::shared().connect().await).soft_timeout(LONG);
    make_stale(&cache, "k", 1).await;
    assert_eq!(
        Database::with("k", 2).read(&cache, "k").await.unwrap(),
        Some(2)
    );
}

#[tokio::test]
async fn a_soft_timeout_shorter_than_a_round_trip_still_refreshes() {
    let cache = impatient(&Backend::shared().connect().await).soft_timeout(Duration::ZERO);
    make_stale(&cache, "k", 1).await;
    Database::with("k", 2).read(&cache, "k").await.unwrap();
    until_cached(&cache, "k", 2).await;
}

#[tokio::test]
async fn a_soft_timeout_never_gives_an_invalidated_value() {
    let soft_timeout = millis(1000);
    let cache = impatient(&Backend::shared().connect().await).soft_timeout(soft_timeout);
    let database = Database::with("k", 2);
    make_stale(&cache, "k", 1).await;
    let hold = database.hold();
    let (source, same) = (database.clone(), cache.clone());
    let load = async move |keys| {
        same.invalidate("k").await?;
        source.load_many(keys).await
    };
    let release = async {
        eventually("the load begins", async || database.loads() == 1).await;
        tokio::time::sleep(soft_timeout + millis(200)).await;
        drop(hold);
    };
    let (read, ()) = tokio::join!(cache.get_or_load_many(["k"], load), release);
    assert_eq!(read.unwrap(), [Some(2)]);
}

#[tokio::test]
async fn an_invalidation_beats_a_load_that_outlived_its_caller() {
    for purge in Purge::ALL {
        let backend = Backend::shared();
        let (redis, database) = (backend.connect().await, Database::with("a:1", 2));
        let (a, b) = (impatient(&redis), impatient(&backend.connect().await));
        make_stale(&a, "a:1", 1).await;
        let (hold, read) = database.slow_read(&a, "a:1").await;
        assert_eq!(output(read).await, Some(1));
        purge.run(&b).await.unwrap();
        drop(hold);
        assert!(redis.shutdown(PATIENCE).await.is_complete());
        assert_eq!(b.get("a:1").await.unwrap(), None, "{purge:?}");
    }
}

#[tokio::test]
async fn many_keys_get_stale_values_only_if_all_that_are_missing_have_one() {
    let (a, b) = two(&Backend::shared(), impatient).await;
    let database = Database::default();
    for key in ["x", "y", "z"] {
        make_stale(&a, key, 1).await;
        database.put(key, 2);
    }
    let (first_hold, with_new_key) = database.slow_read_many(&a, &["z", "new"]).await;
    let (second_hold, all_stale) = database.slow_read_many(&a, &["x", "y"]).await;
    assert_eq!(output(all_stale).await, [Some(1); 2]);
    assert_eq!(
        output(database.read_many(&b, &["z", "y"])).await,
        [Some(1); 2]
    );
    drop((first_hold, second_hold));
    assert_eq!(output(with_new_key).await, [Some(2), None]);
    until_cached(&b, "y", 2).await;
    assert_eq!(database.loads(), 2);
}

#[tokio::test]
async fn a_value_in_use_is_replaced_once_before_it_expires() {
    let backend = Backend::shared();
    let handles = [backend.connect().await, backend.connect().await];
    let caches = [
        eager(&handles[0]),
        eager(&handles[1]).local_tier(LocalTier::new(1 << 20)),
    ];
    let database = Database::with("k", 2);
    caches[0].set("k", &1).await.unwrap();
    let read_all = async || {
        let reads = caches
            .iter()
            .cycle()
            .take(20)
            .map(|cache| database.read(cache, "k"));
        Vec::from_iter(join_all(reads).await.into_iter().map(Result::unwrap))
    };
    let hold = database.hold();
    eventually("a refresh begins", async || {
        read_all().await == [Some(1); 20] && database.loads() > 0
    })
    .await;
    assert_eq!(read_all().await, [Some(1); 20]);
    drop(hold);
    eventually("all have the new value", async || {
        read_all().await == [Some(2); 20]
    })
    .await;
    for redis in &handles {
        assert!(redis.shutdown(PATIENCE).await.is_complete());
    }
    assert_eq!(database.loads(), 1);
}

#[tokio::test]
async fn keys_that_are_due_are_refreshed_together() {
    let redis = Backend::shared().connect().await;
    let cache = eager(&redis).stale_while_revalidate(LONG);
    let database = Database::default();
    let keys = ["due", "stale", "young"];
    keys.iter().for_each(|key| database.put(key, 3));
    cache.set("young", &2).await.unwrap();
    cache.set("due", &1).await.unwrap();
    make_stale(&cache, "stale", 1).await;
    tokio::time::sleep(millis(20)).await;
    assert_eq!(
        output(database.read_many(&cache, &keys)).await,
        [Some(1), Some(1), Some(2)]
    );
    assert!(redis.shutdown(PATIENCE).await.is_complete());
    assert_eq!(
        cache.get_many(keys).await.unwrap(),
        [Some(3), Some(3), Some(2)]
    );
    assert_eq!(database.batch_loads(), [["due", "stale"]]);
}

#[tokio::test]
async fn an_early_refresh_that_fails_or_is_invalidated_stores_nothing() {
    let backend = Backend::shared();
    let (redis, database) = (backend.connect().await, Database::with("k", 2));
    let (a, b) = (eager(&redis), eager(&backend.connect().await));
    a.set("k", &1).await.unwrap();
    database.set_down(true);
    eventually("a refresh fails", async || {
        assert_eq!(database.read(&a, "k").await.unwrap(), Some(1));
        database.loads() > 0
    })
    .await;
    assert!(redis.shutdown(PATIENCE).await.is_complete());

    database.set_down(false);
    let (hold, read) = database.slow_read(&a, "k").await;
    assert_eq!(output(read).await, Some(1));
    b.invalidate("k").await.unwrap();
    drop(hold);
    assert!(redis.shutdown(PATIENCE).await.is_complete());
    assert_eq!(b.get("k").await.unwrap(), None);
}

#[tokio::test]
async fn options_that_cannot_work_are_refused() {
    let redis = Backend::shared().connect().await;
    for (cache, cause) in [
        (numbers(&redis).soft_timeout(millis(1)), "stale_if_error"),
        (
            impatient(&redis).stale_while_revalidate(LONG),
            "stale_if_error",
        ),
        (
            (numbers(&redis).stale_if_error(LONG)).stale_while_revalidate(LONG),
            "no effect",
        ),
        (numbers(&redis).refresh_ahead(1.0), "refresh_ahead"),
        (numbers(&redis).refresh_ahead(-0.1), "refresh_ahead"),
        (numbers(&redis).refresh_ahead(f64::NAN), "refresh_ahead"),
    ] {
        let error = cache.validate().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(cause), "{error}");
    }
}
