use std::error::Error as _;
use std::time::Duration;

use redis_layers::cache::{Cache, LocalTier, ReadThrough, WriteBehind, WriteThrough};
use redis_layers::{BoxError, Codec, ErrorKind, Redis};

use super::database::Database;
use super::{LONG, entry_key, millis, numbers, tagged, two};
use crate::support::{Admin, Backend, FaultProxy, eventually, spawn};

#[tokio::test]
async fn replicas_share_what_is_set_and_invalidated() {
    let (a, b) = two(&Backend::shared(), numbers).await;
    assert_eq!(b.get("k").await.unwrap(), None);
    a.set("k", &1).await.unwrap();
    assert_eq!(b.get("k").await.unwrap(), Some(1));
    b.set("k", &2).await.unwrap();
    assert_eq!(a.get("k").await.unwrap(), Some(2));
    a.invalidate("k").await.unwrap();
    assert_eq!(b.get("k").await.unwrap(), None);
}

#[tokio::test]
async fn any_text_is_a_key_of_its_own() {
    let cache = numbers(&Backend::shared().connect().await);
    let (long, longer) = ("x".repeat(4095), "x".repeat(4096));
    let keys = [
        "", "#", "a:b", "a%3Ab", "{a}", "a b", "*", "é\r\n\0", &long, &longer,
    ];
    for (value, key) in (0..).zip(keys) {
        cache.set(key, &value).await.unwrap();
    }
    let expected: Vec<_> = (0..10).map(Some).collect();
    assert_eq!(cache.get_many(keys).await.unwrap(), expected);
    let error = cache.get("x".repeat(4097)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
}

#[tokio::test]
async fn get_many_answers_in_order() {
    let cache = numbers(&Backend::shared().connect().await);
    let is_set = |number: &u64| number.is_multiple_of(100);
    for number in (0..1200).filter(is_set) {
        cache.set(number.to_string(), &number).await.unwrap();
    }
    let values = cache.get_many((0..1200).map(|number| number.to_string()));
    let expected: Vec<_> = (0..1200)
        .map(|number| Some(number).filter(is_set))
        .collect();
    assert_eq!(values.await.unwrap(), expected);
}

#[tokio::test]
async fn get_many_joins_local_small_and_large_values_in_order() {
    let texts =
        |redis: &Redis| Cache::new(redis, "texts", LONG).local_tier(LocalTier::new(1 << 20));
    let backend = Backend::shared();
    let (a, b): (Cache<String>, _) = (
        texts(&backend.connect().await),
        texts(&backend.connect().await),
    );
    let sizes = [10, 40_000, 0, 20, 50_000, 12_000].repeat(8);
    let keys = Vec::from_iter((0..sizes.len()).map(|key| key.to_string()));
    let value = |(key, size): (&String, usize)| (size > 0).then(|| key.repeat(size));
    let values = Vec::from_iter(keys.iter().zip(sizes).map(value));
    for (key, value) in keys.iter().zip(&values) {
        if let Some(value) = value {
            a.set(key, value).await.unwrap();
        }
    }
    // First with no size known and a few local copies, and then with all.
    assert!(b.get_many(&keys[3..9]).await.unwrap() == values[3..9]);
    for _ in 0..2 {
        assert!(b.get_many(&keys).await.unwrap() == values);
    }
}

#[tokio::test]
async fn a_hit_is_one_round_trip_and_many_are_few() {
    let backend = Backend::private().patient();
    let proxy = FaultProxy::to(&backend).await;
    let cache = tagged(&proxy.backend().connect().await);
    for key in ["untagged", "a:1"] {
        cache.set(key, &1).await.unwrap();
        cache.get(key).await.unwrap();
        let before = proxy.round_trips();
        assert_eq!(cache.get(key).await.unwrap(), Some(1));
        assert_eq!(proxy.round_trips() - before, 1);

        let before = backend.calls("mget");
        assert_eq!(cache.get_many([key; 100]).await.unwrap(), [Some(1); 100]);
        assert!(backend.calls("mget") - before <= 4);
    }
}

#[tokio::test]
async fn entries_spread_over_all_masters() {
    let backend = Backend::shared();
    let cache = numbers(&backend.connect().await);
    for number in 0..150 {
        cache.set(number.to_string(), &number).await.unwrap();
    }
    let share = 150 / backend.masters().count();
    for master in backend.masters() {
        let entries: Vec<String> = master.query(("KEYS", format!("{}:*:e:*", backend.prefix())));
        assert!(entries.len() > share / 2, "{} entries", entries.len());
    }
}

#[tokio::test]
async fn an_entry_that_does_not_decode_is_a_miss_and_is_replaced() {
    let backend = Backend::shared();
    let redis = backend.connect().await;
    let (cache, database) = (numbers(&redis), Database::with("k", 7));
    let older_release = Cache::new(&redis, "numbers", LONG);
    older_release.set("k", &"seven".to_owned()).await.unwrap();
    let key = entry_key(&backend, "k");
    let whole: Vec<u8> = backend.query(("GET", &key));

    let cuts = (0..=whole.len()).step_by(3).map(|length| &whole[..length]);
    for (loads, damaged) in (1..).zip(cuts.chain([&whole[..], b"\xff\xff"])) {
        backend.run(("SET", &key, damaged));
        assert_eq!(cache.get("k").await.unwrap(), None);
        assert_eq!(database.read(&cache, "k").await.unwrap(), Some(7));
        assert_eq!(
            (cache.get("k").await.unwrap(), database.loads()),
            (Some(7), loads)
        );
    }

    backend.run(("DEL", &key));
    backend.run(("LPUSH", &key, "another type"));
    assert_eq!(database.read(&cache, "k").await.unwrap(), Some(7));
    assert_eq!(cache.get("k").await.unwrap(), Some(7));
}

#[tokio::test]
async fn a_codec_stores_values_that_serde_does_not_know() {
    #[derive(Clone, Debug, PartialEq)]
    struct Blob(Vec<u8>);
    struct Raw;
    impl Codec<Blob> for Raw {
        fn encode(&self, blob: &Blob) -> Result<Vec<u8>, BoxError> {
            Ok(blob.0.clone())
        }
        fn decode(&self, bytes: &[u8]) -> Result<Blob, BoxError> {
            Ok(Blob(bytes.to_vec()))
        }
    }
    let cache = Cache::with_codec(&Backend::shared().connect().await, "blobs", LONG, Raw);
    for blob in [
        Blob(vec![]),
        Blob(vec![0]),
        Blob((0..=255).cycle().take(1 << 20).collect()),
    ] {
        cache.set("k", &blob).await.unwrap();
        assert!(cache.get("k").await.unwrap() == Some(blob));
    }
}

#[tokio::test]
async fn a_value_over_the_limit_is_refused_or_served_uncached() {
    let cache = numbers(&Backend::shared().connect().await).max_value_size(3);
    cache.set("k", &999).await.unwrap();
    let error = cache.set("k", &1000).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    assert_eq!(cache.get("k").await.unwrap(), Some(999));

    let database = Database::with("large", 1000);
    assert_eq!(database.read(&cache, "large").await.unwrap(), Some(1000));
    assert_eq!(database.read(&cache, "large").await.unwrap(), Some(1000));
    assert_eq!(database.loads(), 2);

    let cache = cache.tags(|_, _| (0..65).map(|tag| tag.to_string()).collect());
    assert_eq!(
        cache.set("k", &1).await.unwrap_err().kind(),
        ErrorKind::TooLarge
    );
}

#[tokio::test]
async fn a_loaders_error_comes_back_whole_and_is_not_cached() {
    let cache = numbers(&Backend::shared().connect().await);
    let failing = || async { Err(std::io::Error::from(std::io::ErrorKind::BrokenPipe)) };
    let error = cache.get_or_load("k", failing).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Application);
    assert!(error.source().unwrap().is::<std::io::Error>());
    assert_eq!(
        Database::with("k", 1).read(&cache, "k").await.unwrap(),
        Some(1)
    );
}

