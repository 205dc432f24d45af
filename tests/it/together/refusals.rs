//! Refusals that the application shapes.

use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::any;
use http::request::Parts;
use redis_layers::{
    CacheLayer, IdempotencyLayer, Key, LockLayer, Quota, RateLimitLayer, Rejection, RejectionKind,
    SessionLayer,
};

use crate::support::{Backend, Site, grpc};

fn page_or_json(rejection: &Rejection, request: &Parts) -> Response {
    if request
        .headers
        .get("accept")
        .is_some_and(|it| it == "text/html")
    {
        (rejection.status(), Html(format!("<p>{}", request.uri))).into_response()
    } else {
        (rejection.status(), axum::Json([rejection.detail()])).into_response()
    }
}

#[tokio::test]
async fn the_hook_sees_the_request_and_keeps_the_usual_headers() {
    let redis = Backend::shared().connect().await;
    let limit = RateLimitLayer::new(&redis, "api", Quota::per_hour(1), Key::global());
    let app = Router::new().fallback(async || "ok");
    let site = Site::axum(app.layer(limit.on_reject_with(page_or_json))).await;
    assert_eq!(site.get("/").send().await.status, 200);

    let page = site.get("/a").header("accept", "text/html").send().await;
    assert_eq!((page.status.as_u16(), page.text()), (429, "<p>/a"));
    assert_eq!(page.header("content-length").unwrap(), "5");
    assert!(page.header("retry-after").is_some());
    assert_eq!(site.get("/a").send().await.json()[0], "too many requests");
}

#[tokio::test]
async fn every_layer_shows_the_hook_its_request_when_redis_is_away() {
    let backend = Backend::private();
    let redis = backend.connect().await;
    backend.server().kill();
    let ok = || any(async || "ok");
    let cache = CacheLayer::new(&redis, "a", Duration::from_secs(1));
    let cache = cache.on_failure(redis_layers::OnFailure::Refuse);
    let lock = LockLayer::new(&redis, "a", Key::global());
    let once = IdempotencyLayer::new(&redis, "a", Key::global());
    let write = any(async |session: redis_layers::Session| session.insert("a", 1).await);
    let app = Router::new()
        .route("/cache", ok().layer(cache.on_reject_with(page_or_json)))
        .route("/lock", ok().layer(lock.on_reject_with(page_or_json)))
        .route("/once", ok().layer(once.on_reject_with(page_or_json)))
        .route(
            "/session",
            write.layer(SessionLayer::new(&redis).on_reject_with(page_or_json)),
        );
    let site = Site::axum(app).await;
    let calls = [
        "GET /cache",
        "POST /cache",
        "POST /lock",
        "POST /once",
        "POST /session",
    ];
    for (method, path) in calls.map(|call| call.split_once(' ').unwrap()) {
        let call = site.request(method, path).header("accept", "text/html");
        let page = call.header("idempotency-key", "k").send().await;
        assert_eq!(
            (page.status.as_u16(), page.text()),
            (503, &*format!("<p>{path}"))
        );
    }
}

