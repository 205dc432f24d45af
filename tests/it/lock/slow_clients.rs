//! What a client that stalls can cost the others.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::routing::post;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use redis_layers::LockLayer;

use super::layer::layer;
use super::*;
use crate::support::grpc::{BOOK, greeter, serve};
use crate::support::{Site, soon};

const MAX_STALL: Duration = Duration::from_millis(200);

static PIECE: [u8; 16 * 1024] = [7; 16 * 1024];

fn pieces(count: usize) -> Body {
    let pieces = stream::repeat(Bytes::from_static(&PIECE)).take(count);
    Body::from_stream(pieces.map(Ok::<_, Infallible>))
}

/// Sends `first`, and then `each` after every `pause`.
fn trickle(first: &'static [u8], each: &'static [u8], pause: Duration, count: usize) -> Body {
    let rest = stream::repeat(each)
        .take(count)
        .then(move |piece| async move {
            tokio::time::sleep(pause).await;
            piece
        });
    Body::from_stream(stream::iter([first]).chain(rest).map(Ok::<_, Infallible>))
}

async fn site(layer: LockLayer) -> Site {
    let router = Router::new()
        .route("/short", post(async || pieces(48)))
        .route("/long", post(async || pieces(1024)))
        .route("/endless", post(async || pieces(usize::MAX)))
        .route("/upload", post(async |body: Bytes| body.len().to_string()));
    Site::axum(router.layer(layer)).await
}

#[tokio::test]
async fn a_response_that_fits_the_buffer_frees_its_lock_unread() {
    let backend = Backend::shared();
    let site = site(layer(&backend).await.max_stall(Duration::MAX)).await;
    let unread = site.post("/short").http2().stream().await;
    until_no_keys(&backend).await;
    let body = unread.collect().await.unwrap().to_bytes();
    assert_eq!(body.len(), 48 * PIECE.len());
    assert_eq!(
        site.post("/long").send().await.body.len(),
        1024 * PIECE.len()
    );
}

#[tokio::test]
async fn a_longer_response_that_is_not_read_is_cut_short() {
    let backend = Backend::shared();
    let site = site(layer(&backend).await.max_stall(MAX_STALL)).await;
    for call in [site.post("/endless"), site.post("/endless").http2()] {
        let unread = call.stream().await;
        assert_eq!(unread.status(), 200);
        until_no_keys(&backend).await;
        assert_cut_short(soon("the break", unread.collect()).await);
    }
}

#[tokio::test]
async fn a_request_body_that_stalls_or_trickles_fails_and_frees_the_lock() {
    let backend = Backend::shared();
    let site = site(layer(&backend).await.max_stall(MAX_STALL)).await;
    for pause in [LONG_LEASE, MAX_STALL / 10] {
        for call in [site.post("/upload"), site.post("/upload").http2()] {
            let reply = call
                .streamed(trickle(b"a", b"b", pause, usize::MAX))
                .send()
                .await;
            assert!(
                reply.status == 400 && reply.text().contains("too slowly"),
                "{reply:?}"
            );
            assert!(backend.keys().is_empty());
        }
    }
}

#[tokio::test]
async fn a_steady_upload_may_take_longer_than_the_limit() {
    let limit = Duration::from_secs(1);
    let site = site(layer(&Backend::shared()).await.max_stall(limit)).await;
    let call = site
        .post("/upload")
        .streamed(trickle(b"", &PIECE, limit / 20, 25));
    assert_eq!(call.send().await.text(), (25 * PIECE.len()).to_string());
}

#[tokio::test]
async fn a_grpc_message_that_stalls_frees_the_lock() {
    let backend = Backend::shared();
    let echo = || greeter(async |request| Ok(request.into_inner().into()));
    let lock = layer(&backend).await.max_stall(MAX_STALL);
    let mut sites = vec![serve(lock.clone(), echo()).await.0];
    #[cfg(feature = "idempotency")]
    {
        let redis = backend.connect().await;
        let once = redis_layers::IdempotencyLayer::new(&redis, NAME, redis_layers::Key::global());
        sites.push(serve((once.required(false), lock), echo()).await.0);
    }
    for site in sites {
        let half = trickle(b"\0\0\0\0\x09\x0a", b"", LONG_LEASE, 1);
        let reply = site.post(BOOK).grpc(b"").streamed(half).send().await;
        assert!(
            reply.grpc_status().is_some_and(|status| status != 0),
            "{reply:?}"
        );
        assert!(backend.keys().is_empty());
    }
}

#[tokio::test]
async fn a_grpc_conversation_may_pause_once_it_is_answered() {
    let echo = Router::new().fallback(async |body: Body| body);
    let site = Site::axum(echo.layer(layer(&Backend::shared()).await.max_stall(MAX_STALL))).await;
    let messages = trickle(b"\0\0\0\0\0", b"\0\0\0\0\0", MAX_STALL * 2, 1);
    let reply = site.post(BOOK).grpc(b"").streamed(messages).send().await;
    assert_eq!(reply.body.len(), 10);
}
