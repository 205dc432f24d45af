//! Cache entries, second deletes and pending writes.

use std::time::Duration;

use redis_layers::cache::{Cache, LocalTier, WriteBehind};
use redis_layers::{ErrorKind, Redis};

use crate::cache::database::Database;
use crate::support::{Admin, Backend, TestCluster, eventually};

/// Stored at 1,700,000,000,000 ms, and fresh and kept for 2⁴² ms.
const TIMES: &[u8] = b"\x42\x78\xbc\xfe\x56\x80\0\0\x42\x90\0\0\0\0\0\0\x42\x90\0\0\0\0\0\0";

fn prices(redis: &Redis) -> Cache<u64> {
    Cache::new(redis, "prices", Duration::from_secs(600))
}

fn plain_entry(body: &[u8]) -> Vec<u8> {
    [
        b"\x05epoch\0",
        TIMES,
        b"\0\0\0\0\0\0\0",
        &[body.len() as u8],
        body,
    ]
    .concat()
}

#[tokio::test]
async fn entries_of_format_1() {
    let backend = Backend::private().patient();
    let tagged = [
        b"\x05epoch\x01",
        TIMES,
        b"\0\0\0\x0e\x07:t:sale\x05stamp\0\0\0\x02\x019",
    ];
    backend.run(("SET", "rl:cache1:prices:{0}", "epoch"));
    backend.run(("SET", "rl:cache1:prices:{0}:t:sale", "stamp"));
    backend.run((
        "SET",
        "rl:cache1:prices:{0}:e:tea%3A1",
        plain_entry(b"\x0142"),
    ));
    backend.run(("SET", "rl:cache1:prices:{0}:e:absent", plain_entry(b"\0")));
    backend.run((
        "SET",
        "rl:cache1:prices:{0}:e:later",
        plain_entry(b"\x0242"),
    ));
    backend.run(("SET", "rl:cache1:prices:{0}:e:tagged", tagged.concat()));

    let (cache, database) = (
        prices(&backend.connect().await),
        Database::with("absent", 1),
    );
    let keys = ["tea:1", "tagged", "later"];
    assert_eq!(
        cache.get_many(keys).await.unwrap(),
        [Some(42), Some(9), None]
    );
    assert_eq!(database.read(&cache, "absent").await.unwrap(), None);
    cache.invalidate_tag("sale").await.unwrap();
    assert_eq!(cache.get_many(keys).await.unwrap(), [Some(42), None, None]);

    cache.set("new", &42).await.unwrap();
    let mut written: Vec<u8> = backend.query(("GET", "rl:cache1:prices:{0}:e:new"));
    written[7..31].copy_from_slice(TIMES);
    assert_eq!(written, plain_entry(b"\x0142"));
}

#[tokio::test]
async fn shards_of_format_1() {
    let cluster = TestCluster::start();
    let backend = cluster.backend().patient();
    backend.run(("SET", "rl:cache1:prices:{703}", "epoch"));
    backend.run((
        "SET",
        "rl:cache1:prices:{703}:e:123456789",
        plain_entry(b"\x0142"),
    ));
    let cache = prices(&backend.connect().await);
    assert_eq!(cache.get("123456789").await.unwrap(), Some(42));
}

#[tokio::test]
async fn messages_of_format_1() {
    let backend = Backend::private().patient();
    let cache = prices(&backend.connect().await).tags(|_, _| vec!["on sale".to_owned()]);
    let cache = cache.local_tier(
        LocalTier::new(1 << 20)
            .ttl(Duration::MAX)
            .max_lag(Duration::MAX),
    );
    let database = Database::with("tea:1", 42);
    for message in [
        ":k:tea%3A1",
        ":t:other :t:on%20sale",
        "*",
        "from a later release",
    ] {
        eventually("only the local tier has it", async || {
            database.read(&cache, "tea:1").await.unwrap();
            backend.run("FLUSHALL");
            cache.get("tea:1").await.unwrap().is_some()
        })
        .await;
        backend.run(("PUBLISH", "rl:cache1:prices", message));
        eventually(message, async || {
            cache.get("tea:1").await.unwrap().is_none()
        })
        .await;
    }
}

#[tokio::test]
async fn second_deletes_of_format_1() {
    let backend = Backend::private().patient();
    let redis = backend.connect().await;
    prices(&redis).set("tea:1", &42).await.unwrap();
    backend.run((
        "ZADD",
        "rl:cache1:prices:{deletes}",
        1_700_000_000_000_u64,
        "tea:1",
    ));
    let cache = prices(&redis).second_delete(Duration::from_secs(1));
    eventually("it is deleted", async || {
        cache.get("tea:1").await.unwrap().is_none()
    })
    .await;
}

#[tokio::test]
async fn pending_writes_of_format_1_are_flushed_and_later_ones_kept() {
    const WRITES: &str = "rl:behind1:prices:{prices}";
    let backend = Backend::private().patient();
    let known: [(&str, &[u8], &str); 2] = [
        ("tea:1", b"1700000000000001:\x0142", "waiting"),
        ("gone", b"1700000000000002:\0", "failed"),
    ];
    let unknown: [(&str, &[u8], &str); 3] = [
        ("later value", b"1700000000000003:\x0242", "waiting"),
        ("later layout", b"v2 42", "waiting"),
        ("another type", b"1700000000000004:\x01\"text\"", "waiting"),
    ];
    for (key, write, line) in known.into_iter().chain(unknown) {
        backend.run(("HSET", WRITES, key, write));
        backend.run((
            "ZADD",
            format!("{WRITES}:{line}"),
            1_700_000_000_000_000_u64,
            key,
        ));
    }
    let database = Database::with("gone", 1);
    let behind = WriteBehind::builder(prices(&backend.connect().await), database.clone());
    let behind = behind
        .retry_delay(Duration::from_millis(10))
        .start()
        .unwrap();
    eventually("the known are flushed", async || {
        behind.pending().await.unwrap() == 3
    })
    .await;
    assert_eq!(
        (database.row("tea:1"), database.row("gone")),
        (Some(42), None)
    );
    assert_eq!(database.batches()[0][0].version(), 1_700_000_000_000_001);

    assert_eq!(
        behind.flush().await.unwrap_err().kind(),
        ErrorKind::UnknownFormat
    );
    assert_eq!(
        behind.get("later value").await.unwrap_err().kind(),
        ErrorKind::UnknownFormat
    );
    for (key, write, _) in unknown {
        assert_eq!(backend.query::<Vec<u8>>(("HGET", WRITES, key)), write);
    }
}
