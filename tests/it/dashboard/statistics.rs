//! The last hour of all instances.

use std::time::Duration;

use axum::Router;
use axum::routing::any;
use redis_layers::cache::Cache;
use redis_layers::lock::{Locker, Semaphore};
use redis_layers::rate_limit::{Algorithm, RateLimiter};
use redis_layers::{CacheLayer, Quota, Redis};
use serde_json::json;

use super::{Console, HOSTILE, column};
use crate::support::{Admin, Backend, PATIENCE, Site, eventually};

const HOUR: Duration = Duration::from_secs(3600);
const NAME: (&str, &str) = ("name", HOSTILE);
const SECRET: &str = "sk_live_0123456789";

async fn check(limiter: &RateLimiter, key: &str, times: u32) {
    for _ in 0..times {
        let _ = limiter.check(key).await.unwrap();
    }
}

#[tokio::test]
async fn limiters_add_up_across_instances_and_a_secret_is_reset_by_its_digest() {
    let backend = Backend::shared();
    let (here, there) = (backend.connect().await, backend.connect().await);
    let quota = Quota::per_day(2).algorithm(Algorithm::SlidingLog);
    let limiter =
        |redis: &Redis| RateLimiter::new(redis, HOSTILE, quota).refusal_ttl(Duration::ZERO);
    let (own, other) = (limiter(&here), limiter(&there));
    let (console, _recording) = (Console::new(&here).await, there.record_statistics());
    let long = "k".repeat(200);
    check(&own, SECRET, 5).await;
    check(&other, SECRET, 4).await;
    check(&other, "203.0.113.7", 6).await;
    check(&other, &long, 3).await;
    check(&other, "ada", 1).await;
    let _ = other.peek("ada").await.unwrap();

    let page = async || console.page(&[("page", "limiter"), NAME]).await;
    eventually("the other instance reports", async || {
        page().await["refused"] == 12
    })
    .await;
    let page = page().await;
    assert_eq!(
        (&page["allowed"], &page["quotas"][0]["limit"]),
        (&json!(7), &json!(2))
    );
    assert_eq!(column(&page["most_refused"], "refusals"), json!([7, 4, 1]));
    assert_eq!(page["most_refused"][1]["key"], "203.0.113.7");
    assert_eq!(
        console.page(&[("page", "limiters")]).await["names"][0]["refused"],
        12
    );
    assert!(
        !console
            .html(&[("page", "limiter"), NAME])
            .await
            .contains(SECRET)
    );

    let look_up = async |key: &str| {
        console
            .page(&[("page", "limiter"), NAME, ("key", key)])
            .await
    };
    for (key, now, refusals) in [(SECRET, "refused", 7), ("ada", "allowed", 0)] {
        let page = look_up(key).await;
        assert_eq!(
            (&page["now"], &page["counters"][0]["limit"]),
            (&json!(now), &json!(2))
        );
        assert_eq!(page["refusals_in_the_last_hour"], refusals);
    }
    for (row, key) in [(0, SECRET), (2, &long)] {
        let digest = page["most_refused"][row]["key"].as_str().unwrap();
        let found = look_up(digest).await;
        assert!(
            found["now"] == "refused" && !found.to_string().contains(key),
            "{found}"
        );
        let reset = console
            .act(&[("action", "reset"), NAME, ("key", digest)])
            .await;
        assert_eq!(reset.1, "Reset 1 counter.");
        assert!(own.check(key).await.unwrap().is_allowed());
    }
}

#[tokio::test]
async fn a_bucket_tells_its_units_and_several_limits_leave_room_for_doubt() {
    let redis = Backend::shared().connect().await;
    let (console, limiter) = (
        Console::new(&redis).await,
        RateLimiter::new(&redis, HOSTILE, Quota::per_minute(2)),
    );
    let counter = async || {
        console
            .page(&[("page", "limiter"), NAME, ("key", "ada")])
            .await["counters"][0]
            .clone()
    };
    for (used, now) in [(1, "allowed"), (2, "refused")] {
        check(&limiter, "ada", 1).await;
        let counter = counter().await;
        assert_eq!(
            (&counter["used"], &counter["now"]),
            (&json!(used), &json!(now))
        );
    }

    let window = |limit| Quota::per_day(limit).algorithm(Algorithm::FixedWindow);
    let plans = RateLimiter::new(&redis, "plans", window(1));
    check(&plans, "ada", 1).await;
    let _ = plans
        .attempt("bo")
        .quotas(window(1000))
        .check()
        .await
        .unwrap();
    let page = console
        .page(&[("page", "limiter"), ("name", "plans"), ("key", "bo")])
        .await;
    assert_eq!(
        (&page["now"], &page["counters"][0]["limit"]),
        (&json!("limit not known"), &json!("1 to 1,000"))
    );
}