#[tokio::test]
async fn wrong_options_are_named() {
    let redis = Backend::shared().connect().await;
    let cache = || numbers(&redis);
    let wrong = [
        ("ttl", Cache::new(&redis, "numbers", Duration::ZERO)),
        ("jitter", cache().jitter(f64::NAN)),
        ("jitter", cache().jitter(1.0)),
        ("lease", cache().lease(millis(1))),
        ("max_wait", cache().max_wait(Duration::ZERO)),
        ("max_value_size", cache().max_value_size(usize::MAX)),
        ("max_concurrent_loads", cache().max_concurrent_loads(0)),
        ("second_delete", cache().second_delete(Duration::ZERO)),
        ("size", cache().local_tier(LocalTier::new(0))),
        (
            "max_lag",
            cache().local_tier(LocalTier::new(1).max_lag(millis(1))),
        ),
    ];
    for (option, cache) in wrong {
        let error = cache.get("k").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(option), "{error}");
        assert_eq!(cache.validate().unwrap_err().to_string(), error.to_string());
    }
    cache().validate().unwrap();
    let behind = WriteBehind::builder(cache(), Database::default()).batch_size(0);
    assert_eq!(behind.start().unwrap_err().kind(), ErrorKind::Config);
}

#[tokio::test]
async fn the_longest_durations_work() {
    let max = Duration::MAX;
    let cache = Cache::new(&Backend::shared().connect().await, "forever", max)
        .absent_ttl(max)
        .stale_while_revalidate(max - Duration::from_secs(1))
        .stale_if_error(max)
        .lease(max)
        .max_wait(max)
        .max_concurrent_loads(1)
        .second_delete(max)
        .local_tier(LocalTier::new(u64::MAX).ttl(max).max_lag(max));
    let database = Database::with("k", 1);
    assert_eq!(database.read(&cache, "k").await.unwrap(), Some(1));
    let through = WriteThrough::new(cache.clone(), database.clone());
    through.set("k", &2).await.unwrap();
    assert_eq!(
        (through.get("k").await.unwrap(), database.loads()),
        (Some(2), 1)
    );

    let behind = WriteBehind::builder(cache, database.clone())
        .interval(max)
        .max_wait(max);
    let behind = behind.retry_delay(max).write_timeout(max).lease(max);
    let behind = behind.max_backlog(usize::MAX).start().unwrap();
    behind.set("k", &3).await.unwrap();
    behind.shutdown().await.unwrap();
    assert_eq!(database.row("k"), Some(3));
}