#[tokio::test]
async fn a_missing_credential_can_give_401() {
    #[derive(Clone)]
    struct User(u8);

    let redis = Backend::shared().connect().await;
    let limit = |key: Key| RateLimitLayer::new(&redis, "api", Quota::per_hour(9), key);
    let api_key = Key::header("x-api-key").or_unauthorized("ApiKey");
    let user = Key::extension(|user: &User| user.0).or_unauthorized(r#"Bearer realm="a""#);
    let wrong = limit(Key::global().or_unauthorized(" "));
    let mistake = wrong.clone().validate().unwrap_err();
    assert!(mistake.to_string().contains("or_unauthorized"), "{mistake}");
    let app = Router::new()
        .route("/key", any(async || "ok").layer(limit(api_key.clone())))
        .route("/user", any(async || "ok").layer(limit(user)))
        .route("/wrong", any(async || "ok").layer(wrong));
    let site = Site::axum(app).await;

    assert_eq!(
        site.get("/key")
            .header("x-api-key", "a")
            .send()
            .await
            .status,
        200
    );
    let refused = site.get("/key").send().await;
    assert_eq!(refused.status, 401);
    assert_eq!(refused.header("www-authenticate").unwrap(), "ApiKey");
    assert_eq!(refused.json()["detail"], "the x-api-key header is required");
    let refused = site.get("/user").send().await;
    assert_eq!(refused.status, 401);
    assert_eq!(refused.json()["detail"], "the request is not authenticated");
    assert_eq!(site.get("/wrong").send().await.status, 500);

    let greeter = grpc::greeter(async |request| Ok(tonic::Response::new(request.into_inner())));
    let (site, _) = grpc::serve(limit(api_key), greeter).await;
    assert_eq!(
        site.post(grpc::GREET).grpc(&[]).send().await.grpc_status(),
        Some(16)
    );
}

#[tokio::test]
async fn the_hook_takes_a_response_of_tonic() {
    let redis = Backend::shared().connect().await;
    let limit = RateLimitLayer::new(&redis, "api", Quota::per_hour(1), Key::header("a"));
    let limit = limit.on_reject_with(|_, request| {
        tonic::Status::permission_denied(request.uri.path()).into_http::<tonic::body::Body>()
    });
    let greeter = grpc::greeter(async |request| Ok(tonic::Response::new(request.into_inner())));
    let (site, _) = grpc::serve(limit, greeter).await;
    assert_eq!(
        site.post(grpc::GREET).grpc(&[]).send().await.grpc_status(),
        Some(7)
    );
}

#[tokio::test]
async fn a_rejection_of_ones_own_is_answered_in_the_protocol_of_the_request() {
    let closed = || {
        Rejection::new(RejectionKind::RateLimited, "closed")
            .with_retry_after(Duration::from_secs(2))
    };
    let guard =
        from_fn(
            move |request: Request, _: Next| async move { closed().for_request(request.headers()) },
        );
    let site = Site::axum(Router::new().fallback(async || "ok").layer(guard)).await;
    let refused = site.get("/").send().await;
    assert_eq!(refused.status, 429);
    assert_eq!(refused.header("retry-after").unwrap(), "2");
    assert_eq!(refused.json()["detail"], "closed");

    let greeter = grpc::greeter(move |_| async move { Err(closed().into()) });
    let (handler, _) = grpc::serve(tower::layer::util::Identity::new(), greeter).await;
    for site in [site, handler] {
        let refused = site.post(grpc::GREET).grpc(&[]).send().await;
        assert_eq!(refused.grpc_status(), Some(8));
        assert_eq!(refused.header("grpc-retry-pushback-ms").unwrap(), "2000");
    }
}

#[tokio::test]
async fn a_lookup_keeps_its_rejection_or_outage_inside_anyhow() {
    let (redis, backend) = (Backend::shared().connect().await, Backend::private());
    let away = redis_layers::lock::Locker::new(&backend.connect().await, "a");
    backend.server().kill();
    let key = Key::from_async(move |request| {
        let (path, away) = (request.uri.path().to_owned(), away.clone());
        async move {
            match path.as_str() {
                "/outage" => drop(away.try_lock("a").await?),
                "/broken" => anyhow::bail!("the database is away"),
                "/known" => {}
                _ => Err(Rejection::new(RejectionKind::Unauthenticated, "who?"))?,
            }
            Ok(Some(1))
        }
    });
    let limit = RateLimitLayer::new(&redis, "api", Quota::per_hour(9), key);
    let site = Site::axum(Router::new().fallback(async || "ok").layer(limit)).await;
    for (path, status) in [
        ("/known", 200),
        ("/outage", 503),
        ("/broken", 500),
        ("/", 401),
    ] {
        assert_eq!(site.get(path).send().await.status, status, "{path}");
    }
    let call = site.post(grpc::GREET).grpc(&[]);
    assert_eq!(call.send().await.grpc_status(), Some(16));
}
