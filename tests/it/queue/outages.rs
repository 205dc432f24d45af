//! Blocked consumers through restarts, failovers and a full server.

use redis_layers::ErrorKind;
use redis_layers::queue::ListQueue;

use super::*;
use crate::support::{FaultProxy, Link, Log, TestSentinel};

/// Blocks a worker and a pop, lets `fault` happen, and expects each to get a job after it.
async fn consumers_resume(backend: &Backend, fault: impl FnOnce() + Send + 'static) {
    let redis = backend.connect().await;
    let (queue, list) = (Queue::new(&redis, "jobs"), ListQueue::new(&redis, "jobs"));
    let mut worker = Driven::start(queue.worker(GROUP).lease(LEASE));
    let producer = async {
        let both_blocked =
            |master: &redis_layers::testing::TestServer| master.info("blocked_clients") == Some(2);
        eventually("both block", async || backend.masters().any(both_blocked)).await;
        tokio::task::spawn_blocking(fault).await.unwrap();
        eventually("a job is added", async || queue.enqueue(&1).await.is_ok()).await;
        eventually("a job is pushed", async || list.push(&2).await.is_ok()).await;
    };
    let (popped, ()) = tokio::join!(soon("the pop", list.pop(Duration::MAX)), producer);
    assert_eq!(popped.unwrap(), Some(2_u32));
    assert_eq!(worker.finish(1).await, [1]);
}

#[tokio::test]
async fn blocked_consumers_resume_after_a_restart_that_loses_the_group() {
    let backend = Backend::private().patient();
    let restarted = backend.clone();
    consumers_resume(&backend, move || restarted.server().restart().unwrap()).await;
}

#[tokio::test]
async fn blocked_consumers_resume_after_a_failover() {
    let sentinel = std::sync::Arc::new(TestSentinel::start());
    let failing = sentinel.clone();
    consumers_resume(&sentinel.backend().patient(), move || {
        failing.master.kill();
        failing.until_promoted();
    })
    .await;
}

#[tokio::test]
async fn a_worker_resumes_after_a_half_open_connection() {
    let backend = Backend::private();
    let proxy = FaultProxy::to(&backend).await;
    let worker = eager(&queue_on(proxy.backend()).await, GROUP).lease(LEASE);
    let mut worker = Driven::start(worker);
    let queue = queue_on(&backend.clone().patient()).await;
    queue.enqueue(&1).await.unwrap();
    let mut held = worker.next().await;

    proxy.set(Link::HalfOpen);
    soon("the handler to be dropped", held.ending.closed()).await;
    proxy.set(Link::Healthy);
    let again = worker.next().await;
    assert_eq!(again.job.id(), held.job.id());
    assert!(again.job.attempt() > 1);
}

#[tokio::test]
async fn a_result_is_recorded_after_an_outage() {
    let (log, backend) = (Log::capture(), Backend::private().patient());
    let (queue, server) = (queue_on(&backend).await, backend.server());
    let mut worker = Driven::start(eager(&queue, GROUP).lease(HOUR).concurrency(1));
    queue.enqueue(&1).await.unwrap();
    let held = worker.next().await;
    // It takes no more jobs, so the report is all that it has left to write.
    worker.running.shutdown.cancel();

    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    server.run((
        "REPLICAOF",
        "127.0.0.1",
        silent.local_addr().unwrap().port(),
    ));
    held.succeed();
    let has_failed = async || log.count("Redis refuses commands") > 0;
    eventually("the report has failed", has_failed).await;
    let refusals = || server.info::<u64>("total_error_replies").unwrap();
    let before = refusals();
    eventually("it is tried again", async || refusals() > before + 1).await;
    assert_eq!(queue.depth().await.unwrap(), 1);

    server.run(("REPLICAOF", "NO", "ONE"));
    worker.stop().await;
    assert_eq!(queue.depth().await.unwrap(), 0);
}

#[tokio::test]
async fn a_full_server_refuses_jobs_and_lets_workers_drain() {
    let backend = Backend::private().patient();
    let queue = queue_on(&backend).await;
    queue.enqueue(&1).await.unwrap();
    let delayed = NewJob::new(2).delay(ms(1));
    queue.enqueue_job(&delayed).await.unwrap();
    backend.run(("CONFIG", "SET", "maxmemory", 1));

    let keys = backend.keys();
    for job in [NewJob::new(3), delayed] {
        let refusal = queue.enqueue_job(&job.deduplicate("key", HOUR)).await;
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Unavailable);
    }
    assert_eq!(backend.keys(), keys);
    let mut worker = Driven::start(eager(&queue, GROUP));
    worker.next().await.fail("once");
    let mut values = worker.finish(2).await;
    values.sort();
    assert_eq!(values, [1, 2]);
    worker.stop().await;
    assert_eq!(stream_length(&backend), 0);
}
