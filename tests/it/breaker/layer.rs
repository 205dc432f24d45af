//! In front of routes, and around clients.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::response::IntoResponse;
use axum::routing::get;
use futures_util::FutureExt;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use redis_layers::breaker::BreakerState;
use redis_layers::{
    BoxError, BreakerLayer, ErrorKind, Key, OnFailure, Redis, Rejection, RejectionKind,
};
use tonic::{Code, Status};
use tower::{Layer, ServiceBuilder, ServiceExt};

use super::{BRIEFLY, HOUR, state};
use crate::support::grpc::{GREET, Text, greeter, serve};
use crate::support::{Backend, FaultProxy, Link, Site, eventually, soon};

fn layer(redis: &Redis) -> BreakerLayer {
    let layer = BreakerLayer::new(redis, "api", Key::from_fn(|_| Some("k")));
    layer.failures_in_a_row(2).open_for(HOUR)
}

/// Answers with the status in its path.
fn router() -> Router {
    let answer = async |Path(status): Path<u16>| StatusCode::from_u16(status).unwrap();
    Router::new().route("/{status}", get(answer))
}

async fn statuses(site: &Site, wanted: &[u16]) -> Vec<u16> {
    let mut statuses = Vec::new();
    for status in wanted {
        statuses.push(site.get(&format!("/{status}")).send().await.status.as_u16());
    }
    statuses
}

async fn streak(layer: &BreakerLayer) -> u32 {
    layer
        .breaker()
        .status("k")
        .await
        .unwrap()
        .failures_in_a_row()
}

#[tokio::test]
async fn a_route_opens_on_5xx_and_not_on_4xx() {
    let layer = layer(&Backend::shared().connect().await).skip_if(|it| it.uri.path() == "/204");
    let site = Site::axum(router().layer(layer.clone())).await;
    let passing = [404, 429, 400, 500, 404, 502, 504];
    assert_eq!(statuses(&site, &passing).await, passing);
    let refused = site.get("/200").send().await;
    assert_eq!(refused.status, 503);
    assert!(
        refused
            .header("retry-after")
            .unwrap()
            .parse::<u64>()
            .unwrap()
            > 3000
    );
    assert_eq!(statuses(&site, &[204]).await, [204]);
    layer.breaker().reset("k").await.unwrap();
    assert_eq!(statuses(&site, &[200]).await, [200]);
}

#[tokio::test]
async fn the_application_may_say_what_a_failure_is() {
    let layer = layer(&Backend::shared().connect().await).failure_if(|it| it.status == 429);
    let site = Site::axum(router().layer(layer)).await;
    assert_eq!(
        statuses(&site, &[500, 500, 429, 429, 200]).await,
        [500, 500, 429, 429, 503]
    );
}

#[tokio::test]
async fn a_request_that_passes_one_breaker_twice_counts_once_and_can_be_its_probe() {
    let layer = layer(&Backend::shared().connect().await).open_for(BRIEFLY);
    let site = Site::axum(router().layer((layer.clone(), layer.clone()))).await;
    assert_eq!(statuses(&site, &[500, 500]).await, [500, 500]);
    soon("the probe", layer.breaker().ready("k")).await.unwrap();
    assert_eq!(statuses(&site, &[200, 200]).await, [200, 200]);
}

#[tokio::test]
async fn a_wrong_option_fails_every_request() {
    let layer = layer(&Backend::shared().connect().await).open_for(Duration::ZERO);
    assert_eq!(
        layer.clone().validate().unwrap_err().kind(),
        ErrorKind::Config
    );
    assert_eq!(
        statuses(&Site::axum(router().layer(layer)).await, &[200]).await,
        [500]
    );
}

#[tokio::test]
async fn a_secret_key_is_stored_as_a_digest_and_named_as_the_client_sends_it() {
    let backend = Backend::shared();
    let layer = BreakerLayer::new(&backend.connect().await, "api", Key::header("x-api-key"));
    let site = Site::axum(router().layer(layer.clone().failures_in_a_row(1))).await;
    site.get("/500")
        .header("x-api-key", "sk_live_1")
        .send()
        .await;
    assert_eq!(
        state(layer.breaker(), "sk_live_1").await,
        BreakerState::Open
    );
    assert!(!backend.keys().concat().contains("sk_live"));
}

#[tokio::test]
async fn around_a_hyper_client_timeouts_count_and_cancelled_calls_do_not() {
    let layer = layer(&Backend::shared().connect().await);
    let upstream = Site::axum(Router::new().route("/", get(std::future::pending::<()>))).await;
    let client = ServiceBuilder::new()
        .layer(layer.clone().outbound())
        .timeout(BRIEFLY)
        .service(Client::builder(TokioExecutor::new()).build_http());
    let call = || {
        let request = Request::get(format!("http://{}/", upstream.address()));
        client.clone().oneshot(request.body(Body::empty()).unwrap())
    };
    assert!(
        call()
            .await
            .unwrap_err()
            .is::<tower::timeout::error::Elapsed>()
    );
    for _ in 0..5 {
        assert!(call().now_or_never().is_none());
    }
    assert_eq!(streak(&layer).await, 1);
    assert!(
        call()
            .await
            .unwrap_err()
            .is::<tower::timeout::error::Elapsed>()
    );
    let refusal = call().await.unwrap_err().downcast::<Rejection>().unwrap();
    assert_eq!(refusal.kind(), RejectionKind::BreakerOpen);
    assert!(refusal.retry_after() > Some(HOUR / 2));
}

