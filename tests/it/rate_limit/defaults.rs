//! The layer as it is first written, without the options that would make it safe.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Path;
use axum::response::{IntoResponse, Redirect};
use axum::routing::{get, post};
use axum::{Extension, Router};
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::BodyExt;
use redis_layers::lock::{LockLayer, Locker};
use redis_layers::rate_limit::{HeaderFormat, Quota, RateLimitLayer, RateLimiter};
use redis_layers::{BoxError, ClientIp, ErrorKind, IdempotencyLayer, Key, PeerAddr, Redis};
use tonic::{Code, Status};
use tower::{Layer, ServiceExt, service_fn};

use super::{daily, number, router, site, statuses, used};
use crate::support::grpc::{GREET, Text, greeter, serve};
use crate::support::{Backend, Log, Site, join_all};

fn global(redis: &Redis, quota: Quota) -> RateLimitLayer {
    RateLimitLayer::new(redis, "api", quota, Key::global())
}

async fn passed(site: &Site, requests: usize) -> usize {
    let replies = join_all((0..requests).map(|_| site.get("/").send())).await;
    assert!(
        replies
            .iter()
            .all(|it| [200, 429].contains(&it.status.as_u16()))
    );
    replies.iter().filter(|reply| reply.status == 200).count()
}

#[tokio::test]
async fn each_instance_applies_the_quota_while_redis_is_down() {
    let backend = Backend::private();
    let redis = backend.connect().await;
    backend.server().kill();
    for quota in daily(20).into_iter().chain([Quota::per_calendar_year(20)]) {
        assert_eq!(
            passed(&site(global(&redis, quota)).await, 60).await,
            20,
            "{quota}"
        );
    }

    let chosen = global(&redis, Quota::per_day(20)).quotas_from(|_| Quota::per_day(3));
    assert_eq!(passed(&site(chosen).await, 10).await, 3);

    let quota = Quota::per_minute(1).block_for(Duration::from_secs(900));
    let blocking = site(global(&redis, quota)).await;
    assert_eq!(passed(&blocking, 2).await, 1);
    assert!(number(&blocking.get("/").send().await.headers, "retry-after") > 800);

    let answer = async |_| Ok(tonic::Response::new(Text::new("")));
    let (_site, client) = serve(global(&redis, Quota::per_day(1)), greeter(answer)).await;
    client.call(GREET, Text::new("")).await.unwrap();
    let refusal = client.call(GREET, Text::new("")).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn a_server_that_denies_the_script_lets_no_more_through() {
    use crate::support::Admin;

    let (backend, log) = (Backend::private().patient(), Log::capture());
    let site = site(global(&backend.connect().await, Quota::per_day(2))).await;
    backend.run(("ACL", "SETUSER", "default", "-mget"));
    assert_eq!(statuses(&site, &["/"; 3]).await, [200, 200, 429]);
    assert_eq!(log.count("going on without Redis"), 1);
}

#[tokio::test]
async fn clients_behind_an_unnamed_proxy_never_share_a_budget() {
    let redis = Backend::shared().connect().await;
    let call_with = async |header: &str, finder: ClientIp, peer: &str| {
        let key = Key::client_ip_with(finder);
        let layer = RateLimitLayer::new(&redis, "login", Quota::per_day(9), key);
        let request = Request::get("/").header(header, "203.0.113.7");
        let request = request.extension(PeerAddr::new(peer.parse().unwrap()));
        let response = (router().layer(layer)).oneshot(request.body(Body::empty()).unwrap());
        let (head, body) = response.await.unwrap().into_parts();
        let text = String::from_utf8(body.collect().await.unwrap().to_bytes().into());
        (head.status.as_u16(), text.unwrap())
    };
    let call = async |finder, peer| call_with("x-forwarded-for", finder, peer).await;
    for peer in ["10.1.2.3:1", "127.0.0.1:1", "[fd00::1]:1", "100.64.0.9:1"] {
        let (status, text) = call(ClientIp::new(), peer).await;
        assert_eq!(status, 500, "{peer}");
        assert!(text.contains("trust_hops(1)") && text.contains("trust_hops(0)"));
        for hops in [0, 1] {
            assert_eq!(call(ClientIp::new().trust_hops(hops), peer).await.0, 200);
        }
    }
    assert_eq!(call(ClientIp::new(), "198.51.100.1:1").await.0, 200);

    let by_network = ClientIp::new().trust_networks(["10.0.0.0/8"]).unwrap();
    for finder in [ClientIp::new().trust_hops(1), by_network] {
        let (status, text) = call_with("x-real-ip", finder.clone(), "10.1.2.3:1").await;
        assert!(status == 500 && text.contains("ClientIp::header"), "{text}");
        assert_eq!(
            call_with("x-probe", finder.clone(), "10.1.2.3:1").await.0,
            200
        );
        let finder = finder.header("x-real-ip").unwrap();
        assert_eq!(call_with("x-real-ip", finder, "10.1.2.3:1").await.0, 200);
    }
}

#[tokio::test]
async fn a_failed_grpc_call_is_not_a_success() {
    let redis = Backend::shared().connect().await;
    let layer = global(&redis, Quota::per_day(5)).refund_if(|it| it.status.is_success());
    let log_in = async |request: tonic::Request<Text>| match &*request.get_ref().text {
        "right" => Ok(tonic::Response::new(Text::new("in"))),
        _ => Err(Status::unauthenticated("wrong password")),
    };
    let (_site, client) = serve(layer.clone(), greeter(log_in)).await;
    for _ in 0..10 {
        client.call(GREET, Text::new("right")).await.unwrap();
    }
    let mut tried = 0;
    for _ in 0..50 {
        let failure = client.call(GREET, Text::new("wrong")).await.unwrap_err();
        tried += usize::from(failure.code() == Code::Unauthenticated);
    }
    assert_eq!(tried, 5);

    // A stream tells of its failure only at its end.
    for (code, expected) in [(0_u16, 0), (16, 1)] {
        layer.limiter().reset("global").await.unwrap();
        let stream = service_fn(move |_: Request<()>| async move {
            let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.into())]);
            let body = Body::from("message").with_trailers(std::future::ready(Some(Ok(trailers))));
            Response::builder()
                .header("content-type", "application/grpc+proto")
                .body(body)
        });
        let response = layer.layer(stream).oneshot(Request::new(())).await.unwrap();
        response.into_body().collect().await.unwrap();
        assert_eq!(used(layer.limiter(), "global").await, expected);
    }
}

