//! The layer on hyper and tonic, and beside sessions.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use redis_layers::idempotency::IdempotencyLayer;
use redis_layers::{Key, RequestBody};
use tonic::Code;
use tower::{Layer, service_fn};

use crate::support::grpc::{self, Text};
use crate::support::{Backend, Site};

async fn layer(caller: Key) -> IdempotencyLayer {
    IdempotencyLayer::new(&Backend::shared().connect().await, "orders", caller)
}

#[tokio::test]
async fn a_hyper_handler_reads_the_whole_body() {
    let echo = service_fn(|request: Request<RequestBody<Incoming>>| async {
        let body = request.into_body().collect().await?.to_bytes();
        Ok::<_, redis_layers::BoxError>(Response::new(Full::new(body)))
    });
    let site = Site::hyper(layer(Key::client_ip()).await.layer(echo)).await;
    let content: Bytes = (0..=255).cycle().take(300_000).collect();
    for replayed in [None, Some("true".to_owned())] {
        let call = site.post("/").header("idempotency-key", "k");
        let reply = call.body(content.clone()).send().await;
        assert!(reply.body == content);
        assert_eq!(reply.header("idempotent-replayed"), replayed);
    }
}

#[tokio::test]
async fn a_grpc_call_runs_once_and_refusals_have_their_codes() {
    let runs = Arc::new(AtomicU64::new(0));
    let book = grpc::greeter(move |_| {
        let run = runs.fetch_add(1, SeqCst) + 1;
        async move { Ok(tonic::Response::new(Text::new(run.to_string()))) }
    });
    let (_site, client) = grpc::serve(layer(Key::client_ip()).await, book).await;
    let call = async |key: Option<&str>, text: &str| {
        let mut request = tonic::Request::new(Text::new(text));
        if let Some(key) = key {
            let metadata = request.metadata_mut();
            metadata.insert("idempotency-key", key.parse().unwrap());
        }
        let answer = client
            .call(grpc::BOOK, request)
            .await
            .map_err(|status| status.code());
        answer.map(|response| response.into_inner().text)
    };
    assert_eq!(call(Some("k"), "a").await.unwrap(), "1");
    assert_eq!(call(Some("k"), "a").await.unwrap(), "1");
    assert_eq!(call(Some("k"), "b").await, Err(Code::FailedPrecondition));
    assert_eq!(call(None, "a").await, Err(Code::InvalidArgument));
}

#[tokio::test]
async fn a_grpc_call_to_another_authority_is_refused() {
    let echo = grpc::greeter(async |request| Ok(request.into_inner().into()));
    let (site, _) = grpc::serve(layer(Key::global()).await, echo).await;
    for (host, code) in [("acme.test", 0), ("globex.test", 9), ("acme.test", 0)] {
        let call = site.post(grpc::BOOK).header("idempotency-key", "k");
        let reply = call.header("host", host).grpc(b"").send().await;
        assert_eq!(reply.grpc_status(), Some(code), "{host}");
    }
}

#[cfg(feature = "session")]
mod with_sessions {
    use axum::Router;
    use axum::routing::post;
    use redis_layers::session::Session;

    use super::super::rig::{Orders, order};
    use super::*;
    use crate::session::rig::{log_out, replicas, rotate, sign_in, start};

    #[tokio::test]
    async fn a_session_or_its_user_can_be_the_caller() {
        let (_backend, sessions, _) = replicas(|layer| layer.preload()).await;
        let once = layer(Session::user_key().or(Session::key().or(Key::global()))).await;
        let router = Orders::new().router().layer(once).layer(sessions.clone());
        let site = Site::axum(router).await;
        let run = async |cookie: &str| {
            let call = site.post("/").header("idempotency-key", "k");
            call.header("cookie", cookie).send().await.body
        };
        let (visitor, other) = (start(&sessions).await, start(&sessions).await);
        let ann = sign_in(&sessions, "", "ann").await;
        assert_eq!(run("").await, "1");
        assert_eq!(run(&visitor).await, "2");
        assert_eq!(run(&other).await, "3");
        assert_eq!(run(&ann).await, "4");

        let rotated = rotate(&sessions, &visitor).await.cookie().unwrap();
        assert_eq!(run(&rotated).await, "2");
        assert_eq!(run(&sign_in(&sessions, "", "ann").await).await, "4");
        log_out(&sessions, &ann).await;
        assert_eq!(run(&ann).await, "1");
    }

    #[tokio::test]
    async fn no_fallback_hides_a_forgotten_preload() {
        let (_backend, sessions, _) = replicas(|layer| layer).await;
        let once = layer(Session::key().or(Key::global())).await;
        let site = Site::axum(Orders::new().router().layer(once).layer(sessions)).await;
        let reply = order(&site, "k").await;
        assert!(reply.status == 500 && reply.text().contains("preload()"));
    }

    #[tokio::test]
    async fn a_session_token_is_not_replayed() {
        let (_backend, sessions, _) = replicas(|layer| layer.bearer()).await;
        let log_in = async |session: Session| session.sign_in("ann").await;
        let router = Router::new().route("/orders", post(log_in)).layer(sessions);
        let site = Site::axum(router.layer(layer(Key::global()).await)).await;
        assert!(order(&site, "k").await.header("session-token").is_some());
        let repeat = order(&site, "k").await;
        assert_eq!(repeat.status, 200);
        assert_eq!(repeat.header("session-token"), None);
    }
}
