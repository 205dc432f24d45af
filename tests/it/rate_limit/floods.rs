//! Refusals that are remembered.

use std::time::Duration;

use redis_layers::rate_limit::{Basis, Quota, RateLimiter};

use super::admitted;
use crate::support::{Backend, eventually};

#[tokio::test]
async fn a_flood_stays_off_redis() {
    let backend = Backend::private().patient();
    let limiter = RateLimiter::new(&backend.connect().await, "api", Quota::per_day(2));
    let limiter = limiter.refusal_ttl(Duration::MAX);
    assert_eq!(admitted(&limiter, "k", 2).await, 2);
    let first = limiter.check("k").await.unwrap();
    let calls = backend.calls("evalsha");
    for _ in 0..1000 {
        let again = limiter.check("k").await.unwrap();
        assert_eq!(again.basis(), Basis::RecentRefusal);
        assert!(!again.is_allowed() && again.retry_after() <= first.retry_after());
    }
    assert_eq!(backend.calls("evalsha"), calls);
    assert_eq!(admitted(&limiter, "other", 1).await, 1);
}

#[tokio::test]
async fn a_refusal_is_remembered_for_its_own_cost_and_quota() {
    let redis = Backend::shared().connect().await;
    let quota = |limit| super::daily(limit)[1];
    let limiter = RateLimiter::new(&redis, "api", quota(5)).refusal_ttl(Duration::MAX);
    let allows = async |attempt: redis_layers::rate_limit::Attempt| {
        attempt.check().await.unwrap().is_allowed()
    };
    let four = limiter.attempt("k").cost(4);
    assert!(allows(four.clone()).await);
    assert!(!allows(four.clone()).await);
    assert!(allows(limiter.attempt("k")).await);
    assert!(allows(four.quotas(quota(9))).await);
}

#[tokio::test]
async fn a_reset_on_another_replica_is_noticed() {
    let backend = Backend::shared();
    let quota = Quota::per_day(1);
    let here = RateLimiter::new(&backend.connect().await, "api", quota);
    let there = RateLimiter::new(&backend.connect().await, "api", quota);
    assert_eq!(admitted(&here, "k", 2).await, 1);
    there.reset("k").await.unwrap();
    eventually("the refusal fades", async || {
        admitted(&here, "k", 1).await == 1
    })
    .await;
}
