//! Graceful shutdown.

use super::*;

#[tokio::test]
async fn running_jobs_finish_and_no_more_start() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    enqueue_all(&queue, 0..5).await;
    let worker = eager(&queue, GROUP).concurrency(2);
    let mut worker = Driven::start(worker.shutdown_timeout(Duration::MAX));
    let held = [worker.next().await, worker.next().await];
    worker.running.shutdown.cancel();
    let group = queue.group(GROUP);
    assert_eq!(group.stats().await.unwrap().running(), 2);
    assert!(!worker.running.task.is_finished());

    let _ = held.map(Held::succeed);
    worker.stop().await;
    let stats = group.stats().await.unwrap();
    assert_eq!((stats.waiting(), stats.depth()), (3, 3));
    assert_eq!(consumers(&backend).len(), 0);
}

#[tokio::test]
async fn a_job_that_outlasts_the_timeout_is_handed_back_with_its_attempt() {
    let queue = queue_on(&Backend::shared()).await;
    queue.enqueue(&1).await.unwrap();
    let worker = eager(&queue, GROUP).lease(HOUR).max_attempts(1);
    let mut first = Driven::start(worker.clone().shutdown_timeout(ms(10)));
    let mut held = first.next().await;
    first.stop().await;
    soon("the handler to be dropped", held.ending.closed()).await;

    let mut second = Driven::start(worker);
    assert_eq!(second.next().await.succeed().attempt(), 1);
    second.stop().await;
}

#[tokio::test]
async fn a_stopped_worker_leaves_no_connection() {
    let backend = Backend::private().patient();
    let queue = queue_on(&backend).await;
    let worker = Driven::start(queue.worker(GROUP));
    let is_blocked = async || backend.server().info("blocked_clients") == Some(1);
    eventually("the worker blocks", is_blocked).await;
    worker.stop().await;
    let clients = || backend.query::<String>(("CLIENT", "LIST"));
    eventually("it closes", async || !clients().contains("xreadgroup")).await;
}
