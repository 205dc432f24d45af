//! What clients and handlers see.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::{Request, Response};
use redis_layers::Key;
use redis_layers::rate_limit::{
    Algorithm, Decision, HeaderFormat, Quota, RateLimitLayer, RateLimiter,
};
use tower::{Layer, service_fn};

use super::{router, site, statuses};
use crate::support::{Backend, Site};

#[tokio::test]
async fn responses_describe_the_quota_and_a_refusal_says_when_to_return() {
    let redis = Backend::shared().connect().await;
    let layer = RateLimitLayer::new(&redis, "api", Quota::per_hour(2), Key::client_ip());
    let site = site(layer).await;
    let first = site.get("/").send().await;
    assert_eq!(first.header("ratelimit").unwrap(), r#""api";r=1;t=1800"#);
    assert_eq!(
        first.header("ratelimit-policy").unwrap(),
        r#""api";q=2;w=3600"#
    );
    assert_eq!(first.header("retry-after"), None);
    assert_eq!(statuses(&site, &["/"]).await, [200]);

    for _by_redis_and_then_locally in 0..2 {
        let refused = site.get("/").send().await;
        assert_eq!(refused.status, 429);
        assert_eq!(refused.json()["status"], 429);
        let wait: u64 = refused.header("retry-after").unwrap().parse().unwrap();
        assert!((1700..=1800).contains(&wait));
        let expected = format!(r#""api";r=0;t={wait}"#);
        assert_eq!(refused.header("ratelimit").unwrap(), expected);
    }
}

#[tokio::test]
async fn a_client_who_waits_retry_after_is_admitted() {
    let redis = Backend::shared().connect().await;
    let quota = Quota::per_second(1).algorithm(Algorithm::SlidingLog);
    let site = site(RateLimitLayer::new(&redis, "api", quota, Key::global())).await;
    let wait = loop {
        if let Some(wait) = site.get("/").send().await.header("retry-after") {
            break wait.parse().unwrap();
        }
    };
    tokio::time::sleep(Duration::from_secs(wait)).await;
    assert_eq!(statuses(&site, &["/"]).await, [200]);
}

#[tokio::test]
async fn every_quota_is_listed_under_a_name_that_is_safe_in_a_header() {
    let redis = Backend::shared().connect().await;
    let quotas = [
        Quota::new(5, Duration::from_millis(500)),
        Quota::per_day(10),
    ];
    let odd = RateLimiter::new(&redis, "é \"x\"\n", Quota::per_hour(4));
    let layer = RateLimitLayer::new(&redis, "api", quotas, Key::global()).and(odd, Key::global());
    let reply = site(layer).await.get("/").send().await;
    assert_eq!(
        reply.header("ratelimit-policy").unwrap(),
        r#""api-500ms";q=5, "api-1d";q=10;w=86400, "%C3%A9 %22x%22%0A";q=4;w=3600"#
    );
    assert_eq!(
        reply.header("ratelimit").unwrap(),
        r#""api-500ms";r=4;t=1, "api-1d";r=9;t=8640, "%C3%A9 %22x%22%0A";r=3;t=900"#
    );
}

#[tokio::test]
async fn stacked_layers_add_to_the_lists_and_to_the_decision() {
    let redis = Backend::shared().connect().await;
    let layer =
        |name, limit| RateLimitLayer::new(&redis, name, Quota::per_hour(limit), Key::global());
    let handler = async |decision: Decision| {
        Vec::from_iter(decision.usages().iter().map(|usage| usage.name())).join(" ")
    };
    let app = Router::new().route("/", get(handler));
    let site = Site::axum(app.layer((layer("outer", 10), layer("inner", 1)))).await;
    let allowed = site.get("/").send().await;
    assert_eq!(allowed.text(), "outer inner");
    let both = r#""inner";r=0;t=3600, "outer";r=9;t=360"#;
    assert_eq!(allowed.header("ratelimit").unwrap(), both);
    let refused = site.get("/").send().await;
    assert_eq!(refused.status, 429);
    assert!(
        refused
            .header("ratelimit")
            .unwrap()
            .contains(r#""outer";r=8;"#)
    );
}

#[tokio::test]
async fn x_headers_describe_the_tightest_of_stacked_layers() {
    let redis = Backend::shared().connect().await;
    let layer = |name, limit| {
        RateLimitLayer::new(&redis, name, Quota::per_hour(limit), Key::global())
            .headers(HeaderFormat::XRateLimit)
    };
    for stack in [
        (layer("a", 10), layer("b", 2)),
        (layer("c", 2), layer("d", 10)),
    ] {
        let site = Site::axum(router().layer(stack)).await;
        let reply = site.get("/").send().await;
        let headers = ["limit", "remaining", "reset"];
        let headers = headers.map(|name| reply.header(&format!("x-ratelimit-{name}")).unwrap());
        assert_eq!(headers, ["2", "1", "1800"]);
        assert_eq!(reply.header("ratelimit"), None);
        assert_eq!(statuses(&site, &["/"]).await, [200]);
        let refused = site.get("/").send().await;
        assert_eq!(refused.header("x-ratelimit-remaining").unwrap(), "0");
    }
}

#[tokio::test]
async fn a_custom_refusal_without_headers_keeps_retry_after() {
    let redis = Backend::shared().connect().await;
    let layer = RateLimitLayer::new(&redis, "api", Quota::per_day(1), Key::global())
        .headers(HeaderFormat::None)
        .on_reject_with(|_, _| {
            Response::builder()
                .status(420)
                .body(String::from("calm down"))
                .unwrap()
        });
    let site = site(layer).await;
    assert_eq!(site.get("/").send().await.header("ratelimit"), None);
    let refused = site.get("/").send().await;
    assert_eq!(
        (refused.status.as_u16(), refused.text()),
        (420, "calm down")
    );
    assert!(refused.header("retry-after").is_some() && refused.header("ratelimit").is_none());
}

#[tokio::test]
async fn bare_hyper_finds_the_decision_in_the_extensions() {
    let redis = Backend::shared().connect().await;
    let layer = RateLimitLayer::new(&redis, "api", Quota::per_day(2), Key::client_ip());
    let service = service_fn(|request: Request<hyper::body::Incoming>| async move {
        let left = request.extensions().get::<Decision>().unwrap().remaining();
        Ok::<_, Infallible>(Response::new(left.to_string()))
    });
    let site = Site::hyper(layer.layer(service)).await;
    assert_eq!(site.get("/").send().await.text(), "1");
    assert_eq!(statuses(&site, &["/"; 2]).await, [200, 429]);
}

#[tokio::test]
async fn set_up_mistakes_are_loud() {
    let redis = Backend::shared().connect().await;
    let layer = RateLimitLayer::new(&redis, "api", Quota::new(1, Duration::ZERO), Key::global());
    let mistake = layer.clone().validate().unwrap_err();
    assert_eq!(mistake.kind(), redis_layers::ErrorKind::Config);
    assert_eq!(statuses(&site(layer).await, &["/"]).await, [500]);

    let unwrapped = Site::axum(Router::new().route("/", get(async |_: Decision| ()))).await;
    assert!(
        unwrapped
            .get("/")
            .send()
            .await
            .text()
            .contains("no `RateLimitLayer`")
    );
}