#[tokio::test]
async fn the_login_recipe_counts_failures_whatever_their_status() {
    #[derive(Clone)]
    struct LoggedIn;

    let redis = Backend::shared().connect().await;
    let layer = global(&redis, Quota::per_day(2))
        .refund_if(|response| response.extensions.get::<LoggedIn>().is_some());
    let log_in = async |Path(password): Path<String>| match &*password {
        "right" => (Extension(LoggedIn), Redirect::to("/")).into_response(),
        _ => Redirect::to("/login").into_response(),
    };
    let site = Site::axum(Router::new().route("/{password}", get(log_in)).layer(layer)).await;
    assert_eq!(statuses(&site, &["/right"; 11]).await, [303; 11]);
    assert_eq!(statuses(&site, &["/wrong"; 3]).await, [303, 303, 429]);
}

#[tokio::test]
async fn a_cost_is_settled_without_an_estimate() {
    let redis = Backend::shared().connect().await;
    let budget = |name| RateLimiter::new(&redis, name, Quota::per_calendar_year(1000));
    let (head, body, requests) = (budget("head"), budget("body"), budget("requests"));
    let from_head = RateLimitLayer::from_limiter(requests.clone(), Key::global())
        .and(head.clone(), Key::global())
        .settle_from(|_| Some(300))
        .settle_from(|_| Some(200));
    assert_eq!(
        statuses(&site(from_head).await, &["/"; 3]).await,
        [200, 200, 429]
    );
    assert_eq!(
        (used(&head, "global").await, used(&requests, "global").await),
        (1000, 2)
    );

    let from_body = RateLimitLayer::from_limiter(body.clone(), Key::global());
    let from_body = site(from_body.settle_from_body(|_| Some(1000))).await;
    assert_eq!(statuses(&from_body, &["/"]).await, [200]);
    crate::support::eventually("it is settled", async || {
        used(&body, "global").await == 1000
    })
    .await;
}

#[tokio::test]
async fn an_estimate_is_free_if_the_handler_never_began() {
    let redis = Backend::shared().connect().await;
    let layer = global(&redis, Quota::per_calendar_year(1000))
        .estimate_from(|_| 5)
        .settle_from(|response| (response.status == 200).then_some(1));
    let inner = (
        IdempotencyLayer::new(&redis, "pay", Key::global()),
        LockLayer::new(&redis, "pay", Key::global()),
    );
    let locker = Locker::new(&redis, "own");
    let refused_midway = async move || {
        let _first = locker.try_lock("k").await?;
        locker.try_lock("k").await.map(drop)
    };
    let router = Router::new()
        .route("/", post("paid"))
        .route("/own", post(refused_midway));
    let site = Site::axum(router.layer(inner).layer(layer.clone())).await;
    let pay = async |path, key| {
        site.post(path)
            .header("idempotency-key", key)
            .send()
            .await
            .status
    };
    for _ in 0..5 {
        assert_eq!(pay("/", "first").await, 200);
    }
    let guard = Locker::new(&redis, "pay").try_lock("global").await.unwrap();
    assert_eq!(pay("/", "second").await, 409);
    guard.release().await.unwrap();
    assert_eq!(used(layer.limiter(), "global").await, 1);
    assert_eq!(pay("/own", "third").await, 409);
    assert_eq!(used(layer.limiter(), "global").await, 6);
}

