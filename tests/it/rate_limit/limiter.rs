//! The operations of a `RateLimiter`.

use std::time::Duration;

use redis_layers::ErrorKind;
use redis_layers::rate_limit::{Quota, RateLimiter};

use super::{ALGORITHMS, admitted, daily, remaining};
use crate::support::{Backend, PATIENCE};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn check_peek_refund_and_reset() {
    let redis = Backend::shared().connect().await;
    for quota in daily(10) {
        let limiter = RateLimiter::new(&redis, "api", quota);
        let take = async |cost: u64| {
            let decision = limiter.attempt("k").cost(cost).check().await.unwrap();
            (decision.is_allowed(), decision.remaining())
        };
        assert_eq!(take(3).await, (true, 7));
        assert_eq!(take(4).await, (true, 3));
        assert_eq!(take(4).await, (false, 3));
        assert_eq!(take(0).await, (true, 3));
        let peeked = limiter.attempt("k").cost(4).peek().await.unwrap();
        assert!(peeked.retry_after().unwrap() > HOUR);
        assert_eq!(remaining(&limiter, "other").await, 10);

        limiter.refund("k", 5).await.unwrap();
        assert_eq!(take(4).await, (true, 4), "{quota}");
        limiter.refund("k", u64::MAX).await.unwrap();
        assert_eq!(take(10).await, (true, 0));
        assert_eq!(take(1).await, (false, 0));
        limiter.reset("k").await.unwrap();
        assert_eq!(take(1).await, (true, 9));
    }
}

#[tokio::test]
async fn a_cost_that_can_never_fit_is_an_error_and_takes_nothing() {
    let redis = Backend::shared().connect().await;
    let limiter = RateLimiter::new(&redis, "api", Quota::per_day(100).burst(5));
    for cost in [6, u64::MAX] {
        let attempt = limiter.attempt("k").cost(cost);
        let error = attempt.wait(Duration::MAX).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains("can never fit"), "{error}");
    }
    assert_eq!(admitted(&limiter, "k", 10).await, 5);
}

#[tokio::test]
async fn the_largest_quotas_count_exactly() {
    let redis = Backend::shared().connect().await;
    let (limit, window) = (1_000_000_000_000, HOUR * 2400);
    for algorithm in &ALGORITHMS[1..] {
        let quota = Quota::new(limit, window).algorithm(*algorithm);
        let limiter = RateLimiter::new(&redis, "api", quota);
        let decision = limiter.attempt("k").cost(limit - 2).check().await.unwrap();
        assert_eq!(decision.remaining(), 2);
        assert_eq!(admitted(&limiter, "k", 5).await, 2);
    }
    let bucket = RateLimiter::new(&redis, "api", Quota::new(7, window));
    assert_eq!(admitted(&bucket, "k", 10).await, 7);
}

#[tokio::test]
async fn waiting_ends_with_admission_or_as_soon_as_it_is_hopeless() {
    let redis = Backend::shared().connect().await;
    let brisk = Quota::new(1, Duration::from_millis(50)).block_for(HOUR);
    let limiter = RateLimiter::new(&redis, "brisk", brisk);
    for _ in 0..4 {
        assert!(limiter.wait("k", PATIENCE).await.unwrap().is_allowed());
    }
    let limiter = RateLimiter::new(&redis, "slow", Quota::per_day(1));
    assert!(limiter.wait("k", Duration::MAX).await.unwrap().is_allowed());
    assert!(!limiter.wait("k", HOUR).await.unwrap().is_allowed());
}

