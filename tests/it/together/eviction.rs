//! A pattern that cannot afford to lose keys refuses a server that may evict them.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use redis_layers::codes::OneTimeCodes;
use redis_layers::leaderboard::Leaderboard;
use redis_layers::lock::{ConcurrencyLayer, LockLayer, Locker, Semaphore};
use redis_layers::presence::Presence;
use redis_layers::pubsub::WatchedValue;
use redis_layers::queue::{ListQueue, NewJob, Queue};
use redis_layers::rate_limit::RateLimiter;
use redis_layers::waiting_room::WaitingRoom;
use redis_layers::{ErrorKind, Key, OnFailure, Quota, RateLimitLayer, Redis};

use crate::support::{Admin, Backend, Site, eventually};

fn evicting(policy: &str) -> Backend {
    Backend::private_with(&["--maxmemory", "100mb", "--maxmemory-policy", policy]).patient()
}

/// The patterns that refuse to work.
async fn refusing(redis: &Redis) -> Vec<&'static str> {
    let queue = Queue::<u32>::new(redis, "q");
    let once = NewJob::new(1).deduplicate("k", Duration::from_secs(9));
    let outcomes = [
        ("lock", Locker::new(redis, "l").try_lock("k").await.err()),
        (
            "permit",
            Semaphore::new(redis, "s", 9).try_acquire("k").await.err(),
        ),
        (
            "limit",
            RateLimiter::new(redis, "r", Quota::per_day(9))
                .check("k")
                .await
                .err(),
        ),
        (
            "code",
            OneTimeCodes::<u32>::new(redis, "c")
                .issue("ann", &1)
                .await
                .err(),
        ),
        (
            "member",
            Presence::<u32>::new(redis, "p")
                .join("r", "ann", &1)
                .await
                .err(),
        ),
        (
            "visitor",
            WaitingRoom::new(redis, "w", 1).enter("ann").await.err(),
        ),
        ("deduplication", queue.enqueue_job(&once).await.err()),
        ("job", queue.enqueue(&1).await.err()),
        (
            "list",
            ListQueue::<u32>::new(redis, "q").push(&1).await.err(),
        ),
        (
            "score",
            Leaderboard::new(redis, "b").set("ada", 1).await.err(),
        ),
        (
            "watched",
            WatchedValue::<u32>::new(redis, "w").set(&1).await.err(),
        ),
    ];
    let failed = (outcomes.into_iter()).filter_map(|(name, error)| Some((name, error?)));
    let name = |(name, error): (_, redis_layers::Error)| {
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("accept_eviction"), "{error}");
        name
    };
    failed.map(name).collect()
}

#[tokio::test]
async fn a_pattern_refuses_the_policies_that_could_lose_its_keys() {
    let expiring = [
        "lock",
        "permit",
        "limit",
        "code",
        "member",
        "visitor",
        "deduplication",
    ];
    let volatile = evicting("volatile-lru");
    assert_eq!(refusing(&volatile.connect().await).await, expiring);

    let any = evicting("allkeys-lru");
    assert_eq!(refusing(&any.connect().await).await.len(), 11);
    let accepting = any.builder().accept_eviction(true).connect_lazy(any.url());
    assert_eq!(refusing(&accepting.unwrap()).await, [""; 0]);
}

#[tokio::test]
async fn layers_refuse_whatever_their_on_failure_until_the_policy_is_mended() {
    let backend = evicting("volatile-lru");
    let redis = backend.builder().connect_lazy(backend.url()).unwrap();
    let limit = RateLimitLayer::new(&redis, "r", Quota::per_day(999), Key::global());
    let lock = LockLayer::new(&redis, "l", Key::global()).on_failure(OnFailure::Allow);
    let permit = ConcurrencyLayer::new(&redis, "s", 1, Key::global());
    let router = Router::new()
        .route("/limit", get("ok").route_layer(limit))
        .route("/lock", get("ok").route_layer(lock))
        .route("/permit", get("ok").route_layer(permit));
    let site = Site::axum(router).await;
    let paths = ["/limit", "/lock", "/permit"];
    for path in paths {
        assert_eq!(site.get(path).send().await.status, 500);
    }
    backend.run(("CONFIG", "SET", "maxmemory-policy", "noeviction"));
    for path in paths {
        eventually("it works", async || {
            site.get(path).send().await.status == 200
        })
        .await;
    }
}
