//! Calendar quotas, changes of plan and limits of 0.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use jiff::{Timestamp, ToSpan};
use redis_layers::rate_limit::{Quota, RateLimitLayer, RateLimiter};
use redis_layers::{Key, Redis};

use super::{admitted, daily, number, site, statuses};
use crate::support::{Backend, FaultProxy, Link};

#[tokio::test]
async fn instances_share_a_calendar_quota_and_tell_its_true_reset() {
    let backend = Backend::shared();
    let quota = Quota::per_calendar_year(30).time_zone("Asia/Tokyo");
    let here = RateLimiter::new(&backend.connect().await, "api", quota);
    let there = RateLimiter::new(&backend.connect().await, "api", quota);
    let (first, second) = tokio::join!(admitted(&here, "k", 25), admitted(&there, "k", 25));
    assert_eq!(first + second, 30);

    let now = Timestamp::now().in_tz("Asia/Tokyo").unwrap();
    let new_year = now.first_of_year().unwrap().start_of_day().unwrap() + 1.year();
    let new_year =
        SystemTime::UNIX_EPOCH + Duration::from_secs(new_year.timestamp().as_second() as u64);
    let unused = here.peek("other").await.unwrap();
    assert_eq!(unused.usages()[0].resets_at(), Some(new_year));

    let site = site(RateLimitLayer::from_limiter(here, Key::header("key"))).await;
    let refused = site.get("/").header("key", "k").send().await;
    let wait = number(&refused.headers, "retry-after");
    let left = new_year
        .duration_since(SystemTime::now())
        .unwrap()
        .as_secs();
    assert!((left..left + 30).contains(&wait), "{wait} for {left}");
    assert_eq!(
        refused.header("ratelimit").unwrap(),
        format!("\"api\";r=0;t={wait}")
    );
    assert_eq!(refused.header("ratelimit-policy").unwrap(), "\"api\";q=30");
}

#[tokio::test]
async fn a_calendar_quota_goes_with_others_and_refuses_a_cost_above_its_limit() {
    let redis = Backend::shared().connect().await;
    let quotas = [
        Quota::per_day(100),
        Quota::per_calendar_day(90),
        Quota::per_calendar_year(10),
    ];
    let limiter = RateLimiter::new(&redis, "api", quotas).leased(4);
    let too_much = limiter.attempt("k").cost(11).wait(Duration::MAX).await;
    assert_eq!(too_much.unwrap().refused_by().unwrap().name(), "api-year");
    assert_eq!(admitted(&limiter, "k", 2).await, 2);
}

#[tokio::test]
async fn what_was_used_survives_a_change_of_plan() {
    let backend = Backend::shared();
    let (here, there) = (backend.connect().await, backend.connect().await);
    for window in ["calendar year", "month", "month; algorithm=sliding_counter"] {
        let plan = |limit: u64| format!("{limit}/{window}").parse::<Quota>().unwrap();
        let take = async |redis: &Redis, limit: u64, cost: u64| {
            let limiter = RateLimiter::new(redis, "api", plan(1));
            let decision = limiter
                .attempt("k")
                .quotas(plan(limit))
                .cost(cost)
                .check()
                .await;
            let decision = decision.unwrap();
            (decision.is_allowed(), decision.usages()[0].used())
        };
        assert_eq!(take(&here, 1000, 1000).await, (true, 1000));
        assert_eq!(take(&there, 1000, 1).await, (false, 1000));
        assert_eq!(take(&there, 0, 1).await, (false, 1000));
        assert_eq!(take(&there, 10_000, 500).await, (true, 1500), "{window}");
        assert_eq!(take(&here, 1000, 1).await, (false, 1500));
        assert_eq!(take(&here, 1_000_000, 1).await, (true, 1501));
    }
}

#[tokio::test]
async fn a_change_of_time_zone_keeps_the_count() {
    let redis = Backend::shared().connect().await;
    let limiter = RateLimiter::new(&redis, "api", Quota::per_calendar_year(5));
    assert_eq!(admitted(&limiter, "k", 2).await, 2);
    let moved = Quota::per_calendar_year(5).time_zone("America/Chicago");
    limiter.set_quotas(moved).unwrap();
    assert_eq!(admitted(&limiter, "k", 9).await, 3);
}

#[tokio::test]
async fn a_limit_of_zero_refuses_every_cost_and_starts_no_block() {
    let redis = Backend::shared().connect().await;
    let hour = Duration::from_secs(3600);
    for (none, some) in daily(0).into_iter().zip(daily(3)) {
        let limiter = RateLimiter::new(&redis, "api", none.block_for(hour));
        for cost in [0, 1, u64::MAX] {
            let attempt = limiter.attempt("k").cost(cost);
            assert_eq!(
                attempt.clone().check().await.unwrap().retry_after(),
                Some(24 * hour)
            );
            assert!(!attempt.wait(Duration::MAX).await.unwrap().is_allowed());
        }
        limiter.set_quotas(some.block_for(hour)).unwrap();
        assert_eq!(admitted(&limiter, "k", 3).await, 3);
    }
    let with_burst = RateLimiter::new(&redis, "api", Quota::per_second(0).burst(10));
    assert_eq!(admitted(&with_burst, "k", 3).await, 0);
}

#[tokio::test]
async fn a_suspended_account_is_refused_during_an_outage_too() {
    let proxy = FaultProxy::to(&Backend::private().patient()).await;
    let redis = proxy.backend().connect().await;
    let layer = RateLimitLayer::new(&redis, "api", Quota::per_day(9), Key::path());
    let layer = layer.quotas_from(|request| match request.uri.path() {
        "/a" => Some(Quota::per_calendar_month(0)),
        "/b" => Some(Quota::per_day(0)),
        _ => None,
    });
    let site = site(layer.validate().unwrap()).await;
    assert_eq!(statuses(&site, &["/", "/a"]).await, [200, 429]);
    proxy.set(Link::Cut);
    assert_eq!(statuses(&site, &["/", "/a", "/b"]).await, [200, 429, 429]);
}

#[tokio::test]
async fn quotas_come_from_a_lookup_by_the_key() {
    let redis = Backend::shared().connect().await;
    let customer = Key::from_async(|request| {
        let path = request.uri.path().to_owned();
        async move { Ok::<_, Infallible>(Some(path)) }
    });
    let layer = RateLimitLayer::new(&redis, "api", Quota::per_day(1), customer);
    let layer = layer.quotas_from_async(|_, key| {
        let key = key.to_vec();
        async move {
            tokio::task::yield_now().await;
            match &key[..] {
                b"/a" => Ok(Some(Quota::per_calendar_year(2))),
                b"/b" => Err(anyhow::anyhow!("the database is down")),
                _ => Ok(None),
            }
        }
    });
    let shadowed = site(layer.clone().shadow(true)).await;
    let site = site(layer).await;
    let seen = statuses(&site, &["/", "/", "/a", "/a", "/a", "/b"]).await;
    assert_eq!(seen, [200, 429, 200, 200, 429, 500]);
    assert_eq!(statuses(&shadowed, &["/a", "/b"]).await, [200, 200]);
}