#[tokio::test]
async fn nothing_outlives_the_last_handle() {
    let backend = Backend::private().patient();
    let cache = numbers(&backend.connect().await).second_delete(millis(50));
    let cache = cache.local_tier(LocalTier::new(1 << 20));
    let behind = WriteBehind::builder(cache, Database::default())
        .start()
        .unwrap();
    behind.set("k", &1).await.unwrap();
    assert_eq!(behind.get("k").await.unwrap(), Some(1));
    drop(behind);
    let is_alone = async || backend.info::<u32>("connected_clients") == Some(1);
    eventually("the connections close", is_alone).await;
}

#[tokio::test]
async fn everything_can_go_to_another_thread() {
    fn shareable<T: Send + Sync + Clone + std::fmt::Debug + 'static>(value: T) -> T {
        value
    }
    let (redis, database) = (Backend::shared().connect().await, Database::default());
    let cache = shareable(numbers(&redis));
    let reads = shareable(ReadThrough::new(cache.clone(), database.clone()));
    let writes = shareable(WriteThrough::new(cache.clone(), database.clone()));
    let behind = shareable(
        WriteBehind::builder(cache.clone(), database)
            .start()
            .unwrap(),
    );
    let task = spawn(async move {
        let key = String::from("k");
        cache.set(&key, &1).await?;
        cache.get_many([&key]).await?;
        cache
            .get_many(["a", "b"].iter().map(|key| key.to_uppercase()))
            .await?;
        cache
            .get_or_load(&key, || async { Ok::<_, BoxError>(None) })
            .await?;
        cache
            .write_then_invalidate(&key, async { Ok::<_, BoxError>(()) })
            .await?;
        cache.invalidate_tag(&key).await?;
        cache.clear().await?;
        writes.set(&key, &2).await?;
        behind.set(&key, &3).await?;
        behind.get(&key).await?;
        behind.shutdown().await?;
        reads.get(&key).await
    });
    assert_eq!(task.await.unwrap().unwrap(), Some(3));
}

#[tokio::test]
async fn a_float_comes_back_unchanged_or_is_refused() {
    const PRECISE: f64 = 117.633_311_394_000_17;
    let backend = Backend::shared();
    let floats = async || Cache::<Option<f64>>::new(&backend.connect().await, "floats", LONG);
    let (a, b) = (floats().await, floats().await);
    let load = |value: f64| move || async move { std::io::Result::Ok(Some(Some(value))) };
    a.set("set", &Some(PRECISE)).await.unwrap();
    a.get_or_load("loaded", load(PRECISE)).await.unwrap();
    for key in ["set", "loaded"] {
        let read = b.get(key).await.unwrap().flatten();
        assert_eq!(read.map(f64::to_bits), Some(PRECISE.to_bits()));
    }
    for value in [f64::INFINITY, f64::NEG_INFINITY, f64::NAN] {
        let set = a.set("set", &Some(value)).await.unwrap_err();
        let loaded = a.get_or_load("new", load(value)).await.unwrap_err();
        assert_eq!([set.kind(), loaded.kind()], [ErrorKind::Codec; 2]);
    }
    assert_eq!(
        b.get_many(["set", "new"]).await.unwrap(),
        [Some(Some(PRECISE)), None]
    );
}
