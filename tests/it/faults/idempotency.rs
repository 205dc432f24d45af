//! Idempotency under faults: no key runs twice, and every key is answered in the end.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use axum::body::Body;
use http::{Request, Response};
use http_body_util::BodyExt;
use redis_layers::Key;
use redis_layers::idempotency::IdempotencyLayer;
use tower::{Layer, ServiceExt, service_fn};

use super::Storm;

/// Answers to each key before the next is used.
const REPEATS: usize = 4;

pub(super) async fn workload(storm: Storm) {
    let layers = [storm.connect().await, storm.connect().await]
        .map(|redis| IdempotencyLayer::new(&redis, "orders", Key::global()));
    let mut layers = layers.iter().cycle();
    for key in (0_u64..).take_while(|_| !storm.is_over()) {
        let runs = Arc::new(AtomicU64::new(0));
        let counted = Arc::clone(&runs);
        let handler = service_fn(move |_| {
            let run = counted.fetch_add(1, SeqCst) + 1;
            async move { Ok::<_, Infallible>(Response::new(Body::from(run.to_string()))) }
        });
        let mut answers = 0;
        // A key that never settles stops the successes, which the harness notices.
        while answers < REPEATS && !storm.is_over() {
            let request = Request::post("/").header("idempotency-key", key);
            let service = layers.next().unwrap().layer(handler.clone());
            let call = service.oneshot(request.body(Body::empty()).unwrap());
            let response = storm.in_time(call).await.unwrap();
            if response.status() == 200 {
                let body = response.collect().await.unwrap().to_bytes();
                assert!(body == "1" || storm.may_lose_writes());
                answers += 1;
                storm.succeeded();
            } else if response.status() == 500 && storm.may_lose_writes() {
                break;
            } else {
                assert!([409, 503].contains(&response.status().as_u16()));
            }
        }
        assert!(runs.load(SeqCst) <= 1 || storm.may_lose_writes());
    }
}