#[tokio::test]
async fn caches_tell_their_hit_rate_and_why_they_miss() {
    let redis = Backend::shared().connect().await;
    let console = Console::new(&redis).await;
    let cache = Cache::new(&redis, HOSTILE, HOUR);
    cache.set("tea", &4).await.unwrap();
    cache.get_many(["tea", "fig"]).await.unwrap();
    let typed = console
        .page(&[("page", "cache"), ("pattern", "cache"), NAME])
        .await;
    assert_eq!(
        (&typed["hit_rate"], &typed["misses"]),
        (&json!(0.5), &json!(1))
    );

    let app = Router::new().fallback(any(async || "a page"));
    let site = Site::axum(app.layer(CacheLayer::new(&redis, HOSTILE, HOUR))).await;
    let signed_in = || site.get("/me").header("cookie", "a=b");
    for call in [
        site.get("/"),
        site.get("/"),
        signed_in(),
        signed_in(),
        site.post("/other"),
    ] {
        call.send().await;
    }
    let page = console
        .page(&[("page", "cache"), ("pattern", "http_cache"), NAME])
        .await;
    let why = &page["why_requests_missed"];
    assert_eq!(
        (&page["hit_rate"], column(why, "requests")),
        (&json!(0.25), json!([2, 1]))
    );
    assert!(why[0]["reason"].as_str().unwrap().contains("credentials"));
    let list = console.page(&[("page", "caches")]).await;
    assert_eq!(column(&list["names"], "hit_rate"), json!([0.5, 0.25]));
}

#[tokio::test]
async fn locks_tell_their_waits_and_stay_listed_when_they_are_free() {
    let redis = Backend::shared().connect().await;
    let console = Console::new(&redis).await;
    let locker = Locker::new(&redis, HOSTILE);
    let held = locker.try_lock("k").await.unwrap();
    let refusal = locker
        .lock("k", Duration::from_millis(300))
        .await
        .unwrap_err();
    assert_eq!(refusal.kind(), redis_layers::ErrorKind::Busy);
    held.release().await.unwrap();
    let permit = Semaphore::new(&redis, HOSTILE, 1).try_acquire("k").await;
    permit.unwrap().release().await.unwrap();

    let page = console
        .page(&[("page", "lock"), ("pattern", "lock"), NAME])
        .await;
    assert_eq!(
        (&page["acquired"], &page["refused"]),
        (&json!(1), &json!(1))
    );
    assert!(page["mean_wait"].as_f64() > Some(0.1) && page["waits_over_100_ms"].as_u64() > Some(0));
    let list = console.page(&[("page", "locks")]).await;
    assert_eq!(column(&list["names"], "kind"), json!(["Lock", "Semaphore"]));
    assert_eq!(column(&list["names"], "acquired"), json!([1, 1]));
}

#[tokio::test]
async fn nothing_is_written_unasked_or_while_idle_and_a_shutdown_writes_the_rest() {
    let backend = Backend::private().patient();
    let redis = backend.connect().await;
    let limiter = RateLimiter::new(&redis, "api", Quota::per_day(1));
    let writes_after_shutdown = async || {
        assert!(redis.shutdown(PATIENCE).await.is_complete());
        backend.calls("pexpire")
    };
    check(&limiter, "ada", 3).await;
    assert_eq!(writes_after_shutdown().await, 0);

    let recording = redis.record_statistics();
    for client in 0..500 {
        check(&limiter, &client.to_string(), 2).await;
        check(&limiter, "ada", 1).await;
    }
    let writes = writes_after_shutdown().await;
    assert_eq!(writes_after_shutdown().await, writes);
    drop(recording);
    check(&limiter, "ada", 3).await;
    assert_eq!(writes_after_shutdown().await, writes);

    let fields: Vec<String> = backend.query(("HVALS", "rl:stats1:api:{rate1}"));
    assert!(fields.iter().all(|field| field.len() < 400), "{fields:?}");
    let page = Console::new(&redis)
        .await
        .page(&[("page", "limiter"), ("name", "api")])
        .await;
    assert_eq!(
        (&page["allowed"], &page["refused"]),
        (&json!(500), &json!(1000))
    );
    assert_eq!(page["most_refused"][0]["key"], "ada");
}
