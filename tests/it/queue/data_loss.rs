//! Redis loses everything while workers run.

use tokio::time::error::Elapsed;

use super::*;

#[tokio::test]
async fn a_worker_restores_the_other_groups_before_it_finishes_jobs() {
    let backend = Backend::private().patient();
    let queue = queue_on(&backend).await;
    queue.group("absent").create().await.unwrap();
    queue.group("deleted").create().await.unwrap();
    let mut worker = Driven::start(eager(&queue, GROUP));
    enqueue_all(&queue, [1]).await;
    let held = worker.next().await;
    queue.group("deleted").delete().await.unwrap();
    // Starting the retry is when the worker sees which groups there are.
    held.fail("once");
    worker.finish(1).await;

    let restarted = backend.clone();
    let restart = tokio::task::spawn_blocking(move || restarted.server().restart());
    restart.await.unwrap().unwrap();
    eventually("a job is added", async || queue.enqueue(&2).await.is_ok()).await;
    assert_eq!(worker.finish(1).await, [2]);
    worker.stop().await;

    assert_eq!(queue.groups().await.unwrap(), ["absent", GROUP]);
    let mut returned = Driven::start(eager(&queue, "absent"));
    assert_eq!(returned.finish(1).await, [2]);
    returned.stop().await;
}

#[tokio::test]
async fn a_handler_with_the_only_copy_of_its_job_runs_on() {
    let backend = Backend::private().patient();
    let queue = queue_on(&backend).await;
    let mut worker = Driven::start(eager(&queue, GROUP).lease(LEASE));
    enqueue_all(&queue, [1]).await;
    let mut held = worker.next().await;

    backend.run("FLUSHALL");
    let dropped = tokio::time::timeout(LEASE, held.ending.closed());
    let _: Elapsed = dropped.await.expect_err("the handler was dropped halfway");
    held.succeed();
    worker.stop().await;
}

#[tokio::test]
async fn a_handler_is_dropped_when_its_job_runs_as_a_retry_elsewhere() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    let mut worker = Driven::start(eager(&queue, GROUP).lease(LEASE).concurrency(1));
    let id = &enqueue_all(&queue, [1]).await[0];
    let mut held = worker.next().await;

    let (stream, id) = (stream_key(&backend), id.as_str());
    let retries = format!("{stream}:group:{GROUP}");
    backend.run(("XADD", retries, "*", "job", "11", "id", id, "attempts", 1));
    backend.run(("XDEL", &stream, id));
    backend.run(("XACK", &stream, GROUP, id));
    soon("the handler to be dropped", held.ending.closed()).await;
}

#[tokio::test]
async fn a_tracked_job_that_a_snapshot_lacks_runs_to_its_end() {
    let backend = Backend::private().patient();
    let queue = queue_on(&backend).await.track(HOUR);
    let mut worker = Driven::start(eager(&queue, GROUP).lease(LEASE * 5));
    queue.enqueue(&1).await.unwrap();
    worker.finish(1).await;
    until_finished(&queue.group(GROUP)).await;
    backend.run("SAVE");
    queue.enqueue(&2).await.unwrap();
    let mut held = worker.next().await;

    let restarted = backend.clone();
    let restart = tokio::task::spawn_blocking(move || restarted.server().restart());
    restart.await.unwrap().unwrap();
    assert!(backend.query::<bool>(("EXISTS", format!("{}:tracked", stream_key(&backend)))));
    eventually("a job is added", async || queue.enqueue(&3).await.is_ok()).await;
    assert_eq!(worker.finish(1).await, [3]);
    // Progress gets the same answer as a heartbeat.
    held.job.set_progress(&1).await.unwrap();
    let dropped = tokio::time::timeout(LEASE * 2, held.ending.closed());
    let _: Elapsed = dropped.await.expect_err("the handler was dropped halfway");
    held.succeed();
    worker.stop().await;
}
