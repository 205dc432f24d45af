//! Responses that come a piece at a time.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::routing::post;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use redis_layers::idempotency::IdempotencyLayer;
use redis_layers::{BoxError, Key};
use tokio::sync::{Mutex, mpsc};

use crate::support::{Backend, Call, Site, eventually, soon};

type Piece = Result<Frame<Bytes>, BoxError>;

/// A site whose one response has the frames that the test sends.
async fn site() -> (Site, mpsc::UnboundedSender<Piece>) {
    let (sender, pieces) = mpsc::unbounded_channel();
    let pieces = Arc::new(Mutex::new(Some(pieces)));
    let handler = async move || {
        let mut pieces = pieces.lock().await.take().expect("it runs once");
        Body::new(StreamBody::new(
            stream::poll_fn(move |cx| pieces.poll_recv(cx)).boxed(),
        ))
    };
    let redis = Backend::shared().connect().await;
    let layer = IdempotencyLayer::new(&redis, "orders", Key::global()).max_response_size(100);
    (
        Site::axum(Router::new().route("/", post(handler)).layer(layer)).await,
        sender,
    )
}

fn call(site: &Site) -> Call {
    site.post("/").header("idempotency-key", "k").http2()
}

fn data(text: &str) -> Piece {
    Ok(Frame::data(text.to_owned().into()))
}

/// The response, once its first piece has arrived.
async fn begun(site: &Site, sender: &mpsc::UnboundedSender<Piece>) -> Incoming {
    let mut body = soon("the head", call(site).stream()).await.into_body();
    sender.send(data("first ")).unwrap();
    let frame = soon("the first piece", body.frame()).await;
    assert_eq!(frame.unwrap().unwrap().into_data().unwrap(), "first ");
    body
}

#[tokio::test]
async fn a_stream_arrives_as_it_is_made_and_is_replayed_whole() {
    let (site, sender) = site().await;
    let body = begun(&site, &sender).await;
    assert_eq!(call(&site).send().await.status, 409);
    sender.send(data("second")).unwrap();
    drop(sender);
    assert_eq!(body.collect().await.unwrap().to_bytes(), "second");
    assert_eq!(call(&site).send().await.text(), "first second");
}

#[tokio::test]
async fn a_stream_is_stored_after_its_client_has_gone() {
    let (site, sender) = site().await;
    drop(begun(&site, &sender).await);
    assert_eq!(call(&site).send().await.status, 409);
    sender.send(data("second")).unwrap();
    drop(sender);
    eventually("it is replayed", async || {
        call(&site).send().await.text() == "first second"
    })
    .await;
}

#[tokio::test]
async fn a_stream_that_outgrows_its_record_arrives_whole() {
    let (site, sender) = site().await;
    let body = begun(&site, &sender).await;
    let pieces = ["a".repeat(200), "b".repeat(200)];
    pieces
        .iter()
        .for_each(|piece| sender.send(data(piece)).unwrap());
    drop(sender);
    assert_eq!(body.collect().await.unwrap().to_bytes(), pieces.concat());
    assert_eq!(call(&site).send().await.status, 500);
}

#[tokio::test]
async fn a_stream_that_fails_is_cut_short() {
    let (site, sender) = site().await;
    let body = begun(&site, &sender).await;
    sender.send(Err("the report failed".into())).unwrap();
    assert!(body.collect().await.is_err());
    assert_eq!(call(&site).send().await.status, 500);
}

#[tokio::test]
async fn a_stream_ends_with_its_trailers_whatever_could_follow() {
    let (site, sender) = site().await;
    let failed = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 9.into())]);
    for piece in [data("first"), Ok(Frame::trailers(failed)), data("never")] {
        sender.send(piece).unwrap();
    }
    for _ in 0..2 {
        let reply = soon("the response", call(&site).send()).await;
        assert_eq!((reply.text(), reply.grpc_status()), ("first", Some(9)));
    }
}
