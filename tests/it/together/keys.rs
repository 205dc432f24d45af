//! Keys from the host, the query, a body, a gRPC message and a lookup, on every layer.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::any;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use prost::Message;
use redis_layers::{
    BoxError, BufferBodyLayer, CacheLayer, IdempotencyLayer, Key, LockLayer, Quota, RateLimitLayer,
    Redis, RequestBody,
};
use serde::Deserialize;
use tokio::sync::Notify;
use tower::{Layer, service_fn};

use crate::support::grpc::{self, Text};
use crate::support::{Backend, Call, Site, spawn};

#[derive(Deserialize)]
struct Login {
    user: String,
}

#[derive(Deserialize)]
struct Order {
    id: Option<f64>,
}

fn user_in_json() -> Key {
    Key::json(|login: Login| Some(login.user))
}

fn once_an_hour(redis: &Redis, key: Key) -> RateLimitLayer {
    RateLimitLayer::new(redis, "once", Quota::per_hour(1), key)
}

fn echo() -> Router {
    Router::new().route("/", any(async |body: Bytes| body))
}

async fn limited_by(key: Key) -> Site {
    let redis = Backend::shared().connect().await;
    Site::axum(echo().layer(once_an_hour(&redis, key))).await
}

async fn statuses<const N: usize>(calls: [Call; N]) -> [u16; N] {
    let mut statuses = [0; N];
    for (status, call) in statuses.iter_mut().zip(calls) {
        *status = call.send().await.status.as_u16();
    }
    statuses
}

#[tokio::test]
async fn spellings_of_a_host_are_one_key() {
    let site = limited_by(Key::host()).await;
    let to = |host: &str| site.get("/").header("host", host);
    let calls = [
        to("a.test"),
        to("A.Test:8080"),
        to("a.test."),
        to("a.test:443").http2(),
        to("a.test").header("host", "A.test"),
        to("[::1]:80"),
        to("[::1]"),
        to("b.test").header("host", "c.test"),
        site.get("http://d.test/").header("host", "e.test"),
    ];
    let expected = [200, 429, 429, 429, 429, 200, 429, 400, 400];
    assert_eq!(statuses(calls).await, expected);
}

#[tokio::test]
async fn spellings_of_a_query_parameter_are_one_key() {
    let site = limited_by(Key::query_param("id").or(Key::global())).await;
    let same = [
        "id=7",
        "%69d=%37",
        "id=007",
        "id=%2B7",
        "id=7.0",
        "id=70e-1",
        "id=7&x=1&id=07",
    ];
    let calls = same.map(|query| site.get(&format!("/?{query}")));
    assert_eq!(statuses(calls).await, [200, 429, 429, 429, 429, 429, 429]);

    let others = [
        "id=a+b",
        "id=a%20b",
        "id=9007199254740993",
        "id=9007199254740992",
        "id=",
        "",
    ];
    let calls = others.map(|query| site.get(&format!("/?{query}")));
    assert_eq!(statuses(calls).await, [200, 429, 200, 200, 200, 429]);

    let ambiguous = site.get("/?id=8&id=9").send().await;
    assert_eq!(ambiguous.status, 400);
    assert!(ambiguous.text().contains("more than one value"));
}

#[tokio::test]
async fn a_json_key_is_what_the_handler_reads() {
    let site = limited_by(user_in_json()).await;
    let body = r#"{"user": "ann", "note": "é"}"#;
    assert_eq!(site.post("/").body(body).send().await.text(), body);
    let bodies = [
        r#" {"\u0075ser":"\u0061nn"} "#,
        r#"["ann"]"#,
        r#"{"user":"bob","user":"ann"}"#,
        r#"{"user":7}"#,
        "",
        r#"{"user":"bob"}"#,
    ];
    let calls = bodies.map(|body| site.post("/").body(body));
    assert_eq!(statuses(calls).await, [429, 429, 400, 400, 400, 200]);
}

#[tokio::test]
async fn only_a_body_without_the_key_takes_the_fallback() {
    let site = limited_by(Key::json(|order: Order| order.id).or(Key::global())).await;
    let bodies = [
        r#"{"id":7}"#,
        r#"{"id":0.7e1}"#,
        r#"{"id":1,"id":7}"#,
        "\u{feff}{\"id\":7}",
        "{}",
        "plain text",
    ];
    let calls = bodies.map(|body| site.post("/").body(body));
    assert_eq!(statuses(calls).await, [200, 429, 400, 400, 200, 429]);
    let compressed = site.post("/").header("content-encoding", "GZIP");
    assert_eq!(compressed.body("{}").send().await.status, 400);
}