#[tokio::test]
async fn a_breach_blocks_the_key_until_it_is_reset() {
    let backend = Backend::shared();
    let (here, there) = (backend.connect().await, backend.connect().await);
    for quota in daily(2).map(|quota| quota.block_for(HOUR * 72)) {
        let limiter = RateLimiter::new(&here, "login", quota);
        let replica = RateLimiter::new(&there, "login", quota).refusal_ttl(Duration::ZERO);
        assert_eq!(admitted(&limiter, "k", 2).await, 2);
        assert!(limiter.peek("k").await.unwrap().retry_after() < Some(HOUR * 48));

        let breach = limiter.check("k").await.unwrap();
        assert_eq!(breach.retry_after(), Some(HOUR * 72));
        limiter.refund("k", 2).await.unwrap();
        tokio::time::sleep(Duration::from_millis(2)).await;
        let blocked = replica.check("k").await.unwrap();
        assert_eq!(blocked.remaining(), 0);
        assert!((HOUR * 71..HOUR * 72).contains(&blocked.retry_after().unwrap()));

        limiter.reset("k").await.unwrap();
        assert_eq!(admitted(&replica, "k", 2).await, 2);
    }
}

#[tokio::test]
async fn a_block_ends_by_itself() {
    let redis = Backend::shared().connect().await;
    let quota = Quota::new(1, Duration::from_millis(50)).block_for(Duration::from_millis(200));
    let limiter = RateLimiter::new(&redis, "login", quota);
    while limiter.check("k").await.unwrap().is_allowed() {}
    assert!(limiter.wait("k", PATIENCE).await.unwrap().is_allowed());
}

#[tokio::test]
async fn quotas_change_while_running_and_between_releases() {
    let redis = Backend::shared().connect().await;
    let limiter = RateLimiter::new(&redis, "api", Quota::per_day(1));
    let clone = limiter.clone();
    for (small, large) in daily(4).into_iter().zip(daily(8)) {
        limiter.set_quotas(large).unwrap();
        assert_eq!(admitted(&clone, "k", 6).await, 6);
        // What was used carries over. A bucket keeps the share that was used, not the units.
        limiter.set_quotas(small).unwrap();
        let is_bucket = small == Quota::per_day(4);
        assert_eq!(admitted(&clone, "k", 6).await, usize::from(is_bucket));
        limiter.set_quotas(large).unwrap();
        assert_eq!(
            admitted(&clone, "k", 6).await,
            if is_bucket { 0 } else { 2 }
        );
    }
    let error = limiter.set_quotas(Quota::per_day(8).burst(0)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert_eq!(admitted(&clone, "fresh", 10).await, 8);
}

#[tokio::test]
async fn keys_and_names_stay_apart_whatever_they_hold() {
    let backend = Backend::shared();
    let redis = backend.connect().await;
    let long = "x".repeat(100_000);
    for (name, key) in [
        ("a:b", "c"),
        ("a", "b:c"),
        ("a", ""),
        ("a", "c"),
        ("a", "c}:t1d"),
        ("a", "é\0\r\n"),
        ("a", &long),
    ] {
        let limiter = RateLimiter::new(&redis, name, Quota::per_day(1));
        assert_eq!(admitted(&limiter, key, 2).await, 1);
    }
    assert!(backend.keys().iter().all(|key| key.len() < 150));
}

#[tokio::test]
async fn wrong_options_are_config_errors() {
    let redis = Backend::shared().connect().await;
    let limiter = |quotas: &[Quota]| RateLimiter::new(&redis, "api", quotas.to_vec());
    let [bucket, fixed, ..] = daily(1);
    for (limiter, cause) in [
        (limiter(&[]), "from 1 to 16 quotas"),
        (limiter(&[Quota::new(1, Duration::ZERO)]), "a window is"),
        (limiter(&[bucket, fixed]), "two quotas with the window 1d"),
        (limiter(&[bucket]).leased(0), "`leased`"),
        (limiter(&[bucket]).fallback(Quota::per_day(0)), "a limit is"),
        (
            limiter(&[Quota::per_calendar_day(1).time_zone(&"é".repeat(99))]),
            "is unknown",
        ),
    ] {
        let at_use = limiter.check("k").await.unwrap_err();
        for error in [at_use, limiter.validate().unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::Config);
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
