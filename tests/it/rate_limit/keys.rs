//! A key means the same to a layer, its hooks and a limiter, and a secret stays out of Redis.

use std::sync::Arc;

use parking_lot::Mutex;
use redis_layers::rate_limit::{Quota, RateLimitLayer, RateLimiter};
use redis_layers::{BoxError, Key};

use super::{admitted, daily, remaining, site, statuses};
use crate::support::{Backend, Site};

const SECRET: &str = "sk_live_51HqLyjWDarjtT1zdp7dc";

async fn passed(site: &Site, (header, value): (&str, &str), requests: usize) -> usize {
    let mut passed = 0;
    for _ in 0..requests {
        passed += usize::from(site.get("/a").header(header, value).send().await.status == 200);
    }
    passed
}

#[tokio::test]
async fn callers_and_hooks_use_the_key_as_the_client_sends_it() {
    let redis = Backend::shared().connect().await;
    let user = || Key::header("user");
    for (name, key, known) in [
        ("hashed", user().hashed(), "ada"),
        ("first", user().or(Key::client_ip()), "ada"),
        (
            "second",
            Key::header("other").or(Key::client_ip()),
            "127.0.0.1",
        ),
        ("both", user().hashed().and(Key::method()), "ada|GET"),
    ] {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let noted = Arc::clone(&seen);
        let layer = RateLimitLayer::new(&redis, name, Quota::per_day(3), key);
        let layer = layer.quotas_from_async(move |_, key| {
            *noted.lock() = key.to_vec();
            std::future::ready(Ok::<_, BoxError>(None))
        });
        let site = site(layer.clone()).await;
        assert_eq!(passed(&site, ("user", "ada"), 1).await, 1);
        assert_eq!(*seen.lock(), known.as_bytes());

        let apart = RateLimiter::new(&redis, name, Quota::per_day(3));
        assert_eq!(remaining(&apart, known).await, 2, "{name}");
        assert_eq!(admitted(&apart, known, 1).await, 1);
        assert_eq!(passed(&site, ("user", "ada"), 3).await, 1, "{name}");
        layer.limiter().reset(known).await.unwrap();
        assert_eq!(passed(&site, ("user", "ada"), 4).await, 3, "{name}");
    }
}

#[tokio::test]
async fn a_reset_reaches_the_budgets_of_routes() {
    let redis = Backend::shared().connect().await;
    let layer = RateLimitLayer::new(&redis, "api", Quota::per_day(9), Key::global());
    layer
        .set_route_quotas([("/a", Quota::per_hour(1))])
        .unwrap();
    let site = site(layer.clone()).await;
    assert_eq!(statuses(&site, &["/a"; 2]).await, [200, 429]);
    layer.limiter().reset("global").await.unwrap();
    assert_eq!(statuses(&site, &["/a"; 2]).await, [200, 429]);
}

#[tokio::test]
async fn a_limiter_elsewhere_agrees_with_a_layer_on_the_spelling_of_an_id() {
    let backend = Backend::shared();
    let (redis, quota) = (backend.connect().await, Quota::per_day(2));
    let site = site(RateLimitLayer::new(
        &redis,
        "api",
        quota,
        Key::query_param("id").in_clear(),
    ))
    .await;
    let limiter = RateLimiter::new(&backend.connect().await, "api", quota);
    for id in ["000123", "67E55044-10B1-426F-9247-BB680E5FE0C8"] {
        let (decision, target) = (limiter.check(id).await.unwrap(), format!("/?id={id}"));
        assert_eq!((decision.usages().len(), decision.remaining()), (1, 1));
        assert_eq!(statuses(&site, &[&target, &target]).await, [200, 429]);
        assert_eq!(admitted(&limiter, id, 1).await, 0);
    }
}

#[tokio::test]
async fn a_secret_is_never_stored_in_clear_by_accident() {
    let backend = Backend::shared();
    let redis = backend.connect().await;
    for (header, secret) in [("x-api-key", "hunter22"), ("x-acme-client", SECRET)] {
        let key = Key::header(header).or(Key::client_ip());
        let layer = RateLimitLayer::new(&redis, header, Quota::per_day(3), key);
        assert_eq!(admitted(layer.limiter(), secret, 1).await, 1);
        assert_eq!(passed(&site(layer).await, (header, secret), 4).await, 2);
        assert!(!backend.keys().concat().contains(secret));
    }
    let key = Key::header("x-tenant").in_clear();
    let site = site(RateLimitLayer::new(&redis, "api", Quota::per_day(1), key)).await;
    assert_eq!(passed(&site, ("x-tenant", "acme-corporation"), 1).await, 1);
    assert!(backend.keys().concat().contains("{acme-corporation}"));
}

#[tokio::test]
async fn what_was_used_under_the_secret_in_clear_stays_used() {
    let backend = Backend::shared();
    for quota in daily(5).into_iter().chain([Quota::per_calendar_year(5)]) {
        let name = quota.to_string();
        let instance = async |key| {
            site(RateLimitLayer::new(
                &backend.connect().await,
                &name,
                quota,
                key,
            ))
            .await
        };
        let old = instance(Key::header("x-api-key").in_clear()).await;
        let new = instance(Key::header("x-api-key")).await;
        assert_eq!(passed(&old, ("x-api-key", SECRET), 2).await, 2);
        let reply = new.get("/").header("x-api-key", SECRET).send().await;
        let state = reply.header("ratelimit").unwrap();
        assert!(
            state.contains(";r=2;") && state.matches(";r=").count() == 1,
            "{state}"
        );
        assert_eq!(passed(&old, ("x-api-key", SECRET), 1).await, 1);
        assert_eq!(passed(&new, ("x-api-key", SECRET), 5).await, 1, "{quota}");
        let newer = instance(Key::header("x-api-key")).await;
        assert_eq!(passed(&newer, ("x-api-key", SECRET), 2).await, 0, "{quota}");
    }
}

#[tokio::test]
async fn a_limiter_in_another_program_shares_a_budget_that_a_layer_hides() {
    let (backend, quota) = (Backend::shared(), Quota::per_day(5));
    let layer = RateLimitLayer::new(
        &backend.connect().await,
        "api",
        quota,
        Key::header("x-api-key"),
    );
    let site = site(layer).await;
    let worker = RateLimiter::new(&backend.connect().await, "api", quota);
    assert_eq!(passed(&site, ("x-api-key", SECRET), 2).await, 2);
    assert_eq!(admitted(&worker, SECRET, 2).await, 2);
    assert_eq!(passed(&site, ("x-api-key", SECRET), 3).await, 1);
    assert_eq!(admitted(&worker, SECRET, 1).await, 0);
    worker.reset(SECRET).await.unwrap();
    assert_eq!(backend.keys(), [""; 0]);
}
