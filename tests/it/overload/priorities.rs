//! Who goes first when Redis or its link cannot keep up.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use redis_layers::Key;
use redis_layers::lock::{ConcurrencyLayer, Semaphore};
use redis_layers::queue::Queue;
use tokio::task::JoinSet;

use super::Bystanders;
use super::bystanders::request;
use crate::support::{Backend, FaultProxy, Link, PATIENCE, eventually, join_all, try_join_all};

#[tokio::test]
async fn bulk_producers_take_turns_with_other_callers() {
    const PRODUCERS: usize = 200;
    let backend = Backend::private().patient();
    let redis = backend.connect().await;
    let bystanders = Bystanders::on(&redis).await;
    let queue = Queue::<u32>::new(&redis, "jobs").track(Duration::from_secs(60));
    let finished = Cell::new(0);
    let producers = (0..PRODUCERS).map(async |_| {
        queue.enqueue_many(0..256).await.into_result().unwrap();
        finished.set(finished.get() + 1);
    });
    let visiting = async {
        eventually("Redis is at work", async || finished.get() > 0).await;
        let before = finished.get();
        bystanders.visit().await;
        finished.get() - before
    };
    let (_, overtaking) = tokio::join!(join_all(producers), visiting);
    assert!(
        overtaking < PRODUCERS / 4,
        "{overtaking} calls went before one visit"
    );
}

#[tokio::test]
async fn permits_are_renewed_behind_a_backlog_on_a_trickling_link() {
    let proxy = FaultProxy::to(&Backend::private()).await;
    let redis = proxy.backend().connect().await;
    let (running, most) = (Arc::<AtomicUsize>::default(), Arc::<AtomicUsize>::default());
    let counters = (Arc::clone(&running), Arc::clone(&most));
    let endless = async move || {
        counters
            .1
            .fetch_max(counters.0.fetch_add(1, SeqCst) + 1, SeqCst);
        std::future::pending::<()>().await;
    };
    let layer =
        ConcurrencyLayer::new(&redis, "exports", 5, Key::global()).lease(Duration::from_secs(4));
    let app = Router::new().route("/", get(endless)).layer(layer);
    proxy.set(Link::Trickling {
        bytes_a_second: 1500,
    });

    // 600 a second, for as long as two leases. The link carries about 375 refusals a second.
    let (mut clients, mut ticks) = (
        JoinSet::new(),
        tokio::time::interval(Duration::from_millis(10)),
    );
    for _ in 0..800 {
        ticks.tick().await;
        for app in vec![app.clone(); 6] {
            clients.spawn(async move { request(&app, "GET", "/", ("a", "")).await.0 });
        }
    }
    assert!(clients.len() > 5);
    proxy.set(Link::Healthy);
    while clients.len() > running.load(SeqCst) {
        assert!(matches!(
            clients.join_next().await.unwrap().unwrap().as_u16(),
            429 | 503
        ));
    }
    assert_eq!(most.load(SeqCst), 5);

    // Nor does an outage make room beside them.
    proxy.set(Link::Cut);
    assert_eq!(request(&app, "GET", "/", ("a", "")).await.0, 429);
}

#[tokio::test]
async fn a_shutdown_releases_every_permit_that_was_dropped_in_an_outage() {
    const PERMITS: u32 = 6000;
    let backend = Backend::private().patient();
    let proxy = FaultProxy::to(&backend).await;
    let redis = proxy.backend().connect().await;
    let semaphore = Semaphore::new(&redis, "exports", 1).lease(Duration::from_secs(3600));
    let permits = (0..PERMITS).map(|key| semaphore.try_acquire(key.to_string()));
    let permits = try_join_all(permits).await.unwrap();

    proxy.set(Link::Cut);
    eventually("the outage is known", async || {
        redis.health().await.is_err()
    })
    .await;
    drop(permits);
    let report = redis.shutdown(Duration::from_millis(300)).await;
    assert_eq!(
        Vec::from_iter(report.unfinished()),
        [("lock", PERMITS as usize)]
    );

    proxy.set(Link::Healthy);
    assert!(redis.shutdown(PATIENCE).await.is_complete());
    assert_eq!(backend.keys(), [""; 0]);
}
