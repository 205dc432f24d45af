//! Many jobs in one go, and batches with a follow-up.

use redis_layers::ErrorKind;
use redis_layers::queue::GiveUp;

use super::*;
use crate::support::{Child, Part};

#[tokio::test]
async fn many_jobs_go_in_order_in_few_calls_with_an_outcome_each() {
    let backend = Backend::private().patient();
    let queue = queue_on(&backend).await.max_backlog(2_000);
    let job = |value| match value {
        5 => NewJob::new(value).ordering_key(""),
        1_000..1_500 => NewJob::new(value).track(HOUR),
        _ => NewJob::new(value),
    };
    let outcomes = queue.enqueue_many((0..2_100).map(job)).await;
    assert!(backend.calls("evalsha") <= 15);
    for (value, outcome) in outcomes.iter().enumerate() {
        let expected = match value {
            5 => Some(ErrorKind::InvalidInput),
            2_001.. => Some(ErrorKind::Full),
            _ => None,
        };
        assert_eq!(
            outcome.as_ref().err().map(|it| it.kind()),
            expected,
            "{value}"
        );
    }
    let mut worker = Driven::start(eager(&queue, GROUP).concurrency(1));
    let expected = Vec::from_iter((0..1_010).filter(|value| *value != 5));
    assert_eq!(worker.finish(expected.len()).await, expected);
}

#[tokio::test]
async fn after_an_outage_the_rest_are_not_sent() {
    let backend = Backend::private();
    let proxy = crate::support::FaultProxy::to(&backend).await;
    let queue = queue_on(proxy.backend()).await;
    drop(proxy);
    let outcomes = queue.enqueue_many(0..1_000).await;
    let errors = Vec::from_iter(outcomes.into_iter().map(Result::unwrap_err));
    assert!(errors.len() == 1_000 && errors.iter().all(|error| error.is_outage()));
    assert!(errors[256..].iter().all(|error| !error.may_have_run()));
}

#[tokio::test]
async fn a_follow_up_runs_once_its_batch_has_ended_in_every_group() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    for name in [GROUP, "other"] {
        queue.group(name).create().await.unwrap();
    }
    let (follow_up, jobs) = queue.enqueue_batch(0..600, 1_000).await.unwrap();
    queue.cancel(jobs[1].as_ref().unwrap().id()).await.unwrap();
    let (sender, mut follow_ups) = mpsc::unbounded_channel();
    let start = |name| {
        let sender = sender.clone();
        Running::start(eager(&queue, name), move |job| {
            std::future::ready(match job.value() {
                2 if name == GROUP => Err(GiveUp::new("no").into()),
                3 if job.attempt() == 1 => Err("once".into()),
                1_000 => sender.send(job).map_err(Into::into),
                _ => Ok(()),
            })
        })
    };
    let (group, _first) = (queue.group(GROUP), start(GROUP));
    eventually("one group is through", async || {
        group.stats().await.unwrap().depth() == 1
    })
    .await;
    assert_eq!(
        state_of(&group, follow_up.id()).await,
        Some(JobState::Delayed)
    );

    let _second = start("other");
    for _ in 0..2 {
        let job = soon("the follow-up", follow_ups.recv()).await.unwrap();
        assert_eq!(
            [job.header("batch-done"), job.header("batch-failed")],
            [Some("598"), Some("2")]
        );
    }
    eventually("all is done", async || queue.depth().await.unwrap() == 0).await;
    assert!(follow_ups.is_empty());
    assert_no_tracked_job_is_left(&backend);
}

#[tokio::test]
async fn an_empty_batch_is_over_at_once_and_a_duplicate_adds_nothing() {
    let queue = queue_on(&Backend::shared()).await;
    let follow_up = NewJob::new(9).unique("import");
    let (_, jobs) = (queue.enqueue_batch([0_u32; 0], follow_up.clone()).await).unwrap();
    assert!(jobs.is_empty());
    let (again, jobs) = queue.enqueue_batch([1, 2], follow_up).await.unwrap();
    assert!(again.is_duplicate() && jobs.is_empty());
    let mut worker = Driven::start(eager(&queue, GROUP));
    assert_eq!(worker.finish(1).await, [9]);
    until_finished(&queue.group(GROUP)).await;
    worker.stop().await;
}

