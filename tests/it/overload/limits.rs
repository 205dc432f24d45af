//! The limiter's protection when Redis cannot be asked, and its longest operations.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use redis_layers::rate_limit::{Algorithm, Basis, RateLimiter};
use redis_layers::{Key, Quota, RateLimitLayer};

use super::bystanders::request;
use crate::support::{Admin, Backend, eventually, join_all};

#[tokio::test]
async fn a_refusal_stands_while_redis_cannot_be_asked() {
    let backend = Backend::private();
    let redis = backend.connect().await;
    let limiter = |name, quota| RateLimiter::new(&redis, name, quota).refusal_ttl(Duration::ZERO);
    let daily = limiter("daily", Quota::per_day(3));
    let brief = limiter("brief", Quota::per_second(1));
    for key in ["spent", "forgiven"] {
        assert!(
            daily
                .attempt(key)
                .cost(2)
                .check()
                .await
                .unwrap()
                .is_allowed()
        );
        assert!(
            !daily
                .attempt(key)
                .cost(2)
                .check()
                .await
                .unwrap()
                .is_allowed()
        );
    }
    let other_replica = RateLimiter::new(&redis, "daily", Quota::per_day(3));
    other_replica.reset("forgiven").await.unwrap();
    assert!(
        daily
            .attempt("forgiven")
            .cost(2)
            .check()
            .await
            .unwrap()
            .is_allowed()
    );
    while brief.check("spent").await.unwrap().is_allowed() {}

    backend.server().kill();
    for cost in [2, 3] {
        let decision = daily.attempt("spent").cost(cost).check().await.unwrap();
        assert_eq!(decision.basis(), Basis::RecentRefusal);
        assert!(decision.retry_after() > Some(Duration::from_secs(3600)));
    }
    // Redis never refused these.
    assert!(daily.check("spent").await.unwrap_err().is_outage());
    let forgiven = daily.attempt("forgiven").cost(2).check();
    assert!(forgiven.await.unwrap_err().is_outage());
    eventually("the refusal ends", async || {
        brief.check("spent").await.is_err_and(|it| it.is_outage())
    })
    .await;
}

#[tokio::test]
async fn junk_in_a_key_expires() {
    let backend = Backend::shared();
    let redis = backend.connect().await;
    let day = Quota::per_day(1);
    let cases = [
        ("t", day),
        ("f", day.algorithm(Algorithm::FixedWindow)),
        ("c", day.algorithm(Algorithm::SlidingCounter)),
        ("l", day.algorithm(Algorithm::SlidingLog)),
        ("b", day.block_for(Duration::from_secs(60))),
    ];
    let limited = cases.map(async |(letter, quota)| {
        let key = format!("{}:rate1:{letter}:{{k}}:{letter}1d", backend.prefix());
        backend.run(("SET", key, "junk"));
        let limiter = RateLimiter::new(&redis, letter, quota);
        let refuses = async || limiter.check("k").await.is_ok_and(|it| !it.is_allowed());
        eventually("the key is limited again", refuses).await;
    });
    join_all(limited).await;
}

#[tokio::test]
async fn a_long_log_is_refunded_and_trimmed_in_steps() {
    let backend = Backend::private().patient();
    let fill = |key: &str, seconds_ago: u32| {
        let script = "local at = (redis.call('TIME')[1] - ARGV[1]) * 1e6
            for i = 0, 19999 do redis.call('ZADD', KEYS[1], string.format('%d', at + i), i .. ':1') end";
        backend.run(("EVAL", script, 1, key, seconds_ago));
    };
    let quota = Quota::per_hour(30_000).algorithm(Algorithm::SlidingLog);
    let limiter = RateLimiter::new(&backend.connect().await, "api", quota);

    fill("rl:rate1:api:{live}:l1h", 10);
    limiter.refund("live", 15_000).await.unwrap();
    assert!(backend.calls("evalsha") >= 15);
    assert_eq!(limiter.peek("live").await.unwrap().remaining(), 25_000);
    limiter.refund("live", 1_000_000).await.unwrap();
    assert_eq!(limiter.peek("live").await.unwrap().remaining(), 30_000);

    let old = "rl:rate1:api:{old}:l1h";
    fill(old, 7200);
    for remaining in [29_999, 29_998] {
        assert_eq!(limiter.check("old").await.unwrap().remaining(), remaining);
    }
    assert!((19_000..20_000).contains(&backend.query::<u64>(("ZCARD", old))));
}

#[tokio::test]
async fn a_flood_beyond_capacity_is_refused_and_not_let_through() {
    let backend = Backend::private();
    let key = Key::header("client");
    let layer = RateLimitLayer::new(&backend.connect().await, "api", Quota::per_day(10), key);
    let app = Router::new().route("/", get("ok")).layer(layer);
    let flood = (0..66_000).map(async |_| request(&app, "GET", "/", ("client", "a")).await.0);
    let statuses = tokio::task::unconstrained(join_all(flood)).await;
    let count = |status: u16| statuses.iter().filter(|it| **it == status).count();
    assert_eq!((count(200), count(429) + count(503)), (10, 65_990));
    assert!(count(503) > 0);
}