#[cfg(feature = "rate-limit")]
#[tokio::test]
async fn our_own_refusals_count_neither_way() {
    use redis_layers::{Quota, RateLimitLayer};

    let redis = Backend::shared().connect().await;
    let layer = layer(&redis);
    let limit = RateLimitLayer::new(&redis, "api", Quota::per_day(1), Key::global());
    let site = Site::axum(router().layer((layer.clone(), limit.clone()))).await;
    assert_eq!(statuses(&site, &[500, 200, 200]).await, [500, 429, 429]);

    let client = layer.layer(limit.outbound().layer(router()));
    for _ in 0..3 {
        let request = Request::get("/200").body(Body::empty()).unwrap();
        let error = client.clone().oneshot(request).await.unwrap_err();
        assert_eq!(
            error.downcast::<Rejection>().unwrap().kind(),
            RejectionKind::RateLimited
        );
    }

    let other = redis_layers::breaker::Breaker::new(&redis, "other");
    other.force_open("k").await.unwrap();
    let handler = async move || other.acquire("k").await?.or_reject().map(drop);
    let site = Site::axum(
        Router::new()
            .route("/200", get(handler))
            .layer(layer.clone()),
    )
    .await;
    assert_eq!(statuses(&site, &[200, 200]).await, [503, 503]);
    assert_eq!(streak(&layer).await, 1);
}

#[tokio::test]
async fn grpc_codes_count_as_their_http_equals_on_a_server_and_on_a_channel() {
    let redis = Backend::shared().connect().await;
    let service = greeter(async |request: tonic::Request<Text>| {
        let code = Code::from_i32(request.get_ref().text.parse().unwrap());
        match code {
            Code::Ok => Ok(tonic::Response::new(request.into_inner())),
            code => Err(Status::new(code, "the handler's")),
        }
    });
    let serving = BreakerLayer::new(&redis, "server", Key::from_fn(|_| Some("k")));
    let (site, _) = serve(serving.clone(), service).await;
    let channel = tonic::transport::Endpoint::from_shared(format!("http://{}", site.address()));
    let calling = layer(&redis);
    let channel = calling
        .clone()
        .outbound()
        .layer(channel.unwrap().connect_lazy());
    let call = async |code: Code| {
        let mut client = tonic::client::Grpc::new(channel.clone());
        client.ready().await.unwrap();
        let request = tonic::Request::new(Text::new(i32::from(code).to_string()));
        let (method, codec) = (GREET.parse().unwrap(), tonic_prost::ProstCodec::default());
        client
            .unary::<_, Text, _>(request, method, codec)
            .await
            .err()
    };
    use Code::{Cancelled, DeadlineExceeded, Internal, NotFound, Unavailable};
    for code in [
        Internal,
        NotFound,
        Unavailable,
        Code::Ok,
        DeadlineExceeded,
        Cancelled,
        Internal,
    ] {
        assert!(
            call(code)
                .await
                .is_none_or(|it| it.message() == "the handler's"),
            "{code}"
        );
    }
    let refusal = call(Code::Ok).await.unwrap();
    assert_eq!(refusal.code(), Unavailable);
    assert!(refusal.metadata().contains_key("grpc-retry-pushback-ms"));
    assert_eq!(streak(&serving).await, 2);
}

#[tokio::test]
async fn a_grpc_stream_is_judged_by_its_end_and_a_probe_by_its_first_message() {
    let layer = layer(&Backend::shared().connect().await).open_for(BRIEFLY);
    let upstream = tower::service_fn(async |request: Request<()>| {
        let end = match request.uri().path() {
            "/failed" => {
                let status = ("grpc-status".parse().unwrap(), 14.into());
                Ok(http::HeaderMap::from_iter([status]))
            }
            _ => Err(axum::Error::new("reset")),
        };
        let body = Body::from("message").with_trailers(std::future::ready(Some(end)));
        let response = http::Response::builder().header("content-type", "application/grpc");
        Ok::<_, BoxError>(response.body(body)?)
    });
    let call = async |path: &str| {
        let request = Request::post(path).body(()).unwrap();
        Box::pin(
            layer
                .layer(upstream)
                .oneshot(request)
                .await
                .unwrap()
                .into_body(),
        )
    };
    call("/failed").await.collect().await.unwrap();
    assert_eq!(streak(&layer).await, 1);
    assert_eq!(
        call("/reset").await.collect().await.unwrap_err().kind(),
        ErrorKind::Application
    );
    let is_due = async || state(layer.breaker(), "k").await == BreakerState::HalfOpen;
    eventually("a probe is due", is_due).await;
    soon("the probe", layer.breaker().ready("k")).await.unwrap();
    let mut endless = call("/failed").await;
    endless.frame().await.unwrap().unwrap();
    assert_eq!(state(layer.breaker(), "k").await, BreakerState::Closed);
}

