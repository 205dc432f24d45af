use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{Request, StatusCode};
use axum::response::IntoResponse;
use axum::routing::post;
use tokio::sync::RwLock;
use tower::ServiceExt;

use crate::support::{SIZES, Server, send, text, until};

#[derive(Default)]
struct Orders {
    runs: AtomicUsize,
    /// The handler waits while the test holds this.
    gate: RwLock<()>,
}

async fn order(State(orders): State<Arc<Orders>>, Path(size): Path<usize>) -> impl IntoResponse {
    let number = orders.runs.fetch_add(1, SeqCst).to_string();
    drop(orders.gate.read().await);
    (StatusCode::CREATED, [("x-order", number)], text(size))
}

#[tokio::test]
async fn a_key_runs_once_and_the_other_replays_it() {
    let server = Server::start().await;
    let orders = Arc::<Orders>::default();
    let (first, second) = each_version!(server, |redis| {
        let caller = layers::Key::header("x-user");
        let once = layers::idempotency::IdempotencyLayer::new(&redis, "orders", caller);
        let app = Router::new().route("/{size}", post(order)).layer(once);
        app.with_state(Arc::clone(&orders))
    });
    for (earlier, size) in SIZES.into_iter().enumerate() {
        let (line, key) = (format!("POST /{size}"), format!("order-{size}"));
        let headers = [("x-user", "ada"), ("idempotency-key", &key)];
        let gate = orders.gate.write().await;
        let meanwhile = async {
            let has_begun = async || orders.runs.load(SeqCst) > earlier;
            until("the handler runs", has_begun).await;
            assert_eq!(send(&second, &line, &headers).await.status(), 409);
            drop(gate);
        };
        let (original, ()) = tokio::join!(send(&first, &line, &headers), meanwhile);

        let replay = send(&second, &line, &headers).await;
        assert_eq!(replay.status(), 201);
        assert_eq!(replay.headers()["x-order"], original.headers()["x-order"]);
        assert!(*replay.body() == text(size));
        let other_payload = send(&second, &format!("{line}?gift"), &headers).await;
        assert_eq!(other_payload.status(), 422);
    }
    assert_eq!(orders.runs.load(SeqCst), SIZES.len());
}

#[tokio::test]
async fn a_form_that_is_sent_again_byte_for_byte_is_replayed() {
    let server = Server::start().await;
    let orders = Arc::<Orders>::default();
    let (first, second) = each_version!(server, |redis| {
        let caller = layers::Key::global();
        let once = layers::idempotency::IdempotencyLayer::new(&redis, "orders", caller);
        let app = Router::new().route("/{size}", post(order)).layer(once);
        app.with_state(Arc::clone(&orders))
    });
    for app in [first, second] {
        let request = Request::post("http://shop.example/10")
            .header("idempotency-key", "k")
            .header("content-type", "multipart/form-data; boundary=b")
            .body(Body::from("--b\r\n\r\nnote\r\n--b--\r\n"));
        assert_eq!(app.oneshot(request.unwrap()).await.unwrap().status(), 201);
    }
    assert_eq!(orders.runs.load(SeqCst), 1);
}
