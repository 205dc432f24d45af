//! Stored forms of `lock`: during a rolling deploy, two releases hold and wait for one lock.

use std::time::Duration;

use futures_util::StreamExt;
use redis_layers::ErrorKind;
use redis_layers::lock::Locker;

use crate::support::{Admin, Backend, PATIENCE, eventually, soon};

const LOCK: &str = "rl:lock1:jobs:{order:7}";

/// Minus a deadline in the year 2100, and minus one in 2001.
const ALIVE: i64 = -4_102_444_800_000;
const DEAD: i64 = -1_000_000_000_000;

async fn start() -> (Backend, Locker) {
    let backend = Backend::private().patient();
    let locker = Locker::new(&backend.connect().await, "jobs");
    (backend, locker)
}

#[tokio::test]
async fn a_lock_without_waiters_is_a_string() {
    let (backend, locker) = start().await;
    backend.run(("SET", LOCK, "old.0 1798000000000000", "PX", 300_000));
    let busy = locker.try_lock("order:7").await.unwrap_err();
    assert_eq!(busy.kind(), ErrorKind::Busy);

    backend.run(("DEL", LOCK));
    let guard = locker.try_lock("order:7").await.unwrap();
    let stored: String = backend.query(("GET", LOCK));
    assert!(
        stored.ends_with(&format!(".1 {}", guard.fence())),
        "{stored}"
    );
    assert!((1..=10_000).contains(&backend.query::<i64>(("PTTL", LOCK))));
}

#[tokio::test]
async fn a_line_is_a_sorted_set_and_a_wake_up_is_token_and_fence() {
    let (backend, locker) = start().await;
    let line = [
        (4_000_000_000_000_000, "old.0"),
        (ALIVE, "~old.0"),
        (4_000_000_000_000_001, "old.1"),
        (DEAD, "~old.1"),
    ];
    backend.run(("ZADD", LOCK, &line));
    backend.run(("PEXPIRE", LOCK, 300_000));
    let (guard, ()) = tokio::join!(locker.lock("order:7", PATIENCE), async {
        eventually("the dead waiter is replaced", async || {
            let members: Vec<String> = backend.query(("ZRANGE", LOCK, 0, -1));
            members.len() == 4 && !members.contains(&"old.1".to_owned())
        })
        .await;
        let next = [(4_000_000_000_000_009, "old.2"), (ALIVE, "~old.2")];
        backend.run(("ZADD", LOCK, &next));
        backend.run(("ZREM", LOCK, "old.0", "~old.0"));
    });
    let guard = guard.unwrap();
    assert_eq!(guard.fence(), 4_000_000_000_000_001);

    let client = redis::Client::open(backend.url()).unwrap();
    let (mut old_release, mut heard) = client.get_async_pubsub().await.unwrap().split();
    old_release
        .subscribe("rl:lock1:jobs:wake:old")
        .await
        .unwrap();
    guard.release().await.unwrap();
    let wake_up = soon("the old release is woken", heard.next())
        .await
        .unwrap();
    assert_eq!(wake_up.get_payload_bytes(), b"old.2 4000000000000009");
}

#[tokio::test]
async fn a_redlock_is_a_string_on_each_server_beside_the_highest_fence() {
    let servers = [(); 3].map(|()| Backend::private().patient());
    let mut handles = Vec::new();
    for server in &servers {
        server.run(("SET", "rl:redlock1:jobs", "4000000000000000"));
        server.run(("SET", "rl:redlock1:jobs:{held}", "old.0 1798000000000000"));
        handles.push(server.connect().await);
    }
    let locker = Locker::redlock(&handles, "jobs");
    let busy = locker.try_lock("held").await.unwrap_err();
    assert_eq!(busy.kind(), ErrorKind::Busy);
    let guard = locker.try_lock("free").await.unwrap();
    assert_eq!(guard.fence(), 4_000_000_000_000_001);
    let expires = |server: &&Backend| server.query::<i64>(("PTTL", "rl:redlock1:jobs")) > 0;
    assert!(servers.iter().filter(expires).count() >= 2);
}

#[tokio::test]
async fn what_a_later_release_stored_survives() {
    let (backend, locker) = start().await;
    let later = "rl:lock2:jobs:{order:7}";
    backend.run(("SET", later, "anything"));
    for store in [vec!["SET", LOCK, "v2|x|y"], vec!["HSET", LOCK, "v", "2"]] {
        backend.run(("DEL", LOCK));
        backend.run(store);
        let before: Vec<u8> = backend.query(("DUMP", LOCK));
        for wait in [Duration::ZERO, PATIENCE] {
            let error = locker.lock("order:7", wait).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::UnknownFormat);
        }
        assert_eq!(backend.query::<Vec<u8>>(("DUMP", LOCK)), before);
    }
    assert_eq!(backend.query::<String>(("GET", later)), "anything");
}
