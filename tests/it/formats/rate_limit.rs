//! Rate limit counters. The fixtures' times are in the year 2100, so that they never run out.

use std::time::{Duration, SystemTime};

use redis_layers::Key;
use redis_layers::rate_limit::{Algorithm, Quota, RateLimitLayer, RateLimiter};

use crate::support::{Admin, Backend, Site};

const DECADE: Duration = Duration::from_secs(10 * 365 * 86_400);

fn key(backend: &Backend, rest: &str) -> String {
    format!("{}:{rest}", backend.prefix())
}

async fn limiter(backend: &Backend, quota: Quota) -> RateLimiter {
    RateLimiter::new(&backend.connect().await, "api", quota)
}

#[tokio::test]
async fn a_token_bucket_is_the_nanosecond_at_which_it_is_full() {
    let backend = Backend::shared();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    // Three of 24 hourly units are missing.
    let full_at = format!("{}000000001", now + 3 * 3600 - 60);
    backend.run(("SET", key(&backend, "rate1:api:{alice}:t1d"), full_at));
    let limiter = limiter(&backend, Quota::per_day(24)).await;
    assert_eq!(limiter.check("alice").await.unwrap().remaining(), 20);
}

#[tokio::test]
async fn a_fixed_window_is_its_count_and_its_end() {
    let backend = Backend::shared();
    let key = key(&backend, "rate1:api:{alice}:f1m");
    backend.run(("SET", &key, "424102444800000"));
    let limiter = limiter(
        &backend,
        Quota::per_minute(50).algorithm(Algorithm::FixedWindow),
    )
    .await;
    assert_eq!(limiter.check("alice").await.unwrap().remaining(), 7);
    assert_eq!(backend.query::<String>(("GET", key)), "434102444800000");
}

#[tokio::test]
async fn a_sliding_counter_is_its_end_and_two_counts() {
    let backend = Backend::shared();
    let key = key(&backend, "rate1:api:{alice}:c1h");
    backend.run(("SET", &key, "4102444800000012030"));
    let limiter = limiter(
        &backend,
        Quota::per_hour(50).algorithm(Algorithm::SlidingCounter),
    )
    .await;
    assert_eq!(limiter.check("alice").await.unwrap().remaining(), 7);
    let stored: String = backend.query(("GET", &key));
    assert_eq!(stored, "4102444800000013030");
}

#[tokio::test]
async fn a_sliding_counter_has_colons_from_a_thousand_on() {
    let backend = Backend::shared();
    let key = key(&backend, "rate1:api:{alice}:c1h");
    let quota = Quota::per_hour(2000).algorithm(Algorithm::SlidingCounter);
    let limiter = limiter(&backend, quota).await;
    for (before, remaining, after) in [
        ("4102444800000999030", 970, "4102444800000:1000:30"),
        ("4102444800000:12:1000", 987, "4102444800000:13:1000"),
    ] {
        backend.run(("SET", &key, before));
        assert_eq!(limiter.check("alice").await.unwrap().remaining(), remaining);
        assert_eq!(backend.query::<String>(("GET", &key)), after);
    }
}

#[tokio::test]
async fn a_sliding_log_is_running_sums_that_wrap() {
    let backend = Backend::shared();
    let key = key(&backend, "rate1:api:{alice}:l1500ms");
    backend.run(("ZADD", &key, "1000000000000000", "281474976710600:53"));
    backend.run(("ZADD", &key, "4102444800000000", "281474976710653:40"));
    backend.run(("ZADD", &key, "4102444800000001", "37:2"));
    let quota = Quota::new(50, Duration::from_millis(1500)).algorithm(Algorithm::SlidingLog);
    let limiter = limiter(&backend, quota).await;
    assert_eq!(limiter.check("alice").await.unwrap().remaining(), 7);
    let members: Vec<String> = backend.query(("ZRANGE", key, 0, -1));
    assert_eq!(members, ["281474976710653:40", "37:3"]);
}

#[tokio::test]
async fn a_block_is_its_end() {
    let backend = Backend::shared();
    backend.run((
        "SET",
        key(&backend, "rate1:api:{alice}:b1s"),
        "4102444800000",
    ));
    let limiter = limiter(
        &backend,
        Quota::per_second(5).block_for(Duration::from_secs(1)),
    )
    .await;
    assert!(limiter.check("alice").await.unwrap().retry_after() > Some(DECADE));
}

#[tokio::test]
async fn a_route_with_its_own_quota_follows_the_window() {
    let backend = Backend::shared();
    let key = key(&backend, "rate1:api:{127.0.0.1}:f1m/orders/%7Bid%7D");
    backend.run(("SET", key, "504102444800000"));
    let quota = Quota::per_minute(50).algorithm(Algorithm::FixedWindow);
    let layer = RateLimitLayer::from_limiter(limiter(&backend, quota).await, Key::client_ip());
    layer.set_route_quotas([("/orders/{id}", quota)]).unwrap();
    let router = axum::Router::new().route("/orders/{id}", axum::routing::get("ok"));
    let site = Site::axum(router.layer(layer)).await;
    assert_eq!(site.get("/orders/1").send().await.status, 429);
}

#[tokio::test]
async fn the_keys_of_a_later_version_survive() {
    let backend = Backend::shared();
    let later = key(&backend, "rate2:api:{alice}:t1d");
    backend.run(("SET", &later, "later"));
    let limiter = limiter(&backend, Quota::per_day(5)).await;
    assert_eq!(limiter.check("alice").await.unwrap().remaining(), 4);
    limiter.refund("alice", 1).await.unwrap();
    limiter.reset("alice").await.unwrap();
    assert_eq!(backend.query::<String>(("GET", later)), "later");
}
