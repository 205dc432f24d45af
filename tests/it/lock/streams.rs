//! Where a response ends, and so its lock.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::routing::{any, get};
use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::layer::layer;
use super::*;
use crate::support::{FaultProxy, Link, Site, soon};

fn pieces(last: Option<Frame<Bytes>>) -> Body {
    let data = ["pa", "id"].map(|piece| Frame::data(Bytes::from(piece)));
    let frames = data.into_iter().chain(last).map(Ok::<_, Infallible>);
    Body::new(StreamBody::new(stream::iter(frames)))
}

async fn shaped(Path(shape): Path<String>) -> Response<Body> {
    let response = Response::builder();
    let response = match shape.as_str() {
        "empty" => response.body(Body::empty()),
        "full" => response.body(Body::from("paid")),
        "chunked" => response.body(pieces(None)),
        "sized" => response.header("content-length", 4).body(pieces(None)),
        "zero" => response.header("content-length", 0).body(pieces(None)),
        "204" | "304" => response.status(shape.as_str()).body(pieces(None)),
        _ => {
            let mut trailers = HeaderMap::new();
            trailers.insert("x-sum", 4.into());
            let body = pieces(Some(Frame::trailers(trailers)));
            response.header("trailer", "x-sum").body(body)
        }
    };
    response.unwrap()
}

#[tokio::test]
async fn the_lock_is_released_before_the_client_sees_the_end() {
    let backend = Backend::private().patient();
    // A release that did not hold the response back would still be waiting for its reply.
    let proxy = FaultProxy::to(&backend).await;
    let delay = Duration::from_millis(20);
    let router = Router::new().route("/{shape}", any(shaped));
    let site = Site::axum(router.route_layer(layer(proxy.backend()).await)).await;
    assert_eq!(site.get("/full").send().await.text(), "paid");
    proxy.set(Link::Delayed(delay));
    for (shape, body) in [
        ("/empty", ""),
        ("/full", "paid"),
        ("/chunked", "paid"),
        ("/sized", "paid"),
        ("/zero", ""),
        ("/204", ""),
        ("/304", ""),
        ("/trailers", "paid"),
    ] {
        for (method, body) in [("GET", body), ("HEAD", "")] {
            let start = std::time::Instant::now();
            let call = site.request(method, shape).header("te", "trailers");
            let reply = call.send().await;
            assert!(start.elapsed() >= 2 * delay, "{method} {shape}");
            assert!(backend.keys().is_empty(), "{method} {shape}");
            assert_eq!(reply.text(), body, "{method} {shape}");
            let has_trailers = (method, shape) == ("GET", "/trailers");
            assert_eq!(reply.trailers.is_some(), has_trailers);
        }
    }
    let head = site.request("HEAD", "/full").send().await;
    assert_eq!(head.header("content-length").unwrap(), "4");
}

type Piece = Result<&'static str, &'static str>;

/// A response at `/` whose first piece has arrived, and the sender of the rest.
async fn open_stream(
    backend: &Backend,
    lease: Duration,
) -> (Site, hyper::body::Incoming, mpsc::UnboundedSender<Piece>) {
    let (senders, mut opened) = mpsc::unbounded_channel();
    let handler = async move || {
        let (sender, receiver) = mpsc::unbounded_channel::<Piece>();
        sender.send(Ok("first")).unwrap();
        senders.send(sender).unwrap();
        Body::from_stream(UnboundedReceiverStream::new(receiver))
    };
    let router = Router::new().route("/", get(handler));
    let site = Site::axum(router.layer(layer(backend).await.lease(lease))).await;
    let mut body = site.get("/").stream().await.into_body();
    let first = soon("the first piece", body.frame()).await;
    assert_eq!(first.unwrap().unwrap().into_data().unwrap(), "first");
    (site, body, opened.recv().await.unwrap())
}

#[tokio::test]
async fn a_stream_holds_its_lock_until_it_ends() {
    let backend = Backend::shared();
    let (site, body, sender) = open_stream(&backend, LONG_LEASE).await;
    assert_eq!(site.get("/").send().await.status, 409);
    sender.send(Ok("last")).unwrap();
    drop(sender);
    assert_eq!(body.collect().await.unwrap().to_bytes(), "last");
    assert!(backend.keys().is_empty());
}

#[tokio::test]
async fn a_stream_that_fails_or_is_abandoned_frees_its_lock() {
    let backend = Backend::shared();
    let (_site, body, sender) = open_stream(&backend, LONG_LEASE).await;
    sender.send(Err("on purpose")).unwrap();
    assert_cut_short(body.collect().await);
    assert!(backend.keys().is_empty());

    let (_site, body, _sender) = open_stream(&backend, LONG_LEASE).await;
    drop(body);
    until_no_keys(&backend).await;
}

#[tokio::test]
async fn loss_breaks_a_stream_in_the_middle_or_at_its_end() {
    let backend = Backend::shared();
    let (_site, body, sender) = open_stream(&backend, SHORT_LEASE).await;
    backend.run(("DEL", redis_key(&backend, "/")));
    assert_cut_short(soon("the break", body.collect()).await);
    assert!(sender.is_closed());

    let (_site, body, sender) = open_stream(&backend, LONG_LEASE).await;
    backend.run(("DEL", redis_key(&backend, "/")));
    drop(sender);
    assert_cut_short(soon("the break", body.collect()).await);
}