#[tokio::test]
async fn a_content_encoding_that_is_no_compression_leaves_the_key_readable() {
    let site = limited_by(Key::json(|order: Order| order.id)).await;
    let send = async |coding: &str, id: usize| {
        let call = site.post("/").header("content-encoding", coding);
        call.body(format!(r#"{{"id":{id}}}"#)).send().await.status
    };
    let codings = ["UTF-8", "", "identity", "utf8, identity", "none"];
    for (id, coding) in codings.into_iter().enumerate() {
        assert_eq!(send(coding, id).await, 200, "{coding}");
        assert_eq!(send(coding, id).await, 429, "{coding}");
    }
    assert_eq!(send("utf-8, br", 9).await, 400);
}

#[tokio::test]
async fn a_form_key_is_what_the_handler_reads() {
    let site = limited_by(Key::form(|login: Login| Some(login.user))).await;
    let multipart = site
        .post("/")
        .header("content-type", "Multipart/Form-Data; boundary=a");
    let calls = [
        site.post("/").body("user=ann+b&password=x"),
        site.post("/?user=cy").body("%75ser=ann%20b"),
        site.get("/?user=ann+b").body("user=cy"),
        site.post("/").body("user=cy&user=ann+b"),
        multipart.body("&user=cy&"),
        site.post("/").body("user=cy"),
        site.request("HEAD", "/?user=dan").body("user=cy"),
    ];
    assert_eq!(statuses(calls).await, [200, 429, 429, 400, 400, 200, 400]);
}

#[tokio::test]
async fn a_body_is_read_up_to_its_limit() {
    let padded = |user: &str, size: usize| {
        let start = format!(r#"{{"user":"{user}"}}"#);
        start.clone() + &" ".repeat(size - start.len())
    };
    let site = limited_by(user_in_json()).await;
    let largest = site.post("/").body(padded("ann", 2 << 20)).send().await;
    assert_eq!(
        (largest.status.as_u16(), largest.body.len()),
        (200, 2 << 20)
    );
    // Refused by its announced length, so the rest is never sent.
    let announced = site
        .post("/")
        .header("content-length", ((2 << 20) + 1).to_string());
    let start = stream::iter([Ok::<_, Infallible>("{")]).chain(stream::pending());
    let refused = announced.streamed(Body::from_stream(start)).send().await;
    assert_eq!(refused.status, 413);

    let redis = Backend::shared().connect().await;
    let layers = (
        BufferBodyLayer::new(20),
        once_an_hour(&redis, user_in_json()),
    );
    let site = Site::axum(echo().layer(layers)).await;
    let chunked = |body: String| {
        let chunks = Vec::from_iter(body.bytes().map(|byte| Ok::<_, Infallible>(vec![byte])));
        site.post("/")
            .streamed(Body::from_stream(stream::iter(chunks)))
    };
    let calls = [chunked(padded("ann", 21)), chunked(padded("ann", 20))];
    assert_eq!(statuses(calls).await, [413, 200]);
}

#[tokio::test]
async fn a_broken_body_reaches_no_handler_even_past_a_shadow_limiter() {
    use tower::ServiceExt;

    let redis = Backend::shared().connect().await;
    let app = echo().layer(once_an_hour(&redis, user_in_json()).shadow(true));
    let chunks = stream::iter([Ok("{"), Err(BoxError::from("reset"))]);
    let request = Request::post("/").body(Body::from_stream(chunks)).unwrap();
    assert_eq!(app.oneshot(request).await.unwrap().status(), 400);
}

#[tokio::test]
async fn hyper_needs_the_buffer_layer_and_is_told_so() {
    let redis = Backend::shared().connect().await;
    let limit = once_an_hour(&redis, user_in_json());
    let empty = service_fn(async |_: Request<Incoming>| {
        Ok::<_, Infallible>(Response::new(Full::<Bytes>::default()))
    });
    let site = Site::hyper(limit.layer(empty)).await;
    let refused = site.post("/").body(r#"{"user":"ann"}"#).send().await;
    assert_eq!(refused.status, 500);
    assert!(refused.text().contains("BufferBodyLayer"));

    let echo = service_fn(async |request: Request<RequestBody<Incoming>>| {
        let body = request.into_body().collect().await?.to_bytes();
        Ok::<_, redis_layers::BoxError>(Response::new(Full::new(body)))
    });
    let site = Site::hyper((BufferBodyLayer::new(1024), limit).layer(echo)).await;
    let call = || site.post("/").body(r#"{"user":"ann"}"#);
    assert_eq!(call().send().await.text(), r#"{"user":"ann"}"#);
    assert_eq!(call().send().await.status, 429);
}

#[tokio::test]
async fn a_grpc_key_is_read_from_the_first_message() {
    let redis = Backend::shared().connect().await;
    let key = Key::grpc_message(|message| Some(Text::decode(message).ok()?.text));
    let greeter = grpc::greeter(async |request| Ok(tonic::Response::new(request.into_inner())));
    let (site, _) = grpc::serve(once_an_hour(&redis, key), greeter).await;
    let message = |text: &str| Text::new(text).encode_to_vec();
    let call = || site.post(grpc::GREET);

    let first = call().grpc(&message("ann")).send().await;
    assert_eq!(
        (first.grpc_status(), &first.body[5..]),
        (Some(0), &*message("ann"))
    );
    // Of a repeated field, protobuf keeps the last.
    let repeated = call().grpc(&[message("bob"), message("ann")].concat());
    assert_eq!(repeated.send().await.grpc_status(), Some(8));

    let raw = |start: Vec<u8>| {
        let body = stream::iter([Ok::<_, Infallible>(start)]).chain(stream::pending());
        let call = call().http2().header("content-type", "application/grpc");
        call.streamed(Body::from_stream(body))
    };
    let open_stream = raw([vec![0, 0, 0, 0, 5], message("ann")].concat());
    assert_eq!(open_stream.send().await.grpc_status(), Some(8));
    assert_eq!(
        raw(vec![1, 0, 0, 0, 1, 0]).send().await.grpc_status(),
        Some(3)
    );
    assert_eq!(
        raw(vec![0, 255, 0, 0, 0]).send().await.grpc_status(),
        Some(11)
    );
}

/// The `x-token` header in upper case, and how often it was looked up.
fn looked_up() -> (Key, Arc<AtomicU32>) {
    let lookups = Arc::<AtomicU32>::default();
    let count = Arc::clone(&lookups);
    let key = Key::from_async(move |request| {
        count.fetch_add(1, SeqCst);
        let token = request.headers.get("x-token");
        let token = token.map(|token| token.to_str().unwrap().to_uppercase());
        async move {
            tokio::task::yield_now().await;
            match token.as_deref() {
                Some("FAIL") => Err("the database is away"),
                _ => Ok(token),
            }
        }
    });
    (key, lookups)
}

#[tokio::test]
async fn a_lookup_runs_only_when_needed_and_its_failure_takes_no_fallback() {
    let (key, lookups) = looked_up();
    let site = limited_by(Key::header("x-id").or(key).or(Key::global())).await;
    assert_eq!(site.get("/").header("x-id", "a").send().await.status, 200);
    assert_eq!(lookups.load(SeqCst), 0);
    let calls = ["a", "A", "b"].map(|token| site.get("/").header("x-token", token));
    assert_eq!(statuses(calls).await, [200, 429, 200]);
    let failed = site.get("/").header("x-token", "fail").send().await;
    assert_eq!(failed.status, 500);
    assert!(!failed.text().contains("database"));
    assert_eq!(site.get("/").send().await.status, 200);
}

#[tokio::test]
async fn every_layer_takes_a_lookup_and_they_share_it() {
    let redis = Backend::shared().connect().await;
    let (key, lookups) = looked_up();
    let runs = Arc::<AtomicU32>::default();
    let layers = (
        RateLimitLayer::new(&redis, "all", Quota::per_hour(100), key.clone()),
        CacheLayer::new(&redis, "all", Duration::from_secs(60))
            .key(key.clone())
            .ignore_headers(["x-token"]),
        IdempotencyLayer::new(&redis, "all", key.clone()),
        LockLayer::new(&redis, "all", key).max_wait(Duration::from_secs(30)),
    );
    let run = any(async move || runs.fetch_add(1, SeqCst).to_string());
    let site = Site::axum(Router::new().route("/", run.layer(layers))).await;
    let mut answers = Vec::new();
    for method in ["GET", "POST"] {
        for token in ["a", "A", "b"] {
            let call = site.request(method, "/").header("x-token", token);
            answers.push(call.header("idempotency-key", "k").send().await.body);
        }
    }
    assert_eq!(answers, ["0", "0", "1", "2", "2", "3"]);
    assert_eq!(lookups.load(SeqCst), 6);
}

#[tokio::test]
async fn a_lock_behind_idempotency_takes_its_key_from_the_body() {
    let redis = Backend::shared().connect().await;
    let (started, finish) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
    let signals = (Arc::clone(&started), Arc::clone(&finish));
    let handler = any(async move |body: String| {
        if body.contains("slow") {
            signals.0.notify_one();
            signals.1.notified().await;
        }
        body
    });
    let layers = (
        IdempotencyLayer::new(&redis, "pay", user_in_json()),
        LockLayer::new(&redis, "pay", user_in_json().hashed()),
    );
    let site = Site::axum(Router::new().route("/", handler.layer(layers))).await;
    let call =
        |key: &str, body: &'static str| site.post("/").header("idempotency-key", key).body(body);

    let slow = r#"{"user":"ann","slow":true}"#;
    let holder = spawn(call("1", slow).send());
    started.notified().await;
    let calls = [
        call("2", r#"{"user":"\u0061nn"}"#),
        call("1", r#"{"user":"bob"}"#),
    ];
    assert_eq!(statuses(calls).await, [409, 200]);
    finish.notify_one();
    assert_eq!(holder.await.unwrap().text(), slow);
}
