//! Estimates, and the real costs that replace them.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use futures_util::{FutureExt, StreamExt, stream};
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use redis_layers::rate_limit::{Basis, Decision, Quota, RateLimitLayer, RateLimiter};
use redis_layers::{ErrorKind, Key, Redis};

use super::{ALGORITHMS, daily, number, used};
use crate::support::{
    Backend, FaultProxy, Link, PATIENCE, Site, eventually, join_all, try_join_all,
};

const BUDGET: Quota = Quota::per_calendar_year(1000);

async fn reserve(limiter: &RateLimiter, estimate: u64) -> Decision {
    limiter
        .attempt("k")
        .estimate(estimate)
        .check()
        .await
        .unwrap()
}

async fn until_used(limiter: &RateLimiter, units: u64) {
    eventually("the cost is settled", async || {
        used(limiter, "k").await == units
    })
    .await;
}

#[tokio::test]
async fn an_overrun_becomes_debt_and_a_saving_comes_back() {
    let redis = Backend::shared().connect().await;
    let long = Duration::from_secs(5 * 86_400);
    let quotas = ALGORITHMS.map(|algorithm| Quota::new(1000, long).algorithm(algorithm));
    for quota in quotas.into_iter().chain(BUDGET) {
        let limiter = RateLimiter::new(&redis, "tokens", quota);
        reserve(&limiter, 900).await.settle(0).await.unwrap();
        let streams = join_all((0..5).map(|_| reserve(&limiter, 100))).await;
        assert_eq!(used(&limiter, "k").await, 500);
        try_join_all(streams.iter().map(|it| it.settle(2000)))
            .await
            .unwrap();
        assert_eq!(used(&limiter, "k").await, 10_000, "{quota}");

        streams[0].clone().settle(1).await.unwrap();
        let refused = reserve(&limiter, 0).await;
        assert!(!refused.is_allowed());
        refused.settle(5).await.unwrap();
        assert_eq!(used(&limiter, "k").await, 10_000);
    }
}

#[tokio::test]
async fn absurd_costs_leave_the_counts_readable() {
    let redis = Backend::shared().connect().await;
    for quota in daily(1000).into_iter().chain(BUDGET) {
        let limiter = RateLimiter::new(&redis, "tokens", quota);
        for decision in join_all((0..4).map(|_| reserve(&limiter, 1))).await {
            decision.settle(u64::MAX).await.unwrap();
        }
        assert!(!limiter.check("k").await.unwrap().is_allowed());
        assert!((100_000..=100_000_000_000_000).contains(&used(&limiter, "k").await));
    }
}

#[tokio::test]
async fn only_estimates_are_settled_and_each_can_have_its_own_cost() {
    let redis = Backend::shared().connect().await;
    let [requests, input, output] =
        ["requests", "input", "output"].map(|name| RateLimiter::new(&redis, name, BUDGET));
    let attempt = requests.attempt("k").and(&input, "k").estimate(100);
    let attempt = attempt.and(&output, "team").estimate(500);
    let decision = attempt.clone().check().await.unwrap();
    decision.settle_one("input", 7).await.unwrap();
    decision.settle(40).await.unwrap();
    // One that is never settled keeps its estimates.
    drop(attempt.check().await.unwrap());
    let all = [
        used(&requests, "k"),
        used(&input, "k"),
        used(&output, "team"),
    ];
    assert_eq!(join_all(all).await, [2, 107, 540]);

    let without = requests.check("k").await.unwrap();
    for mistake in [
        without.settle(1).await,
        decision.settle_one("requests", 1).await,
    ] {
        assert_eq!(mistake.unwrap_err().kind(), ErrorKind::Config);
    }
}

#[tokio::test]
async fn a_settlement_outlasts_a_lost_reply_and_an_outage_and_counts_once() {
    let backend = Backend::private().patient();
    let proxy = FaultProxy::to(&backend).await;
    let limiter = RateLimiter::new(&proxy.backend().connect().await, "tokens", BUDGET);
    let observer = RateLimiter::new(&backend.connect().await, "tokens", BUDGET);
    let mut total = 0;
    for (fault, cost) in [
        (Link::LosingOneReply, 250),
        (Link::LosingOneReply, 30),
        (Link::Cut, 170),
    ] {
        eventually("the link is back", async || limiter.peek("k").await.is_ok()).await;
        let decision = reserve(&limiter, 100).await;
        proxy.set(fault);
        assert!(decision.settle(cost).await.unwrap_err().is_outage());
        proxy.set(Link::Healthy);
        eventually("it is settled", async || {
            decision.settle(cost).await.is_ok()
        })
        .await;
        total += cost;
        assert_eq!(used(&observer, "k").await, total);
    }
}

#[tokio::test]
async fn a_shutdown_waits_for_settlements_that_nobody_awaits() {
    let backend = Backend::shared();
    let redis = backend.connect().await;
    let limiter = RateLimiter::new(&redis, "tokens", BUDGET);
    let (cancelled, dropped) = (reserve(&limiter, 100).await, reserve(&limiter, 100).await);
    assert!(cancelled.settle(300).now_or_never().is_none());
    dropped.add_cost(4);
    dropped.clone().add_cost(5);
    drop(dropped);
    assert!(redis.shutdown(PATIENCE).await.is_complete());
    assert_eq!(used(&limiter, "k").await, 309);
}

