//! One handle on several runtimes, of which any may block or end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use redis_layers::cache::Cache;
use redis_layers::lock::Locker;
use redis_layers::pubsub::Channel;
use redis_layers::rate_limit::{Basis, RateLimiter};
use redis_layers::{CacheLayer, Quota, Redis};
use tokio::runtime::{Builder, Runtime};
use tower::ServiceExt;

use crate::support::{Admin, Backend, TestSentinel, eventually, join_all, soon};

const HOUR: Duration = Duration::from_secs(3600);
const LEASE: Duration = Duration::from_secs(1);

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Runs `work` on a runtime that then ends.
fn briefly<T>(work: impl Future<Output = T>) -> T {
    runtime().block_on(work)
}

async fn until_healthy(redis: &Redis) {
    eventually("Redis answers", async || redis.health().await.is_ok()).await;
}

/// Waits until the one lock in Redis has outlived its first lease.
async fn until_renewed(backend: &Backend) {
    let start = std::time::Instant::now();
    eventually("the first lease is over", async || {
        assert!(backend.keys().iter().any(|key| key.contains(":lock1:")));
        start.elapsed() > 2 * LEASE
    })
    .await;
}

#[test]
fn the_breaker_closes_after_the_runtime_that_met_the_outage_has_ended() {
    let (backend, first) = (Backend::private(), runtime());
    let redis = first.block_on(backend.connect());
    backend.server().kill();
    briefly(eventually("the breaker opens", async || {
        redis
            .health()
            .await
            .is_err_and(|error| !error.may_have_run())
    }));
    backend.server().restart().unwrap();
    first.block_on(until_healthy(&redis));
}

#[test]
fn a_runtime_may_end_while_it_opens_a_connection() {
    for is_the_first in [true, false] {
        let (backend, first) = (Backend::private().patient(), runtime());
        let redis = first.block_on(backend.connect());
        let (cache, large) = (Cache::new(&redis, "blobs", HOUR), "x".repeat(100_000));
        backend.server().freeze();
        let ending = if is_the_first { first } else { runtime() };
        ending.block_on(async {
            let writing = tokio::time::timeout(Duration::from_millis(50), cache.set("a", &large));
            writing.await.unwrap_err();
        });
        drop(ending);
        backend.server().thaw();
        briefly(async { soon("a large write", cache.set("b", &large)).await.unwrap() });
    }
}

#[test]
fn a_runtime_that_stands_still_holds_up_no_other() {
    let backend = Backend::private().patient();
    let (first, second) = (runtime(), runtime());
    let redis = first.block_on(backend.connect());
    let limiter = RateLimiter::new(&redis, "api", Quota::per_day(1)).refusal_ttl(Duration::ZERO);
    assert!(first.block_on(limiter.check("spent")).unwrap().is_allowed());
    let all_are_refused = async || {
        for decision in join_all((0..50).map(|_| limiter.check("spent"))).await {
            let decision = decision.unwrap();
            assert!(!decision.is_allowed() && decision.basis() == Basis::Redis);
        }
    };
    // Each stands still as soon as its `block_on` returns, having made the connection.
    for (reconnecting, other) in [(&first, &second), (&second, &first)] {
        backend.run(("CLIENT", "KILL", "TYPE", "normal"));
        reconnecting.block_on(until_healthy(&redis));
        other.block_on(all_are_refused());
    }
}

#[test]
fn a_lock_outlives_the_runtime_that_took_it() {
    let backend = Backend::private().patient();
    let guard = briefly(async {
        let locker = Locker::new(&backend.connect().await, "orders").lease(LEASE);
        locker.try_lock("7").await.unwrap()
    });
    briefly(async {
        until_renewed(&backend).await;
        assert!(!guard.is_lost());
        backend.run("FLUSHALL");
        soon("the loss signal", guard.lost()).await;
    });
}

#[test]
fn a_handle_outlives_the_runtime_that_made_it() {
    let backend = Backend::private().patient();
    let redis = briefly(backend.connect());
    let (news, runs) = (
        Channel::<u32>::new(&redis, "news"),
        Arc::<AtomicU32>::default(),
    );
    let mut early = briefly(news.subscribe()).unwrap();
    let counter = Arc::clone(&runs);
    let page = get(async move || counter.fetch_add(1, SeqCst).to_string());
    let app = Router::new()
        .route("/", page)
        .layer(CacheLayer::new(&redis, "pages", HOUR));
    for round in 0..3 {
        briefly(async {
            let guard = Locker::new(&redis, "orders").try_lock("7").await.unwrap();
            guard.release().await.unwrap();
            let mut late = soon("a subscription", news.subscribe()).await.unwrap();
            news.publish(&round).await.unwrap();
            for subscription in [&mut early, &mut late] {
                assert_eq!(
                    *soon("the message", subscription.recv())
                        .await
                        .unwrap()
                        .value(),
                    round
                );
            }
            let response = app
                .clone()
                .oneshot(http::Request::new(Body::empty()))
                .await
                .unwrap();
            let body = axum::body::to_bytes(response.into_body(), 9).await;
            assert_eq!(body.unwrap(), "0");
            assert!(redis.shutdown(HOUR).await.is_complete());
        });
    }
}

#[test]
fn a_subscription_goes_on_after_the_first_runtime() {
    let (backend, first) = (Backend::private().patient(), runtime());
    let news = Channel::<u32>::new(&first.block_on(backend.connect()), "news");
    let mut subscription = first.block_on(news.subscribe()).unwrap();
    drop(first);
    briefly(async {
        soon("the notice of a gap", subscription.recv())
            .await
            .unwrap_err();
        eventually("a message arrives", async || {
            news.publish(&1).await.unwrap();
            let next = tokio::time::timeout(Duration::from_millis(50), subscription.recv());
            matches!(next.await, Ok(Ok(_)))
        })
        .await;
    });
}

#[test]
fn a_failover_is_followed_after_the_first_runtime() {
    let sentinel = TestSentinel::start();
    let redis = briefly(sentinel.backend().connect());
    sentinel.master.kill();
    sentinel.until_promoted();
    briefly(until_healthy(&redis));
}
