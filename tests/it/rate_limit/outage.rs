//! When Redis is down.

use axum::Router;
use axum::routing::get;
use redis_layers::rate_limit::{Basis, Decision, Quota, RateLimitLayer, RateLimiter};
use redis_layers::{Key, OnFailure};

use super::{admitted, site, statuses};
use crate::support::{Backend, Site, eventually};

#[tokio::test]
async fn requests_are_allowed_refused_or_limited_locally() {
    let backend = Backend::private();
    let redis = backend.connect().await;
    let layer = || RateLimitLayer::new(&redis, "api", Quota::per_day(1), Key::global());
    let refusing = || layer().on_failure(OnFailure::Refuse);
    backend.server().kill();

    let handler = async |decision: Decision| format!("{:?}", decision.basis());
    let allowing = layer().on_failure(OnFailure::Allow);
    let allowing = Site::axum(Router::new().route("/", get(handler)).layer(allowing)).await;
    let reply = allowing.get("/").send().await;
    assert_eq!(
        (reply.text(), reply.header("ratelimit")),
        ("Unchecked", None)
    );

    assert_eq!(statuses(&site(refusing()).await, &["/"]).await, [503]);
    let shadow = site(refusing().shadow(true)).await;
    assert_eq!(statuses(&shadow, &["/"]).await, [200]);

    let local = site(refusing().fallback(Quota::per_day(2))).await;
    assert_eq!(statuses(&local, &["/"; 3]).await, [200, 200, 429]);
    let refused = local.get("/").send().await;
    assert_eq!(
        refused.header("ratelimit-policy").unwrap(),
        r#""api";q=2;w=86400"#
    );
    assert!(refused.header("retry-after").is_some());

    let refunding = layer().fallback(Quota::per_day(1));
    let refunding = site(refunding.refund_if(|response| response.status == 200)).await;
    let targets = ["/", "/", "/missing", "/"];
    assert_eq!(statuses(&refunding, &targets).await, [200, 200, 404, 429]);
}

#[tokio::test]
async fn the_fallback_counts_each_key_until_redis_is_back() {
    let backend = Backend::private();
    let redis = backend.connect().await;
    let plain = RateLimiter::new(&redis, "api", Quota::per_day(100));
    let limiter = plain.clone().fallback(Quota::per_day(3));
    let global = RateLimiter::new(&redis, "all", Quota::per_day(100)).fallback(Quota::per_day(9));
    backend.server().freeze();
    assert!(plain.check("a").await.unwrap_err().is_outage());
    assert_eq!(admitted(&limiter, "a", 10).await, 3);
    assert_eq!(admitted(&limiter, "b", 10).await, 3);
    limiter.refund("b", 1).await.unwrap();
    assert_eq!(limiter.peek("b").await.unwrap().remaining(), 1);

    let joint = global
        .attempt("all")
        .and(&limiter, "a")
        .check()
        .await
        .unwrap();
    assert_eq!(
        (joint.is_allowed(), joint.basis()),
        (false, Basis::Fallback)
    );
    assert_eq!(global.peek("all").await.unwrap().remaining(), 9);

    backend.server().thaw();
    eventually("Redis decides again", async || {
        let decision = limiter.check("a").await.unwrap();
        decision.is_allowed() && decision.basis() == Basis::Redis
    })
    .await;
}

#[tokio::test]
async fn a_request_that_stops_for_a_server_that_is_down_is_charged_on_no_other() {
    let (up, down) = (Backend::shared(), Backend::private());
    let tenants = RateLimiter::new(&up.connect().await, "tenants", Quota::per_day(10));
    let users = RateLimiter::new(&down.connect().await, "users", Quota::per_day(10));
    down.server().kill();
    let failed = tenants.attempt("acme").and(&users, "ann").check().await;
    assert!(failed.unwrap_err().is_outage());
    assert_eq!(tenants.peek("acme").await.unwrap().remaining(), 10);

    let users = users.fallback(Quota::per_day(1));
    for is_allowed in [true, false, false] {
        let decision = tenants.attempt("acme").and(&users, "ann").check().await;
        assert_eq!(decision.unwrap().is_allowed(), is_allowed);
    }
    assert_eq!(tenants.peek("acme").await.unwrap().remaining(), 9);
}

#[tokio::test]
async fn one_limiters_fallback_does_not_stand_in_for_another() {
    let backend = Backend::private();
    let redis = backend.connect().await;
    let budget = RateLimiter::new(&redis, "budget", Quota::per_day(10));
    let pace = RateLimiter::new(&redis, "pace", Quota::per_day(10)).fallback(Quota::per_day(1));
    backend.server().kill();
    let joint = budget.attempt("ann").and(&pace, "ann").check().await;
    assert!(joint.unwrap_err().is_outage());
    assert!(pace.check("ann").await.unwrap().is_allowed());
    let refused = budget.attempt("ann").and(&pace, "ann").check().await;
    assert!(!refused.unwrap().is_allowed());
}
