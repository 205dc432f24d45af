//! Reading what the patterns themselves have stored.

use std::time::Duration;

use redis_layers::cache::Cache;
use redis_layers::inspect::Pattern;
use redis_layers::leaderboard::Leaderboard;
use redis_layers::rate_limit::{Algorithm, Quota, RateLimiter};

use super::scanned;
use crate::support::Backend;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn every_algorithm_tells_what_is_used_and_reading_takes_nothing() {
    let redis = Backend::shared().connect().await;
    let days = |days: u32, algorithm| Quota::new(100, days * 24 * HOUR).algorithm(algorithm);
    let quotas = [
        days(1, Algorithm::TokenBucket),
        days(2, Algorithm::FixedWindow),
        days(3, Algorithm::SlidingLog),
        days(4, Algorithm::SlidingCounter),
        Quota::per_calendar_year(100),
    ];
    let limiter = RateLimiter::new(&redis, "api", quotas);
    let _ = limiter.attempt("ada").cost(40).check().await.unwrap();
    let _ = limiter.attempt("bo").cost(7).check().await.unwrap();

    let (inspector, scan) = scanned(&redis).await;
    let api = scan.name(Pattern::RateLimit, "api");
    let counters = inspector.counters(&api, b"ada").await.unwrap();
    let mut windows = Vec::from_iter(counters.iter().map(|counter| counter.window()));
    windows.sort();
    assert_eq!(windows, ["1d", "2d", "3d", "4d", "year"]);
    for counter in &counters {
        let share = counter
            .share_used()
            .map(|share| (share * 100.0).round() as u64);
        assert_eq!(counter.used().or(share), Some(40), "{counter:?}");
    }
    assert!(inspector.counters(&api, b"cy").await.unwrap().is_empty());
    assert_eq!(limiter.check("ada").await.unwrap().remaining(), 59);

    assert_eq!(inspector.reset(&api, b"ada").await.unwrap(), 5);
    assert_eq!(limiter.check("ada").await.unwrap().remaining(), 99);
    assert_eq!(limiter.check("bo").await.unwrap().remaining(), 92);
}

#[tokio::test]
async fn a_cache_shows_each_version_and_nothing_that_was_invalidated() {
    let redis = Backend::shared().connect().await;
    let cache = |version| {
        let cache = Cache::<u32>::new(&redis, "prices", HOUR).version(version);
        cache.tags(|_, _| vec!["sale".to_owned()])
    };
    cache(0).set("tea", &4).await.unwrap();
    let in_cents = async || Ok::<_, std::io::Error>(Some(450));
    cache(2).get_or_load("tea", in_cents).await.unwrap();
    let nothing = async || Ok::<_, std::io::Error>(None);
    cache(0).get_or_load("fig", nothing).await.unwrap();

    let (inspector, scan) = scanned(&redis).await;
    let prices = scan.name(Pattern::Cache, "prices");
    let entries = inspector.cached(&prices, "tea").await.unwrap();
    let read = entries
        .iter()
        .map(|it| (it.partition(), it.value().unwrap()));
    assert_eq!(Vec::from_iter(read), [("", &b"4"[..]), ("v2", b"450")]);
    assert!(entries[0].fresh_for() > HOUR / 2 && entries[0].age() < HOUR / 2);
    assert_eq!(
        inspector.cached(&prices, "fig").await.unwrap()[0].value(),
        None
    );

    cache(0).invalidate_tag("sale").await.unwrap();
    assert!(inspector.cached(&prices, "tea").await.unwrap().is_empty());
}

#[tokio::test]
async fn a_board_where_low_wins_keeps_its_order_and_decimals() {
    let redis = Backend::shared().connect().await;
    let laps = Leaderboard::new(&redis, "laps").low_wins().decimals(3);
    laps.add("ada", 61.25).await.unwrap();
    laps.add("bo", 59.001).await.unwrap();

    let (inspector, scan) = scanned(&redis).await;
    let name = scan.name(Pattern::Leaderboard, "laps");
    let entries = inspector.ranking(&name, "all", 0, 10).await.unwrap();
    assert_eq!(entries, laps.top(10).await.unwrap());
    assert!(
        inspector
            .ranking(&name, "d2001-01-01", 0, 10)
            .await
            .unwrap()
            .is_empty()
    );
    let error = inspector.ranking(&name, "all", 0, 1001).await.unwrap_err();
    assert_eq!(error.kind(), redis_layers::ErrorKind::TooLarge);
}
