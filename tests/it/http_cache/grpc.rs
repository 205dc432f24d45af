//! gRPC, with a real tonic server and client.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::Router;
use axum::body::Body;
use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use redis_layers::ErrorKind;
use redis_layers::http_cache::CacheTags;
use tonic::{Code, Request, Response, Status};

use super::rig::{layer, status};
use crate::support::grpc::{
    BOOK, GREET, GreeterClient, GreeterServer, Handler, Text, greeter, serve,
};
use crate::support::{Backend, Site};

/// Answers with the text and the number of the call, and `missing` with `NOT_FOUND`.
fn counting() -> GreeterServer<Handler> {
    let calls = Arc::new(AtomicUsize::new(0));
    greeter(move |request| {
        let (call, text) = (calls.fetch_add(1, SeqCst) + 1, request.into_inner().text);
        async move {
            if text == "missing" {
                return Err(Status::not_found(call.to_string()));
            }
            let mut response = Response::new(Text::new(format!("{text} {call}")));
            response.metadata_mut().insert("x-call", call.into());
            response.extensions_mut().insert(CacheTags::new([text]));
            Ok(response)
        }
    })
}

async fn text(client: &GreeterClient, method: &'static str, text: &str) -> String {
    client
        .call(method, Text::new(text))
        .await
        .unwrap()
        .into_inner()
        .text
}

#[tokio::test]
async fn grpc_is_untouched_by_default() {
    let backend = Backend::shared();
    let (_site, client) = serve(layer(&backend.connect().await), counting()).await;
    assert_eq!(text(&client, GREET, "a").await, "a 1");
    let second = client.call(GREET, Text::new("a")).await.unwrap();
    assert_eq!(second.get_ref().text, "a 2");
    assert!(second.metadata().get("cache-status").is_none());
    assert!(backend.keys().is_empty());
}

#[tokio::test]
async fn named_methods_are_cached_by_their_message() {
    let backend = Backend::shared();
    let replica = async || layer(&backend.connect().await).for_grpc([GREET]);
    let (_site, client) = serve(replica().await, counting()).await;
    assert_eq!(text(&client, GREET, "a").await, "a 1");
    assert_eq!(text(&client, GREET, "b").await, "b 2");
    let hit = client.call(GREET, Text::new("a")).await.unwrap();
    assert_eq!(hit.get_ref().text, "a 1");
    assert_eq!(hit.metadata().get("x-call").unwrap(), "1");
    assert_eq!(hit.metadata().get("grpc-status").unwrap(), "0");
    assert_eq!(hit.metadata().get("cache-status").unwrap(), "pages; hit");

    assert_eq!(text(&client, BOOK, "a").await, "a 3");
    assert_eq!(text(&client, BOOK, "a").await, "a 4");
    let letters = client.spell(Text::new("a")).await.unwrap().into_inner();
    assert_eq!(letters.try_collect::<Vec<Text>>().await.unwrap().len(), 3);

    replica().await.handle().invalidate_tag("a").await.unwrap();
    assert_eq!(text(&client, GREET, "a").await, "a 6");
    assert_eq!(text(&client, GREET, "b").await, "b 2");
}

#[tokio::test]
async fn errors_large_requests_and_credentials_are_not_cached() {
    let layer = layer(&Backend::shared().connect().await).for_grpc([GREET]);
    let (_site, client) = serve(layer.max_request_size(20), counting()).await;
    for call in ["1", "2"] {
        let status = client.call(GREET, Text::new("missing")).await.unwrap_err();
        assert_eq!((status.code(), status.message()), (Code::NotFound, call));
    }
    let large = "x".repeat(30);
    for call in [3, 4] {
        assert_eq!(
            text(&client, GREET, &large).await,
            format!("{large} {call}")
        );
    }
    assert_eq!(text(&client, GREET, "a").await, "a 5");
    for expected in ["a 6", "a 7"] {
        let mut request = Request::new(Text::new("a"));
        request
            .metadata_mut()
            .insert("authorization", "Bearer a".parse().unwrap());
        assert_eq!(
            client.call(GREET, request).await.unwrap().get_ref().text,
            expected
        );
    }
}

#[tokio::test]
async fn an_error_in_the_trailers_is_not_cached() {
    let origin = async || {
        let trailers = http::HeaderMap::from_iter([("grpc-status".parse().unwrap(), 13.into())]);
        let body = Body::from("message").with_trailers(std::future::ready(Some(Ok(trailers))));
        ([("content-type", "application/grpc")], Body::new(body))
    };
    let layer = layer(&Backend::shared().connect().await).for_grpc([GREET]);
    let site = Site::axum(Router::new().fallback(origin).layer(layer)).await;
    for _ in 0..2 {
        let reply = site
            .post(GREET)
            .header("content-type", "application/grpc")
            .send()
            .await;
        assert_eq!(status(&reply), "fwd=uri-miss");
    }
}