#[tokio::test]
async fn a_routes_quotas_and_a_tenants_both_apply() {
    let redis = Backend::shared().connect().await;
    let plan = |tenant: &[u8]| match tenant {
        b"suspended" => Some(Quota::per_day(0)),
        b"large" => Some(Quota::per_day(100)),
        _ => None,
    };
    let layer = |name| RateLimitLayer::new(&redis, name, Quota::per_day(1), Key::header("tenant"));
    let looked_up = move |_: &_, tenant: &[u8]| std::future::ready(Ok::<_, BoxError>(plan(tenant)));
    for layer in [
        layer("chosen").quotas_from(move |request| plan(request.headers["tenant"].as_bytes())),
        layer("looked-up").quotas_from_async(looked_up),
    ] {
        layer.set_route_quotas([("/a", Quota::per_day(2))]).unwrap();
        let site = site(layer).await;
        for (tenant, expected) in [("suspended", 0), ("large", 2), ("usual", 2)] {
            let calls = (0..4).map(|_| site.get("/a").header("tenant", tenant).send());
            let replies = join_all(calls).await.into_iter();
            assert_eq!(
                replies.filter(|it| it.status == 200).count(),
                expected,
                "{tenant}"
            );
        }
    }
}

#[tokio::test]
async fn under_nest_one_spelling_serves_skips_and_routes() {
    let redis = Backend::shared().connect().await;
    for (prefix, route) in [("/v1", "/orders/{id}"), ("/v2", "/v2/orders/{id}")] {
        let layer = RateLimitLayer::new(&redis, prefix, Quota::per_day(99), Key::global())
            .skip_if(|request| request.uri.path() == "/b");
        let routes = [route, "/a", "/b", "/"].map(|route| (route, Quota::per_day(1)));
        layer.set_route_quotas(routes).unwrap();
        let site = Site::axum(Router::new().nest(prefix, router().layer(layer))).await;
        for (path, second) in [("/orders/7", 429), ("/a", 429), ("", 429), ("/b", 200)] {
            let path = format!("{prefix}{path}");
            assert_eq!(
                statuses(&site, &[&path, &path]).await,
                [200, second],
                "{path}"
            );
        }
    }
}

#[tokio::test]
async fn a_limiter_on_another_instance_obeys_the_upstreams_pause() {
    let (backend, quota) = (Backend::shared(), Quota::per_second(100));
    let elsewhere = RateLimiter::new(&backend.connect().await, "api", quota);
    assert!(elsewhere.check("global").await.unwrap().is_allowed());
    let upstream = service_fn(async |_: Request<()>| {
        let response = (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "600")]);
        Ok::<_, Infallible>(response.into_response())
    });
    let layer = global(&backend.connect().await, quota).headers(HeaderFormat::XRateLimit);
    let response = layer
        .outbound()
        .layer(upstream)
        .oneshot(Request::new(()))
        .await;
    assert!(
        response
            .unwrap()
            .headers()
            .contains_key("x-ratelimit-limit")
    );
    let refusal = elsewhere.check("global").await.unwrap();
    assert!(refusal.retry_after() > Some(Duration::from_secs(500)));
}

#[tokio::test]
async fn a_layer_that_a_request_passes_twice_charges_it_once() {
    let redis = Backend::shared().connect().await;
    let layer = || global(&redis, Quota::per_day(10));
    let route = get("ok").route_layer(layer());
    let twice = Site::axum(Router::new().route("/", route).layer(layer())).await;
    assert_eq!(passed(&twice, 20).await, 10);
}

#[tokio::test]
async fn every_refund_if_counts() {
    let redis = Backend::shared().connect().await;
    let layer = global(&redis, Quota::per_day(1))
        .refund_if(|response| response.status == 200)
        .refund_if(|response| response.status == 404);
    let targets = ["/", "/missing", "/", "/missing"];
    assert_eq!(
        statuses(&site(layer).await, &targets).await,
        [200, 404, 200, 404]
    );
}

#[tokio::test]
async fn an_option_without_effect_is_returned_logged_and_fails_requests() {
    let redis = Backend::shared().connect().await;
    let layer = || global(&redis, Quota::per_day(5));
    for (layer, cause) in [
        (
            layer().cost(2).own_cost_from(|_| 1),
            "applies to no limiter",
        ),
        (layer().cost(6), "can never fit"),
        (
            layer().and(layer().limiter().clone(), Key::header("a b")),
            "not a header name",
        ),
    ] {
        let (log, error) = (Log::capture(), layer.clone().validate().unwrap_err());
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(statuses(&site(layer).await, &["/"]).await, [500]);
        assert!(log.count(cause) > 0);
    }
}
