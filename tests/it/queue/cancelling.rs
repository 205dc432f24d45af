//! Cancelling jobs that wait and jobs that run.

use redis_layers::ErrorKind;

use redis_layers::testing::TestServer;

use super::*;

#[tokio::test]
async fn a_job_that_waits_never_runs_and_frees_its_place() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await.max_backlog(2);
    let groups = [queue.group(GROUP), queue.group("other")];
    for group in &groups {
        group.create().await.unwrap();
    }
    let (plain, keyed) = (NewJob::new(0), NewJob::new(0).ordering_key("k"));
    add(&queue, NewJob::new(1).ordering_key("k")).await;
    let jobs = [plain.clone().delay(HOUR), plain.clone().priority(1), plain];
    for job in jobs.into_iter().chain([keyed.clone().delay(HOUR), keyed]) {
        let id = add(&queue, job.clone()).await;
        assert_eq!(
            queue.enqueue_job(&job).await.unwrap_err().kind(),
            ErrorKind::Full
        );
        assert!(queue.cancel(&id).await.unwrap(), "{job:?}");
        assert!(!queue.cancel(&id).await.unwrap());
        let expected = id.as_str().contains('t').then_some(JobState::Cancelled);
        for group in &groups {
            assert_eq!(state_of(group, &id).await, expected);
        }
    }
    add(&queue, NewJob::new(2)).await;
    for name in [GROUP, "other"] {
        let mut worker = Driven::start(eager(&queue, name).concurrency(1));
        assert_eq!(worker.finish(2).await, [1, 2]);
        until_finished(&queue.group(name)).await;
        worker.stop().await;
    }
    assert_no_tracked_job_is_left(&backend);
}

#[tokio::test]
async fn a_job_that_waits_for_a_retry_is_cancelled() {
    let queue = queue_on(&Backend::shared()).await;
    let group = queue.group(GROUP);
    let mut worker = Driven::start(queue.worker(GROUP).backoff(HOUR, HOUR));
    for job in [
        NewJob::new(0),
        NewJob::new(0).ordering_key("k"),
        NewJob::new(0).ordering_key("k"),
    ] {
        let id = add(&queue, job).await;
        worker.next().await.fail("busy");
        until_state(&group, &id, JobState::Retrying).await;
        assert!(queue.cancel(&id).await.unwrap());
        assert_eq!(queue.depth().await.unwrap(), 0);
    }
}

#[tokio::test]
async fn a_running_handler_is_told_and_keeps_its_key_until_it_stops() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    let group = queue.group(GROUP);
    let id = add(&queue, NewJob::new(0).ordering_key("k")).await;
    let next = add(&queue, NewJob::new(1).ordering_key("k")).await;
    let mut worker = Driven::start(eager(&queue, GROUP).lease(HOUR));
    let held = worker.next().await;
    let mut told = Box::pin(held.job.cancelled());
    let is_subscribed = async || {
        assert_eq!((&mut told).now_or_never(), None);
        let channel = format!("{}:events", stream_key(&backend));
        let listeners = |master: &TestServer| {
            master
                .query::<(String, u32)>(("PUBSUB", "NUMSUB", &channel))
                .1
        };
        backend.masters().map(listeners).sum::<u32>() > 0
    };
    eventually("the handler listens", is_subscribed).await;

    assert!(queue_on(&backend).await.cancel(&id).await.unwrap());
    soon("the handler to be told", told).await;
    assert_eq!(
        held.job.set_progress(&1).await.unwrap_err().kind(),
        ErrorKind::Lost
    );
    assert_eq!(state_of(&group, &id).await, Some(JobState::Cancelled));
    assert_eq!(state_of(&group, &next).await, Some(JobState::Waiting));

    held.fail("stopped");
    assert_eq!(worker.finish(1).await, [1]);
    until_finished(&group).await;
    worker.stop().await;
    assert_eq!(state_of(&group, &id).await, Some(JobState::Cancelled));
    assert!(!queue.cancel(&next).await.unwrap());
}

#[tokio::test]
async fn a_plain_job_that_runs_is_left_alone() {
    let queue = queue_on(&Backend::shared()).await;
    let id = add(&queue, NewJob::new(0)).await;
    let mut worker = Driven::start(eager(&queue, GROUP));
    for attempt in [1, 2] {
        let held = worker.next().await;
        assert!(!queue.cancel(&id).await.unwrap());
        assert_eq!(held.fail("again").attempt(), attempt);
    }
}

#[tokio::test]
async fn a_retry_that_was_cancelled_is_not_replayed() {
    let queue = queue_on(&Backend::shared()).await.retention(HOUR);
    let (group, mut worker) = (
        queue.group(GROUP),
        Driven::start(queue.worker(GROUP).backoff(HOUR, HOUR)),
    );
    for job in [NewJob::new(0), NewJob::new(0).delay(ms(5))] {
        let id = add(&queue, job).await;
        worker.next().await.fail("busy");
        until_state(&group, &id, JobState::Retrying).await;
        assert!(queue.cancel(&id).await.unwrap());
    }
    worker.stop().await;
    group.replay_all().await.unwrap();
    assert_eq!(queue.depth().await.unwrap(), 0);
}
