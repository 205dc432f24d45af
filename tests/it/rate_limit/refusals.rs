//! What a refusal tells the application, and how a handler makes one.

use axum::routing::get;
use axum::{Extension, Router};
use redis_layers::rate_limit::{Decision, Quota, RateLimitLayer, RateLimiter, Usage};
use redis_layers::{Key, Rejection};
use tonic::{Code, Response};
use tower::layer::util::Identity;

use super::site;
use crate::support::grpc::{GREET, Text, greeter, serve};
use crate::support::{Backend, Site};

#[tokio::test]
async fn a_refusal_names_its_quota() {
    let redis = Backend::shared().connect().await;
    let quotas = [
        Quota::per_hour(1),
        Quota::per_day(1),
        Quota::per_calendar_year(9),
    ];
    let layer =
        RateLimitLayer::new(&redis, "api", quotas, Key::global()).on_reject_with(|rejection, _| {
            let usage = rejection.decision().and_then(Decision::refused_by).unwrap();
            http::Response::new(format!("{}: {}", usage.name(), usage.quota()))
        });
    let site = site(layer).await;
    for expected in ["ok", "api-1d: 1/1d", "api-1d: 1/1d"] {
        assert_eq!(site.get("/").send().await.text(), expected);
    }
}

#[tokio::test]
async fn an_axum_handler_refuses_with_the_question_mark() {
    let redis = Backend::shared().connect().await;
    let handler = async |Extension(limiter): Extension<RateLimiter>| {
        limiter.check("k").await?.or_reject().map(|_| "sent")
    };
    let limiter = RateLimiter::new(&redis, "mail", Quota::per_day(1));
    let site = Site::axum(
        Router::new()
            .route("/", get(handler))
            .layer(Extension(limiter)),
    )
    .await;
    assert_eq!(site.get("/").send().await.text(), "sent");
    let refused = site.get("/").send().await;
    assert_eq!(refused.status, 429);
    let wait = refused.header("retry-after").unwrap();
    assert_eq!(
        refused.header("ratelimit").unwrap(),
        format!("\"mail\";r=0;t={wait}")
    );
}

#[tokio::test]
async fn a_tonic_method_refuses_with_the_question_mark() {
    let redis = Backend::shared().connect().await;
    let limiter = RateLimiter::new(&redis, "mail", Quota::per_day(1));
    let service = greeter(move |_| {
        let limiter = limiter.clone();
        async move {
            let decision = limiter.check("k").await?.or_reject()?;
            Ok(Response::new(Text::new(decision.remaining().to_string())))
        }
    });
    let (_site, client) = serve(Identity::new(), service).await;
    client.call(GREET, Text::new("a")).await.unwrap();
    let status = client.call(GREET, Text::new("a")).await.unwrap_err();
    assert_eq!(status.code(), Code::ResourceExhausted);
    assert!(status.metadata().contains_key("grpc-retry-pushback-ms"));
    assert!(status.metadata().contains_key("ratelimit"));
}

#[tokio::test]
async fn an_unchecked_decision_has_no_tightest_quota() {
    let redis = Backend::shared().connect().await;
    let layer = RateLimitLayer::new(&redis, "api", Quota::per_day(5), Key::global())
        .skip_if(|request| request.uri.query().is_some());
    let handler = async |decision: Decision| {
        let left = decision.or_reject()?.tightest().map(Usage::remaining);
        Ok::<_, Rejection>(format!("{left:?}"))
    };
    let site = Site::axum(Router::new().route("/", get(handler)).layer(layer)).await;
    assert_eq!(site.get("/").send().await.text(), "Some(4)");
    assert_eq!(site.get("/?skip").send().await.text(), "None");
}
