//! Locks and permits as they are first written, without the options that would make them safe.

use std::sync::{Arc, mpsc};

use axum::Router;
use axum::routing::{get, post};
use parking_lot::Mutex;
use redis_layers::Key;
use redis_layers::lock::{ConcurrencyLayer, HeldLock, LockLayer};
use tonic::Code;

use super::*;
use crate::support::grpc::{GREET, Text, greeter, serve};
use crate::support::{Log, Site, soon, spawn};

/// Tells a test when a request's future has been dropped.
struct Dropped(Arc<tokio::sync::Notify>);

impl Drop for Dropped {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

#[tokio::test]
async fn blocking_work_keeps_the_lock_after_its_client_has_gone() {
    let backend = Backend::shared();
    let (finish, finished) = mpsc::channel::<()>();
    let finished = Arc::new(Mutex::new(finished));
    let (began, cancelled) = <(Arc<tokio::sync::Notify>, Arc<tokio::sync::Notify>)>::default();
    let signals = (Arc::clone(&began), Arc::clone(&cancelled));
    let pay = async move |lock: HeldLock| {
        let _dropped = Dropped(signals.1);
        let paying = tokio::task::spawn_blocking(move || {
            signals.0.notify_one();
            let _ = finished.lock().recv();
            drop(lock);
        });
        paying.await.unwrap();
    };
    let layer = LockLayer::new(&backend.connect().await, NAME, Key::path());
    let site = Site::axum(Router::new().route("/pay", post(pay)).layer(layer)).await;

    let first = spawn(site.post("/pay").send());
    soon("the payment begins", began.notified()).await;
    first.abort();
    soon("the handler is cancelled", cancelled.notified()).await;
    assert_eq!(
        soon("a refusal", site.post("/pay").send()).await.status,
        409
    );
    drop(finish);
    until_no_keys(&backend).await;
}

#[tokio::test]
async fn a_task_of_a_grpc_method_keeps_the_lock() {
    let backend = Backend::shared();
    let (tasks, mut kept) = tokio::sync::mpsc::unbounded_channel();
    let method = greeter(move |request| {
        tasks
            .send(request.extensions().get::<HeldLock>().cloned())
            .unwrap();
        async { Ok(tonic::Response::new(Text::new("begun"))) }
    });
    let layer = LockLayer::new(&backend.connect().await, NAME, Key::path());
    let (_site, client) = serve(layer, method).await;
    client.call(GREET, Text::new("")).await.unwrap();
    let refusal = client.call(GREET, Text::new("")).await.unwrap_err();
    assert_eq!(refusal.code(), Code::Aborted);
    assert!(!kept.recv().await.unwrap().unwrap().is_lost());
    until_no_keys(&backend).await;
}

#[tokio::test]
async fn a_bare_guard_has_no_time_limit() {
    let day = Duration::from_secs(86_400);
    let locker = replica(&Backend::shared()).await.lease(day);
    let unlimited = locker.try_lock("a").await.unwrap();
    let limited = locker.clone().max_hold(Duration::from_secs(600));
    let limited = limited.try_lock("b").await.unwrap();
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(3600)).await;
    assert!(limited.is_lost() && !unlimited.is_lost());
}

#[tokio::test]
async fn a_request_does_not_wait_for_its_own_lock_or_permit() {
    let redis = Backend::shared().connect().await;
    let lock = || LockLayer::new(&redis, NAME, Key::global());
    let permit = || ConcurrencyLayer::new(&redis, NAME, 1, Key::global());
    let fence = async |lock: HeldLock| lock.fence().to_string();
    let router = Router::new()
        .route("/", post(fence).get(fence).route_layer((permit(), lock())))
        .layer((
            permit(),
            lock()
                .shared_if(|request| request.method == "GET")
                .shared_if(|_| false),
        ));
    let site = Site::axum(router).await;
    assert_eq!(site.post("/").send().await.status, 200);
    let reader = site.get("/").send().await;
    assert!(reader.status == 500 && reader.text().contains("`shared_if`"));
}

#[tokio::test]
async fn each_instance_limits_its_requests_in_flight_while_redis_is_down() {
    let backend = Backend::private();
    let layer = ConcurrencyLayer::new(&backend.connect().await, NAME, 2, Key::global());
    backend.server().kill();
    let endless = async || {
        axum::body::Body::from_stream(futures_util::stream::pending::<Result<bytes::Bytes>>())
    };
    let router = Router::new()
        .route("/", get("done"))
        .route("/stream", get(endless));
    let site = Site::axum(router.layer(layer)).await;
    let streams = (
        site.get("/stream").stream().await,
        site.get("/stream").stream().await,
    );
    assert_eq!(site.get("/").send().await.status, 429);
    drop(streams.0);
    eventually("a permit is free", async || {
        site.get("/").send().await.status == 200
    })
    .await;
}

#[tokio::test]
async fn a_reserve_that_leaves_nothing_fails_every_request() {
    let (redis, log) = (Backend::shared().connect().await, Log::capture());
    let layer = ConcurrencyLayer::new(&redis, NAME, 2, Key::global()).reserve(2, |_| false);
    let site = Site::axum(Router::new().route("/", get("done")).layer(layer)).await;
    assert!(log.count("leaves none") > 0);
    assert_eq!(site.get("/").send().await.status, 500);
}

#[tokio::test]
async fn work_that_outlasts_its_request_keeps_the_locks_of_all_layers() {
    let backend = Backend::shared();
    let (redis, other) = (backend.connect().await, replica(&backend).await);
    let lock_on = |name| LockLayer::new(&redis, NAME, Key::path_param(name));
    let (sender, mut kept) = tokio::sync::mpsc::unbounded_channel();
    let transfer = move |lock: HeldLock| async move { sender.send(lock).unwrap() };
    let transfer = post(transfer).route_layer((lock_on("from"), lock_on("to")));
    let site = Site::axum(Router::new().route("/{from}/{to}", transfer)).await;
    assert_eq!(site.post("/ann/bob").send().await.status, 200);
    let lock = kept.recv().await.unwrap();
    for key in ["ann", "bob"] {
        assert_eq!(kind(other.try_lock(key).await), ErrorKind::Busy, "{key}");
    }
    assert!(!lock.is_lost());
    drop(lock);
    until_no_keys(&backend).await;
}