#[tokio::test]
async fn a_malformed_method_name_is_refused() {
    let layer = layer(&Backend::shared().connect().await).for_grpc(["Greet"]);
    let error = layer.validate().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains("/package.Service/Method"));
}

#[tokio::test]
async fn a_fingerprint_decides_which_messages_are_the_same() {
    let layer = layer(&Backend::shared().connect().await).for_grpc([GREET]);
    let layer = layer.fingerprint(|_, message| {
        let text = <Text as prost::Message>::decode(message).unwrap().text;
        (!text.starts_with('_')).then(|| text.to_lowercase().into_bytes())
    });
    let (_site, client) = serve(layer, counting()).await;
    for (sent, expected) in [
        ("a", "a 1"),
        ("A", "a 1"),
        ("b", "b 2"),
        ("_a", "_a 3"),
        ("_A", "_A 4"),
        ("_a", "_a 3"),
    ] {
        assert_eq!(text(&client, GREET, sent).await, expected);
    }
}

#[tokio::test]
async fn a_fingerprint_sees_only_one_whole_plain_message() {
    let seen = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let log = Arc::clone(&seen);
    let layer = layer(&Backend::shared().connect().await).for_grpc([GREET]);
    let layer = layer.fingerprint(move |_, message| {
        log.lock().push(message.to_vec());
        None
    });
    let site = Site::axum(Router::new().fallback("").layer(layer)).await;
    for content in [
        "\0\0\0\0\x01a",
        "\x01\0\0\0\x01b",
        "\0\0\0\0\x01c\0",
        "\0\0\0\0\x02d",
        "\0",
    ] {
        let call = site.post(GREET).header("content-type", "application/grpc");
        call.body(content).send().await;
    }
    assert_eq!(*seen.lock(), [b"a"]);
}

#[cfg(feature = "session")]
#[tokio::test]
async fn a_signed_in_call_is_cached_for_its_user() {
    use redis_layers::session::{Session, SessionLayer};

    let calls = Arc::new(AtomicUsize::new(0));
    let service = greeter(move |request| {
        let session = request.extensions().get::<Session>().unwrap().clone();
        let calls = Arc::clone(&calls);
        async move {
            let text = match session.user().await? {
                Some(user) => format!("{user} {}", calls.fetch_add(1, SeqCst) + 1),
                None => {
                    session.sign_in(request.into_inner().text).await?;
                    session.issued_token().await?.unwrap()
                }
            };
            Ok(Response::new(Text::new(text)))
        }
    });
    let redis = Backend::shared().connect().await;
    let cache = layer(&redis)
        .key_by_user(Session::user_key())
        .for_grpc([GREET]);
    let sessions = SessionLayer::new(&redis).bearer().preload();
    let (_site, client) = serve((sessions, cache), service).await;
    let (ann, bob) = (
        text(&client, BOOK, "ann").await,
        text(&client, BOOK, "bob").await,
    );
    for (token, expected) in [(&ann, "ann 1"), (&bob, "bob 2"), (&ann, "ann 1")] {
        let mut request = Request::new(Text::new(""));
        let credentials = format!("Bearer {token}").parse().unwrap();
        request.metadata_mut().insert("authorization", credentials);
        assert_eq!(
            client.call(GREET, request).await.unwrap().get_ref().text,
            expected
        );
    }
}

#[tokio::test]
async fn metadata_that_may_be_a_login_keeps_calls_apart() {
    let layer = layer(&Backend::shared().connect().await).for_grpc([GREET]);
    let (_site, client) = serve(layer, counting()).await;
    for round in ["1", "2"] {
        for (name, value, expected) in [
            ("x-api-key", "alice", "a 1"),
            ("x-api-key", "bob", "a 2"),
            ("x-request-id", round, "a 3"),
            ("x-forwarded-host", "acme.test", "a 4"),
        ] {
            let mut request = Request::new(Text::new("a"));
            request.metadata_mut().insert(name, value.parse().unwrap());
            request.set_timeout(std::time::Duration::from_secs(60) * round.parse().unwrap());
            let response = client.call(GREET, request).await.unwrap();
            assert_eq!(response.get_ref().text, expected, "{name}: {value}");
        }
    }
}

#[tokio::test]
async fn a_layer_without_methods_fails_its_calls() {
    let layer = layer(&Backend::shared().connect().await).for_grpc([""; 0]);
    let (_site, client) = serve(layer, counting()).await;
    let status = client.call(GREET, Text::new("a")).await.unwrap_err();
    assert_eq!(status.code(), Code::Internal);
}
