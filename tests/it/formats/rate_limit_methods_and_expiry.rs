//! A route that names a method, and an expiry that tells when its key was written.

use std::time::{Duration, SystemTime};

use redis_layers::Key;
use redis_layers::rate_limit::{Algorithm, Quota, RateLimitLayer, RateLimiter};

use crate::support::{Admin, Backend, Site};

#[tokio::test]
async fn a_method_follows_its_route() {
    let backend = Backend::shared();
    let key = format!(
        "{}:rate1:api:{{127.0.0.1}}:f1m/orders%20POST",
        backend.prefix()
    );
    backend.run(("SET", key, "504102444800000"));
    let quota = Quota::per_minute(50).algorithm(Algorithm::FixedWindow);
    let layer = RateLimitLayer::new(&backend.connect().await, "api", quota, Key::client_ip());
    layer.set_route_quotas([("POST /orders", quota)]).unwrap();
    let router = axum::Router::new().route("/orders", axum::routing::post("ok"));
    let site = Site::axum(router.layer(layer)).await;
    assert_eq!(site.post("/orders").send().await.status, 429);
}

#[tokio::test]
async fn a_key_outlives_its_use_by_100_ms_and_a_16th_of_the_time_that_was_left() {
    let backend = Backend::shared();
    // A block of 16 minutes, which was written when the clock was a day ahead.
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let ends = now + 86_400_000 + 960_000;
    let key = format!("{}:rate1:api:{{alice}}:b1s", backend.prefix());
    backend.run(("SET", key, ends, "PXAT", ends + 60_100));
    let limiter = RateLimiter::new(&backend.connect().await, "api", Quota::per_second(5));
    let wait = limiter.check("alice").await.unwrap().retry_after().unwrap();
    assert!(
        wait.abs_diff(Duration::from_secs(960)) < Duration::from_secs(30),
        "{wait:?}"
    );
}
