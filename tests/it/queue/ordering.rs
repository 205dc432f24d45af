//! Priorities and ordering keys.

use redis_layers::queue::{GiveUp, TryLater};

use super::*;

fn keyed(value: u32, key: &str) -> NewJob<u32> {
    NewJob::new(value).ordering_key(key)
}

#[tokio::test]
async fn the_first_urgent_job_overtakes_plain_ones_in_a_busy_worker() {
    let queue = queue_on(&Backend::shared()).await;
    enqueue_all(&queue, [0, 3]).await;
    // Without polls, only the enqueue can tell the worker.
    let worker = queue.worker(GROUP).concurrency(1);
    let mut worker = Driven::start(worker.poll_interval(HOUR).lease(HOUR));
    let held = worker.next().await;
    for (value, priority) in [(7, i16::MIN), (4, 0), (2, 1), (6, -1), (1, i16::MAX)] {
        add(&queue, NewJob::new(value).priority(priority)).await;
    }
    enqueue_all(&queue, [5]).await;
    held.succeed();
    assert_eq!(worker.finish(7).await, [1, 2, 3, 4, 5, 6, 7]);
    worker.stop().await;
}

#[tokio::test]
async fn keys_are_served_in_turn() {
    let queue = queue_on(&Backend::shared()).await;
    add_many(&queue, (0..600).map(|value| keyed(value, "big"))).await;
    add(&queue, keyed(1000, "small")).await;
    let mut worker = Driven::start(eager(&queue, GROUP).concurrency(1));
    assert_eq!(worker.finish(4).await, [0, 1000, 1, 2]);
}

#[tokio::test]
async fn a_retry_holds_its_line_and_a_dead_letter_does_not() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    let group = queue.group(GROUP);
    let first = add(&queue, keyed(0, "k").header("a", "b")).await;
    add(&queue, keyed(1, "k").priority(9)).await;
    let mut workers = Driven::start(eager(&queue, GROUP).backoff(ms(30), ms(30)));
    assert_eq!(*workers.next().await.fail("once").value(), 0);
    assert_eq!(*workers.next().await.fail(TryLater::new(ms(30))).value(), 0);
    let last = workers.next().await.fail(GiveUp::new("never"));
    assert_eq!((*last.value(), last.attempt()), (0, 2));

    let second = workers.next().await;
    let letter = &group.dead_letters(0, 9).await.unwrap()[0];
    assert_eq!(
        (letter.id(), letter.reason(), letter.value().unwrap()),
        (&first, "never", 0)
    );
    assert_eq!(group.requeue_all().await.unwrap(), 1);
    assert_eq!(state_of(&group, &first).await, Some(JobState::Waiting));
    assert_eq!(*second.succeed().value(), 1);
    let again = workers.next().await.succeed();
    assert_eq!(
        (again.id(), again.attempt(), again.header("a")),
        (&first, 1, Some("b"))
    );
    until_finished(&group).await;
    workers.stop().await;
    assert_no_tracked_job_is_left(&backend);
}

#[tokio::test]
async fn a_key_runs_up_to_its_concurrency() {
    let queue = queue_on(&Backend::shared()).await;
    let group = queue.group(GROUP);
    add_many(
        &queue,
        (0..5).map(|value| keyed(value, "k").key_concurrency(3)),
    )
    .await;
    let mut worker = Driven::start(eager(&queue, GROUP));
    let mut held = vec![
        worker.next().await,
        worker.next().await,
        worker.next().await,
    ];
    for value in [3, 4] {
        let stats = group.stats().await.unwrap();
        assert_eq!(
            (stats.running(), stats.waiting()),
            (3, 5 - u64::from(value))
        );
        held.remove(1).succeed();
        held.push(worker.next().await);
        assert_eq!(*held[2].job.value(), value);
    }
}

#[tokio::test]
async fn a_delayed_job_joins_its_line_when_it_is_due() {
    let queue = queue_on(&Backend::shared()).await;
    let mut worker = Driven::start(queue.worker(GROUP).poll_interval(HOUR).lease(HOUR));
    add(&queue, keyed(0, "k").delay(HOUR)).await;
    add(&queue, keyed(1, "k")).await;
    assert_eq!(worker.finish(1).await, [1]);
    let start = std::time::Instant::now();
    add(&queue, keyed(2, "k").delay(ms(80))).await;
    assert_eq!(worker.finish(1).await, [2]);
    assert!(start.elapsed() >= ms(79));
}

#[tokio::test]
async fn a_job_that_is_handed_back_at_shutdown_keeps_its_place() {
    let queue = queue_on(&Backend::shared()).await;
    add_many(&queue, [keyed(0, "k"), keyed(1, "k")]).await;
    let mut leaving = Driven::start(eager(&queue, GROUP).lease(HOUR).shutdown_timeout(ms(1)));
    let _held = leaving.next().await;
    leaving.stop().await;
    let job = Driven::start(eager(&queue, GROUP)).next().await.job;
    assert_eq!((*job.value(), job.attempt()), (0, 1));
}

#[tokio::test]
async fn each_group_has_its_own_lines_and_a_deleted_one_leaves_nothing() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    // More groups than one call writes a full batch for.
    let names = ["a", "b", "c", "d", "e", "f"];
    for name in names {
        queue.group(name).create().await.unwrap();
    }
    let outcomes = queue
        .enqueue_many((0..300).map(|value| keyed(value, "k")))
        .await;
    assert!(outcomes.iter().all(Result::is_ok));
    for name in &names[2..] {
        assert!(queue.group(name).delete().await.unwrap());
    }
    for name in &names[..2] {
        let mut worker = Driven::start(eager(&queue, name));
        assert_eq!(worker.finish(300).await, Vec::from_iter(0..300));
        worker.stop().await;
    }
    assert_no_tracked_job_is_left(&backend);
}

#[tokio::test]
async fn a_queue_without_groups_keeps_tracked_jobs_for_the_next() {
    let queue = queue_on(&Backend::shared()).await;
    add(&queue, keyed(0, "k")).await;
    queue.group("first").create().await.unwrap();
    queue.group("first").delete().await.unwrap();
    add(&queue, keyed(1, "k")).await;
    assert_eq!(queue.depth().await.unwrap(), 2);
    assert_eq!(Driven::start(eager(&queue, GROUP)).finish(2).await, [0, 1]);
}