#[tokio::test]
async fn estimates_from_a_lease_or_the_fallback_are_settled_too() {
    let proxy = FaultProxy::to(&Backend::private().patient()).await;
    let redis = proxy.backend().connect().await;
    let limiter = RateLimiter::new(&redis, "tokens", Quota::per_calendar_year(1_000_000));
    let leasing = limiter.clone().leased(50);
    eventually("an estimate is leased", async || {
        let decision = reserve(&leasing, 1).await;
        let is_leased = decision.basis() == Basis::Lease;
        decision
            .settle(if is_leased { 2_000_000 } else { 1 })
            .await
            .unwrap();
        is_leased
    })
    .await;
    assert!(used(&limiter, "k").await >= 2_000_000);

    proxy.set(Link::Cut);
    let limiter = RateLimiter::new(&redis, "other", BUDGET).fallback(Quota::per_day(100));
    reserve(&limiter, 80).await.settle(10).await.unwrap();
    reserve(&limiter, 80).await.settle(95).await.unwrap();
    assert_eq!(used(&limiter, "k").await, 105);
}

fn layer(redis: &Redis) -> RateLimitLayer {
    RateLimitLayer::new(redis, "tokens", BUDGET, Key::from_fn(|_| Some("k"))).estimate_from(|_| 100)
}

/// Three chunks of five bytes, and then the end or nothing more.
fn chunks(ends: bool) -> impl futures_util::Stream<Item = Result<&'static str, Infallible>> {
    let rest = if ends {
        stream::empty().boxed()
    } else {
        stream::pending().boxed()
    };
    stream::iter(["chunk"; 3]).chain(rest).map(Ok)
}

async fn read_the_chunks_and_leave(site: &Site, target: &str) {
    let (mut body, mut length) = (site.get(target).stream().await.into_body(), 0);
    while length < 15 {
        length += body
            .frame()
            .await
            .unwrap()
            .unwrap()
            .into_data()
            .unwrap()
            .len();
    }
}

#[tokio::test]
async fn a_stream_pays_for_what_it_sent_even_if_its_client_leaves() {
    let redis = Backend::shared().connect().await;
    let handler = async |decision: Decision, uri: http::Uri| {
        Body::from_stream(chunks(uri.query().is_none()).inspect(move |_| decision.add_cost(7)))
    };
    // An inner layer without an estimate does not hide the outer one's.
    let inner = RateLimitLayer::new(&redis, "requests", BUDGET, Key::global());
    let layer = layer(&redis);
    let site = Site::axum(
        Router::new()
            .route("/", get(handler))
            .layer(inner)
            .layer(layer.clone()),
    )
    .await;
    assert_eq!(site.get("/").send().await.body.len(), 15);
    until_used(layer.limiter(), 21).await;
    read_the_chunks_and_leave(&site, "/?endless").await;
    until_used(layer.limiter(), 42).await;
}

#[tokio::test]
async fn the_layer_settles_from_a_streamed_body() {
    let redis = Backend::shared().connect().await;
    let layer = layer(&redis).settle_from_body(|frame| Some(frame.data_ref()?.len() as u64));
    let handler = async |uri: http::Uri| Body::from_stream(chunks(uri.query().is_none()));
    let router = Router::new()
        .route("/", get(handler))
        .route("/empty", get(()));
    let site = Site::axum(router.layer(layer.clone().validate().unwrap())).await;
    site.get("/").send().await;
    until_used(layer.limiter(), 15).await;
    read_the_chunks_and_leave(&site, "/?endless").await;
    until_used(layer.limiter(), 30).await;
    site.get("/empty").send().await;
    assert!(redis.shutdown(PATIENCE).await.is_complete());
    assert_eq!(used(layer.limiter(), "k").await, 130);
}

#[tokio::test]
async fn the_layer_settles_from_the_head_or_refunds_but_never_both() {
    let redis = Backend::shared().connect().await;
    let layer = layer(&redis)
        .settle_from(|response| Some(number(&response.headers, "cost")).filter(|cost| *cost > 0))
        .refund_if(|response| response.status.is_server_error());
    let handler = async |decision: Decision, headers: HeaderMap| {
        if headers.contains_key("settle") {
            decision.settle(number(&headers, "settle")).await.unwrap();
        }
        let status = StatusCode::from_u16(number(&headers, "status") as u16).unwrap();
        (status, [("cost", number(&headers, "cost"))])
    };
    let site = Site::axum(Router::new().route("/", get(handler)).layer(layer.clone())).await;
    for (status, field, value, total) in [
        ("200", "cost", "30", 30),
        ("200", "cost", "0", 130),
        ("500", "cost", "30", 130),
        ("500", "settle", "8", 138),
    ] {
        let reply = site
            .get("/")
            .header("status", status)
            .header(field, value)
            .send()
            .await;
        assert_eq!(used(layer.limiter(), "k").await, total);
        let header = reply.header("ratelimit").unwrap();
        assert!(
            header.contains(&format!(";r={};", 1000 - total)),
            "{header}"
        );
    }
}