#[tokio::test]
async fn a_batch_whose_producer_died_leaves_a_dead_letter() {
    const TEST: &str = "queue::batches::a_batch_whose_producer_died_leaves_a_dead_letter";
    if let Some(part) = Part::of_this_process() {
        let queue = Queue::<u32>::new(&part.connect().await, "jobs");
        let is_begun = async { while queue.depth().await.unwrap() <= 1 {} };
        tokio::select! {
            _ = queue.enqueue_batch(0..100_000, u32::MAX) => return part.say("not interrupted"),
            () = is_begun => std::process::exit(1),
        }
    }
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    let group = queue.group(GROUP);
    assert_eq!(Child::spawn(TEST, &backend, "producer").hear().await, None);
    // Lets the hour pass.
    let follow_up = group.jobs(JobState::Delayed, None, 1).await.unwrap().jobs()[0]
        .id()
        .clone();
    let key = |part| format!("{}:tracked:{part}", stream_key(&backend));
    let record: String = backend.query(("HGET", key("jobs"), format!("1 {follow_up}")));
    let due = record.split(' ').nth(1).unwrap();
    let past = format!("0000000000001{}", &due[13..]);
    backend.run((
        "HSET",
        key("jobs"),
        format!("1 {follow_up}"),
        record.replacen(due, &past, 1),
    ));
    backend.run(("ZREM", key("index"), format!("1 delayed {due} {follow_up}")));
    backend.run((
        "ZADD",
        key("index"),
        0,
        format!("1 delayed {past} {follow_up}"),
    ));

    let _worker = Running::start(eager(&queue, GROUP).concurrency(256), async |_| Ok(()));
    until_finished(&group).await;
    let letter = &group.dead_letters(0, 9).await.unwrap()[0];
    assert!(*letter.id() == follow_up && letter.reason().contains("batch"));
    assert_no_tracked_job_is_left(&backend);
}

#[tokio::test]
async fn a_batch_whose_future_is_dropped_is_completed() {
    let queue = queue_on(&Backend::shared()).await;
    abandon(queue.enqueue_batch(0..600, 1_000)).await;
    let mut worker = Driven::start(eager(&queue, GROUP));
    worker.finish(600).await;
    assert_eq!(worker.next().await.job.header("batch-done"), Some("600"));
}

#[tokio::test]
async fn no_job_is_accepted_after_one_that_met_a_full_backlog() {
    let queue = queue_on(&Backend::shared()).await.max_backlog(100);
    let (sender, mut values) = mpsc::unbounded_channel();
    // It makes room all the time.
    let _worker = Running::start(eager(&queue, GROUP), move |job| {
        std::future::ready(sender.send(job.into_value()).map_err(Into::into))
    });
    let jobs = (0..20_000).map(|value| NewJob::new(value).ordering_key("k"));
    let outcomes = queue.enqueue_many(jobs).await;
    assert!(outcomes[..100].iter().all(Result::is_ok));
    for error in outcomes[100..].iter().map(|it| it.as_ref().unwrap_err()) {
        assert!(error.kind() == ErrorKind::Full && !error.may_have_run());
    }
    assert_eq!(outcomes.into_result().unwrap_err().kind(), ErrorKind::Full);
    until_finished(&queue.group(GROUP)).await;
    assert!(std::iter::from_fn(|| values.try_recv().ok()).eq(0..100));
}

#[tokio::test]
async fn a_wrong_job_takes_the_rest_of_its_key_with_it() {
    let queue = queue_on(&Backend::shared()).await.max_job_size(2);
    let jobs = [(1, "a"), (100, "a"), (2, "b"), (3, "a")];
    let jobs = jobs.map(|(value, key)| NewJob::new(value).ordering_key(key));
    let outcomes = queue.enqueue_many(jobs).await;
    let kinds = Vec::from_iter(outcomes.into_iter().map(|it| Some(it.err()?.kind())));
    let too_large = Some(ErrorKind::TooLarge);
    assert_eq!(kinds, [None, too_large, None, too_large]);
}

#[tokio::test]
async fn a_requeued_job_is_part_of_its_batch_again() {
    let queue = queue_on(&Backend::shared()).await;
    let (group, mut worker) = (queue.group(GROUP), Driven::start(eager(&queue, GROUP)));
    let (follow_up, _) = queue.enqueue_batch([1, 2], 9).await.unwrap();
    let (dead, other) = (
        worker.next().await.fail(GiveUp::new("no")),
        worker.next().await,
    );
    until_state(&group, dead.id(), JobState::Dead).await;
    assert!(group.requeue(dead.id()).await.unwrap());
    let again = worker.next().await;
    until_state(&group, other.succeed().id(), JobState::Done).await;
    assert_eq!(
        state_of(&group, follow_up.id()).await,
        Some(JobState::Delayed)
    );
    again.succeed();
    assert_eq!(worker.next().await.job.header("batch-done"), Some("2"));
}

#[tokio::test]
async fn a_header_that_the_queue_would_overwrite_is_refused() {
    let queue = queue_on(&Backend::shared()).await;
    let job = |name| NewJob::new(0).header(name, "mine");
    let hourly = redis_layers::queue::Schedule::every(HOUR);
    let errors = [
        queue
            .enqueue_batch([1], job("Batch-Done"))
            .await
            .unwrap_err(),
        queue.schedule("s", hourly, job("tick")).await.unwrap_err(),
    ];
    assert!(errors.iter().all(|it| it.kind() == ErrorKind::Config));
}

/// The compiler checks this.
#[forbid(unfulfilled_lint_expectations)]
async fn _outcomes_must_be_used(queue: Queue<u32>) {
    #[expect(unused_must_use)]
    queue.enqueue_many([1]).await;
    #[expect(unused_must_use)]
    queue.enqueue_batch([1], 2).await.unwrap();
}
