//! Deleting a group with many tracked jobs, and deleting a queue.

use redis_layers::queue::{GiveUp, Schedule};

use super::*;
use crate::support::{Child, Part};

const JOBS: u32 = 4_000;

fn unique(value: u32) -> NewJob<u32> {
    NewJob::new(value).unique(value.to_string())
}

/// Leaves a batch that only the group `old` has yet to finish.
async fn hold_back_a_batch(queue: &Queue<u32>) {
    for name in [GROUP, "old"] {
        queue.group(name).create().await.unwrap();
    }
    let (_, jobs) = queue
        .enqueue_batch((0..JOBS).map(unique), JOBS)
        .await
        .unwrap();
    jobs.into_result().unwrap();
    let worker = Running::start(eager(queue, GROUP).concurrency(256), async |_| Ok(()));
    let is_through = async || queue.group(GROUP).stats().await.unwrap().depth() == 1;
    eventually("only the follow-up is left", is_through).await;
    worker.stop().await;
}

async fn the_follow_up_runs_and_nothing_is_held(backend: &Backend, queue: &Queue<u32>) {
    let mut worker = Driven::start(eager(queue, GROUP));
    let follow_up = worker.next().await.succeed();
    assert_eq!(follow_up.header("batch-failed"), Some("0"));
    worker.stop().await;
    assert_eq!(queue.groups().await.unwrap(), [GROUP]);
    assert_no_tracked_job_is_left(backend);
}

#[tokio::test]
async fn a_deletion_whose_future_is_dropped_completes_without_a_worker() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    hold_back_a_batch(&queue).await;
    abandon(queue.group("old").delete()).await;
    let keys = format!("{}:tracked:unique", stream_key(&backend));
    eventually("the keys are free", async || {
        !backend.query::<bool>(("EXISTS", &keys))
    })
    .await;
    the_follow_up_runs_and_nothing_is_held(&backend, &queue).await;
}

#[tokio::test]
async fn workers_complete_a_deletion_whose_process_died() {
    const TEST: &str = "queue::deleting::workers_complete_a_deletion_whose_process_died";
    if let Some(part) = Part::of_this_process() {
        let queue = Queue::<u32>::new(&part.connect().await, "jobs");
        abandon(queue.group("old").delete()).await;
        while queue.groups().await.unwrap().len() > 1 {}
        std::process::exit(1);
    }
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    hold_back_a_batch(&queue).await;
    assert_eq!(Child::spawn(TEST, &backend, "operator").hear().await, None);
    let keys = format!("{}:tracked:unique", stream_key(&backend));
    assert!(backend.query::<bool>(("EXISTS", keys)), "it died too late");
    the_follow_up_runs_and_nothing_is_held(&backend, &queue).await;
}

#[tokio::test]
async fn a_drained_queue_goes_with_its_last_group() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    queue.group("slow").create().await.unwrap();
    let mut worker = Driven::start(eager(&queue, GROUP));
    add_many(&queue, [NewJob::new(0), unique(1).ordering_key("k")]).await;
    worker.finish(2).await;
    worker.stop().await;
    for name in ["slow", GROUP] {
        assert!(queue.group(name).delete().await.unwrap());
    }
    assert_only_what_expires_soon_is_left(&backend);
}

#[tokio::test]
async fn a_queue_is_deleted_with_all_that_it_holds() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await.retention(HOUR);
    queue.group("other").create().await.unwrap();
    queue
        .schedule("s", Schedule::cron("@yearly"), 0)
        .await
        .unwrap();
    let mut worker = Driven::start(queue.worker(GROUP).backoff(HOUR, HOUR));
    for job in [NewJob::new(0), NewJob::new(0).track(HOUR)] {
        add_many(
            &queue,
            [job.clone(), job.clone(), job.clone(), job.delay(HOUR)],
        )
        .await;
        worker.next().await.succeed();
        worker.next().await.fail("later");
        worker.next().await.fail(GiveUp::new("never"));
    }
    worker.stop().await;
    let ids = add_many(&queue, [NewJob::new(0), unique(1).ordering_key("k")]).await;
    queue.cancel(&ids[0]).await.unwrap();

    assert!(queue.delete().await.unwrap());
    assert_only_what_expires_soon_is_left(&backend);
    assert!(!queue.delete().await.unwrap());
    assert!(!queue.enqueue_job(&unique(1)).await.unwrap().is_duplicate());
}