#[cfg(feature = "http-cache")]
#[tokio::test]
async fn a_cache_serves_stale_in_place_of_a_refusal() {
    let redis = Backend::shared().connect().await;
    let (status, calls) = (Arc::new(AtomicU16::new(200)), Arc::new(AtomicU32::new(0)));
    let (answer, counted) = (Arc::clone(&status), Arc::clone(&calls));
    let handler = async move || {
        counted.fetch_add(1, SeqCst);
        (StatusCode::from_u16(answer.load(SeqCst)).unwrap(), "rates")
    };
    let cache = redis_layers::CacheLayer::new(&redis, "api", Duration::from_secs(1));
    let layers = (cache.stale_if_error(HOUR), layer(&redis));
    let site = Site::axum(Router::new().route("/", get(handler)).layer(layers.clone())).await;
    let is_served = async || {
        let reply = site.get("/").send().await;
        assert_eq!((reply.status.as_u16(), reply.text()), (200, "rates"));
    };
    is_served().await;
    status.store(500, SeqCst);
    eventually("the key opens", async || {
        is_served().await;
        state(layers.1.breaker(), "k").await == BreakerState::Open
    })
    .await;
    let before = calls.load(SeqCst);
    for _ in 0..5 {
        is_served().await;
    }
    assert_eq!(calls.load(SeqCst), before);
}

#[tokio::test]
async fn on_failure_replaces_breaking_alone() {
    let proxy = FaultProxy::to(&Backend::private().patient()).await;
    let layer = layer(&proxy.backend().connect().await);
    proxy.set(Link::Cut);
    for (layer, expected) in [
        (layer.clone().on_failure(OnFailure::Refuse), [503, 503, 503]),
        (layer.clone().on_failure(OnFailure::Allow), [500, 500, 200]),
        (layer, [500, 500, 503]),
    ] {
        let site = Site::axum(router().layer(layer)).await;
        assert_eq!(statuses(&site, &[500, 500, 200]).await, expected);
    }
}

#[tokio::test]
async fn a_method_that_is_not_there_counts_neither_way() {
    let layer = layer(&Backend::shared().connect().await);
    let site = Site::axum(router().layer(layer.clone())).await;
    let passing = [500, 501, 505, 501];
    assert_eq!(statuses(&site, &passing).await, passing);
    let echo = greeter(async |request| Ok(request.into_inner().into()));
    let (server, _) = serve(layer.clone(), echo).await;
    let reply = server
        .post("/grpc.health.v1.Health/Check")
        .grpc(b"")
        .send()
        .await;
    assert_eq!(reply.grpc_status(), Some(Code::Unimplemented as u32));
    assert_eq!(streak(&layer).await, 1);
}

#[tokio::test]
async fn an_upload_that_breaks_off_is_no_failure_of_the_upstream() {
    let layer = layer(&Backend::shared().connect().await);
    let upstream = Site::axum(Router::new().fallback(async |body: String| body)).await;
    let client = Client::builder(TokioExecutor::new()).build_http();
    let client = layer.clone().outbound().layer(client);
    let post = |body| {
        Request::post(format!("http://{}/", upstream.address()))
            .body(body)
            .unwrap()
    };
    for _ in 0..3 {
        let pieces = futures_util::stream::iter([Ok("a start"), Err("the client has gone")]);
        let sent = client
            .clone()
            .oneshot(post(Body::from_stream(pieces)))
            .await;
        assert!(sent.is_err_and(|error| !error.is::<Rejection>()));
    }
    assert_eq!(streak(&layer).await, 0);
    let whole = client.oneshot(post("whole".into())).await.unwrap();
    assert_eq!(whole.collect().await.unwrap().to_bytes(), "whole");
}

#[tokio::test]
async fn a_forwarded_request_counts_for_the_host_that_it_goes_to() {
    let layer = BreakerLayer::new(&Backend::shared().connect().await, "api", Key::host());
    let upstreams = tower::service_fn(|request: Request<Body>| async move {
        let status = if request.uri().host() == Some("down.test") {
            502
        } else {
            200
        };
        Ok::<_, Infallible>(StatusCode::from_u16(status).unwrap().into_response())
    });
    let client = layer
        .failures_in_a_row(1)
        .open_for(HOUR)
        .outbound()
        .layer(upstreams);
    let forward = move |Path(host): Path<String>, mut request: Request<Body>| {
        *request.uri_mut() = format!("http://{host}.test/").parse().unwrap();
        let answer = client.clone().oneshot(request);
        answer.map(|answer| answer.map_or(StatusCode::SERVICE_UNAVAILABLE, |it| it.status()))
    };
    let gateway = Site::axum(Router::new().route("/{host}", get(forward))).await;
    for (target, status) in [("/down", 502), ("/up", 200), ("/down", 503)] {
        assert_eq!(gateway.get(target).send().await.status, status, "{target}");
    }
}
