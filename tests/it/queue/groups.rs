//! Several groups, and replay.

use redis_layers::ErrorKind;

use super::*;

#[tokio::test]
async fn retries_and_requeues_stay_in_their_group() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    let (mail, audit) = (queue.group("mail"), queue.group("audit"));
    tokio::try_join!(mail.create(), audit.create(), audit.create()).unwrap();
    assert_eq!(queue.groups().await.unwrap(), ["audit", "mail"]);
    let id = &enqueue_all(&queue, [1]).await[0];

    let mut auditor = Driven::start(eager(&queue, "audit"));
    let mut mailer = Driven::start(eager(&queue, "mail").max_attempts(2));
    mailer.next().await.fail("once");
    mailer.next().await.fail("twice");
    until_finished(&mail).await;
    assert_eq!(audit.stats().await.unwrap().dead(), 0);
    assert!(mail.requeue(id).await.unwrap());
    assert_eq!(mailer.finish(1).await, [1]);

    assert_eq!(auditor.next().await.succeed().id(), id);
    queue.enqueue(&2).await.unwrap();
    assert_eq!(auditor.finish(1).await, [2]);
    assert_eq!(mailer.finish(1).await, [2]);
    tokio::join!(auditor.stop(), mailer.stop());
    assert_eq!(stream_length(&backend), 0);
}

#[tokio::test]
async fn a_group_replays_from_an_id() {
    let queue = queue_on(&Backend::shared()).await.retention(HOUR);
    let ids = enqueue_all(&queue, 0..5).await;
    let group = queue.group(GROUP);
    group.replay_from(&ids[3]).await.unwrap();
    let mut worker = Driven::start(eager(&queue, GROUP).concurrency(1));
    assert_eq!(worker.finish(5).await, [0, 1, 2, 3, 4], "none is skipped");
    worker.stop().await;

    group.replay_from(&ids[3]).await.unwrap();
    assert_eq!(group.stats().await.unwrap().waiting(), 2);
    let mut worker = Driven::start(eager(&queue, GROUP).concurrency(1));
    assert_eq!(worker.next().await.succeed().id(), &ids[3]);
    assert_eq!(worker.finish(1).await, [4]);
    until_finished(&group).await;

    group.replay_all().await.unwrap();
    assert_eq!(worker.finish(5).await, [0, 1, 2, 3, 4]);
    worker.stop().await;
}

#[tokio::test]
async fn a_delayed_job_is_replayed_by_its_id() {
    let queue = queue_on(&Backend::shared()).await.retention(HOUR);
    let enqueued = queue.enqueue_job(&NewJob::new(1).delay(ms(5))).await;
    let id = enqueued.unwrap().id().clone();
    let mut worker = Driven::start(eager(&queue, GROUP));
    worker.finish(1).await;
    until_finished(&queue.group(GROUP)).await;
    queue.group(GROUP).replay_from(&id).await.unwrap();
    assert_eq!(worker.next().await.succeed().id(), &id);
    worker.stop().await;
}

#[tokio::test]
async fn a_deleted_group_leaves_nothing_and_holds_nothing_back() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    let old = queue.group("old");
    tokio::try_join!(old.create(), async { queue.group(GROUP).create().await }).unwrap();
    enqueue_all(&queue, [1, 2]).await;
    let mut worker = Driven::start(queue.worker("old").backoff(HOUR, HOUR));
    worker.next().await.fail("later");
    let hopeless = redis_layers::queue::GiveUp::new("never");
    worker.next().await.fail(hopeless);
    worker.stop().await;

    assert!(old.delete().await.unwrap());
    assert!(!old.delete().await.unwrap());
    let stream = stream_key(&backend);
    assert_eq!(backend.keys(), [stream.clone(), format!("{stream}:clock")]);
    assert_eq!(queue.groups().await.unwrap(), [GROUP]);
    assert_eq!(queue.depth().await.unwrap(), 2);
}

/// Runs a worker for the group, which tells the values of its jobs.
fn witness(queue: &Queue<u32>, group: &str) -> (Running, mpsc::UnboundedReceiver<u32>) {
    let (sender, values) = mpsc::unbounded_channel();
    let handler =
        move |job: Job<u32>| std::future::ready(sender.send(job.into_value()).map_err(Into::into));
    (Running::start(queue.worker(group), handler), values)
}

