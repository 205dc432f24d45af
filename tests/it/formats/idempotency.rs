//! Idempotency records, as the first release stored them.

use axum::Router;
use redis_layers::Key;
use redis_layers::idempotency::IdempotencyLayer;

use crate::support::{Admin, Backend, Reply, Site};

/// For the caller `global`, `POST /orders` and the key `k`.
const SCOPED_KEY: &str = "_28iCf0wNpdv_s2pKzSDQq2EH7W0oSLC";
/// For the query `q` and the body `body`.
const PAYLOAD: (&str, &[u8]) = ("f", b"rZ74hkfn5KqwMQjnGvs43vGaZngHnUDX");
const FORMAT: (&str, &[u8]) = ("v", b"1");

/// Also checks that the record is left as it was.
async fn repeat_after(record: &[(&str, &[u8])]) -> Reply {
    let backend = Backend::shared();
    let key = format!("{}:idem1:orders:{{{SCOPED_KEY}}}", backend.prefix());
    backend.run(("HSET", &key, record));
    let before: Vec<Vec<u8>> = backend.query(("HGETALL", &key));
    let layer = IdempotencyLayer::new(&backend.connect().await, "orders", Key::global());
    let site = Site::axum(Router::new().fallback(async || "ran").layer(layer)).await;
    let call = site.post("/orders?q").header("idempotency-key", "k");
    let reply = call.body("body").send().await;
    assert_eq!(backend.query::<Vec<Vec<u8>>>(("HGETALL", &key)), before);
    reply
}

#[tokio::test]
async fn a_stored_response_is_replayed() {
    let response = b"\x01\xc9\x01\x01\x01a\x02bc\x00order 7";
    let reply = repeat_after(&[FORMAT, PAYLOAD, ("s", b"answered"), ("r", response)]).await;
    assert_eq!((reply.status.as_u16(), reply.text()), (201, "order 7"));
    assert_eq!(reply.header("a").unwrap(), "bc");
}

#[tokio::test]
async fn the_other_states_keep_their_meaning() {
    let owner: (&str, &[u8]) = ("o", b"AAAAAAAAAAAAAAAA1");
    let running = repeat_after(&[FORMAT, PAYLOAD, owner, ("l", b"4000000000000")]).await;
    assert_eq!(running.status, 409);
    let crashed = repeat_after(&[FORMAT, PAYLOAD, owner, ("l", b"1700000000000")]).await;
    assert!(crashed.text().contains("interrupted"));
    let interrupted = repeat_after(&[FORMAT, PAYLOAD, ("s", b"interrupted")]).await;
    assert!(interrupted.text().contains("interrupted"));
    let unkept = repeat_after(&[FORMAT, PAYLOAD, ("s", b"unkept")]).await;
    assert!(unkept.text().contains("too large"));
}

#[tokio::test]
async fn a_record_of_a_later_format_survives_and_nothing_runs() {
    assert_eq!(repeat_after(&[("v", b"2")]).await.status, 500);
    let later = [FORMAT, PAYLOAD, ("s", b"answered"), ("r", b"\x02later")];
    assert_eq!(repeat_after(&later).await.status, 500);
}

#[tokio::test]
async fn a_record_with_its_host_and_the_parts_of_its_form() {
    let backend = Backend::shared();
    let layer = IdempotencyLayer::new(&backend.connect().await, "orders", Key::global());
    let site = Site::axum(Router::new().fallback(async || "ran").layer(layer)).await;
    let key = format!("{}:idem1:orders:{{{SCOPED_KEY}}}", backend.prefix());
    let record: [(&str, &[u8]); 6] = [
        FORMAT,
        PAYLOAD,
        ("m", b"U_0cFYAKygXGMNyCisyGxBkAQmbL0syV"),
        ("h", b"N4N3xI3W_EhMD9nkmVRnIP42o7Dfc6_S"),
        ("s", b"answered"),
        ("r", b"\x01\xc9\x01\0\0order 7"),
    ];
    backend.run(("HSET", &key, &record));
    for (host, status) in [("site.test", 201), ("other.test", 422)] {
        let call = site.post("/orders?q").header("idempotency-key", "k");
        let call = call.header("content-type", "multipart/form-data; boundary=b");
        let call = call.header("host", host).body("--b\r\n\r\nbody\r\n--b--");
        assert_eq!(call.send().await.status, status);
    }
}
