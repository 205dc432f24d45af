//! Pending writes, and a Redis that fails or evicts.

use redis_layers::cache::WriteBehind;
use redis_layers::{ErrorKind, OnFailure};

use super::super::database::Database;
use super::super::numbers;
use super::{builder, manual};
use crate::support::{Admin, Backend, FaultProxy, Link, eventually};

#[tokio::test]
async fn a_read_fails_rather_than_miss_a_pending_write() {
    let (backend, database) = (Backend::private().patient(), Database::with("k", 0));
    let proxy = FaultProxy::to(&backend).await;
    let behind = manual(builder(proxy.backend(), &database).await).await;
    let lenient = numbers(&proxy.backend().connect().await).on_failure(OnFailure::Allow);
    let lenient = manual(WriteBehind::builder(lenient, database.clone())).await;
    behind.set("k", &100).await.unwrap();

    proxy.set(Link::Cut);
    assert!(behind.get("k").await.unwrap_err().is_outage());
    assert_eq!(lenient.get("k").await.unwrap(), Some(0));
    proxy.set(Link::Healthy);
    eventually("it is back", async || behind.pending().await.is_ok()).await;

    // The cache answers, and only the pending writes cannot be read.
    backend.run(("ACL", "SETUSER", "default", "-hget"));
    assert_eq!(behind.get("k").await.unwrap_err().kind(), ErrorKind::Config);
    backend.run(("ACL", "SETUSER", "default", "+hget"));
    backend.run(("CONFIG", "SET", "maxmemory", 1));
    assert_eq!(behind.get("k").await.unwrap(), Some(100));
}

#[tokio::test]
async fn a_write_that_arrives_after_it_timed_out_is_refused() {
    let (backend, database) = (Backend::private(), Database::default());
    let behind = manual(builder(&backend, &database).await).await;
    behind.set("k", &1).await.unwrap();
    let pushes = backend.calls("time");
    backend.server().freeze();
    assert!(behind.set("k", &2).await.unwrap_err().may_have_run());
    backend.server().thaw();
    eventually("it has arrived", async || backend.calls("time") > pushes).await;
    eventually("it is flushed", async || behind.flush().await.is_ok()).await;
    assert_eq!(database.row("k"), Some(1));
}

#[tokio::test]
async fn a_server_that_may_evict_pending_writes_is_refused_unless_accepted() {
    for (policy, accepts, is_taken) in [
        ("allkeys-lru", false, false),
        ("allkeys-lru", true, true),
        ("volatile-lru", false, true),
    ] {
        let arguments = ["--maxmemory", "100mb", "--maxmemory-policy", policy];
        let backend = Backend::private_with(&arguments).patient();
        let redis = backend.builder().accept_eviction(accepts);
        let cache = super::numbers(&redis.connect(backend.url()).await.unwrap());
        let behind = redis_layers::cache::WriteBehind::builder(cache, Database::default());
        let behind = behind.start().unwrap();
        let refusal = behind.set("k", &1).await.err().map(|error| error.kind());
        assert_eq!(refusal, (!is_taken).then_some(ErrorKind::Config));
    }
}