async fn next_values(values: &mut mpsc::UnboundedReceiver<u32>, count: u32) -> Vec<u32> {
    let mut seen = Vec::new();
    for _ in 0..count {
        seen.push(soon("a job", values.recv()).await.unwrap());
    }
    seen
}

#[tokio::test]
async fn groups_that_start_together_each_get_the_jobs_that_wait() {
    for is_tracked in [false, true] {
        let backend = Backend::shared();
        let redis = backend.connect().await;
        let queue = Queue::new(&redis, "jobs");
        let producer = if is_tracked {
            queue.clone().track(HOUR)
        } else {
            queue.clone()
        };
        add_many(&producer, 0..100).await;
        let workers =
            ["mail", "search", "audit"].map(|name| witness(&Queue::new(&redis, "jobs"), name));
        for (worker, mut values) in workers {
            assert_eq!(
                HashSet::<u32>::from_iter(next_values(&mut values, 100).await).len(),
                100
            );
            worker.stop().await;
            assert!(values.is_empty());
        }
        assert_eq!(
            (queue.depth().await.unwrap(), stream_length(&backend)),
            (0, 0)
        );
        assert_no_tracked_job_is_left(&backend);
    }
}

#[tokio::test]
async fn a_worker_that_starts_late_has_its_group_made_by_the_first() {
    let queue = queue_on(&Backend::shared()).await;
    add_many(&queue, [NewJob::new(1), NewJob::new(2).track(HOUR)]).await;
    drop(queue.worker("never run"));
    let late = eager(&queue, "late").concurrency(1);
    for worker in [eager(&queue, GROUP).concurrency(1), late] {
        let mut worker = Driven::start(worker);
        assert_eq!(worker.finish(2).await, [1, 2]);
        worker.stop().await;
    }
    assert_eq!(queue.groups().await.unwrap(), [GROUP, "late"]);
}

#[tokio::test]
async fn a_new_group_gets_a_long_backlog_in_order_while_others_work_and_enqueue() {
    const JOBS: u32 = 3_000;
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    let job = |value: u32| NewJob::new(value).ordering_key((value % 20).to_string());
    queue.group("first").create().await.unwrap();
    let (_, jobs) = queue
        .enqueue_batch((0..JOBS - 500).map(job), JOBS)
        .await
        .unwrap();
    jobs.into_result().unwrap();

    let workers = ["first", "second"].map(|name| witness(&queue, name));
    for start in (JOBS - 500..JOBS).step_by(10) {
        add_many(&queue, (start..start + 10).map(job)).await;
    }
    for (worker, mut values) in workers {
        let values = next_values(&mut values, JOBS + 1).await;
        for key in 0..20 {
            let line = values
                .iter()
                .copied()
                .filter(|value| value % 20 == key && *value < JOBS);
            assert!(line.eq((key..JOBS).step_by(20)), "key {key}");
        }
        worker.stop().await;
    }
    assert_no_tracked_job_is_left(&backend);
}

#[tokio::test]
async fn the_longest_retention_counts_whoever_asks_for_it() {
    for is_producers in [true, false] {
        let queue = queue_on(&Backend::shared()).await;
        let (group, keeping) = (queue.group(GROUP), queue.clone().retention(HOUR));
        let refusal = group.replay_all().await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Config);
        if is_producers {
            keeping.enqueue(&0).await.unwrap();
        } else {
            queue.enqueue(&0).await.unwrap();
        }
        let first = if is_producers { &queue } else { &keeping };
        for (value, handle) in [(1, first), (2, &queue.clone().retention(ms(1)))] {
            let mut worker = Driven::start(eager(handle, GROUP));
            worker.finish(1).await;
            worker.stop().await;
            queue.enqueue(&value).await.unwrap();
        }
        group.replay_all().await.unwrap();
        assert_eq!(queue.depth().await.unwrap(), 3);

        let tracked = add(&queue, NewJob::new(0).track(HOUR)).await;
        let refusal = group.replay_from(&tracked).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
    }
}
