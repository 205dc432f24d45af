//! A rate limit's counter for a key that may be a secret. Its window ends in the year 2100.

use redis_layers::Key;
use redis_layers::rate_limit::{Algorithm, Quota, RateLimitLayer};

use crate::support::{Admin, Backend, Site};

#[tokio::test]
async fn a_secret_is_the_first_192_bits_of_its_sha_256() {
    let backend = Backend::shared();
    let key = format!(
        "{}:rate1:api:{{Df8L65-JUOEzw4W08m6YWP0S8IdRjhDF}}:f1m",
        backend.prefix()
    );
    backend.run(("SET", &key, "424102444800000"));
    let (redis, secret) = (backend.connect().await, "sk_live_4eC39HqLyjWD");
    let quota = Quota::per_minute(50).algorithm(Algorithm::FixedWindow);
    let layer = RateLimitLayer::new(&redis, "api", quota, Key::header("x-api-key"));
    let router = axum::Router::new().route("/", axum::routing::get("ok"));
    let site = Site::axum(router.layer(layer.clone())).await;

    let reply = site.get("/").header("x-api-key", secret).send().await;
    assert_eq!(reply.status, 200);
    assert_eq!(backend.query::<String>(("GET", key)), "434102444800000");
    assert_eq!(layer.limiter().peek(secret).await.unwrap().remaining(), 7);
}
