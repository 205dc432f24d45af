//! Unique and debounced jobs, and options that are refused.

use redis_layers::ErrorKind::{self, Config, InvalidInput, TooLarge};

use super::*;

#[tokio::test]
async fn a_job_is_unique_until_every_group_has_ended_it() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    for name in [GROUP, "other"] {
        queue.group(name).create().await.unwrap();
    }
    let job = NewJob::new(0).unique("report 7");
    let racing = try_join_all((0..50).map(|_| queue.enqueue_job(&job)))
        .await
        .unwrap();
    assert_eq!(racing.iter().filter(|it| !it.is_duplicate()).count(), 1);
    assert!(racing.iter().all(|it| it.id() == racing[0].id()));
    for name in [GROUP, "other"] {
        let mut worker = Driven::start(eager(&queue, name));
        worker.next().await.fail("once");
        let held = worker.next().await;
        assert!(queue.enqueue_job(&job).await.unwrap().is_duplicate());
        held.succeed();
        until_finished(&queue.group(name)).await;
        worker.stop().await;
    }
    assert_no_tracked_job_is_left(&backend);
    assert!(!queue.enqueue_job(&job).await.unwrap().is_duplicate());
}

#[tokio::test]
async fn the_last_of_a_burst_of_debounced_jobs_runs() {
    let queue = queue_on(&Backend::shared()).await;
    let mut worker = Driven::start(eager(&queue, GROUP));
    let debounced = |value, period| NewJob::new(value).debounce("index", period);
    let id = add(&queue, debounced(0, HOUR)).await;
    for job in [
        debounced(1, HOUR),
        debounced(2, ms(20)).header("last", "yes"),
    ] {
        let enqueued = queue.enqueue_job(&job).await.unwrap();
        assert!(enqueued.is_duplicate() && *enqueued.id() == id);
    }
    let held = worker.next().await;
    assert_eq!(
        (*held.job.value(), held.job.header("last")),
        (2, Some("yes"))
    );

    // A change that comes while the job runs must not be lost.
    let later = add(&queue, debounced(3, HOUR)).await;
    held.succeed();
    queue.group(GROUP).wait(&id, PATIENCE).await.unwrap();
    assert_ne!(later, id);
    assert_eq!(add(&queue, debounced(4, ms(1))).await, later);
    assert_eq!(worker.finish(1).await, [4]);
    worker.stop().await;
}

#[tokio::test]
async fn a_deduplication_key_holds_across_both_kinds_of_job() {
    let queue = queue_on(&Backend::shared()).await;
    let plain = NewJob::new(0).deduplicate("once", HOUR);
    let tracked = plain.clone().priority(1);
    let outcomes = queue.enqueue_many([tracked.clone(), tracked, plain]).await;
    let outcomes = Vec::from_iter(outcomes.into_iter().map(Result::unwrap));
    assert_eq!(
        Vec::from_iter(outcomes.iter().map(|it| it.is_duplicate())),
        [false, true, true]
    );
    assert!(outcomes.iter().all(|it| it.id() == outcomes[0].id()));
}

#[tokio::test]
async fn wrong_options_are_refused_and_write_nothing() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    let (job, long) = (|| NewJob::new(0), "k".repeat(257));
    let refused: [(_, ErrorKind, _); 11] = [
        (job().ordering_key(""), InvalidInput, "ordering key"),
        (job().ordering_key(&long), TooLarge, "ordering key"),
        (job().unique(&long), TooLarge, "unique key"),
        (job().key_concurrency(2), Config, "ordering_key"),
        (
            job().ordering_key("k").key_concurrency(0),
            Config,
            "at least 1",
        ),
        (job().debounce("k", Duration::ZERO), Config, "period"),
        (job().debounce("k", HOUR).delay(HOUR), Config, "not both"),
        (job().debounce("k", HOUR).unique("k"), Config, "not both"),
        (job().header("", "v"), InvalidInput, "name"),
        (
            job().header("a", "v".repeat(16 * 1024)),
            TooLarge,
            "headers",
        ),
        (job().track(Duration::MAX), Config, "a year"),
    ];
    for (job, kind, text) in refused {
        let error = queue.enqueue_job(&job).await.unwrap_err();
        assert!(
            error.kind() == kind && error.to_string().contains(text),
            "{error:?}"
        );
    }
    assert!(backend.keys().is_empty());
}

#[tokio::test]
async fn a_float_passes_unchanged_and_infinity_is_refused() {
    let backend = Backend::shared();
    let queue = Queue::<f64>::new(&backend.connect().await, "jobs");
    let refusal = queue.enqueue(&f64::INFINITY).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Codec);
    assert!(backend.keys().is_empty());

    let job = NewJob::new(117.63331139400017_f64);
    let outcomes = queue.enqueue_many([job.clone(), job.priority(1)]).await;
    outcomes.into_result().unwrap();
    let (sender, mut values) = mpsc::unbounded_channel();
    let handler =
        move |job: Job<f64>| std::future::ready(sender.send(job.into_value()).map_err(Into::into));
    let _worker = Running::with(|stop| queue.worker(GROUP).run_fn(handler, stop.cancelled_owned()));
    for _ in 0..2 {
        let value = soon("a job", values.recv()).await.unwrap();
        assert_eq!(value.to_bits(), 117.63331139400017_f64.to_bits());
    }
}

#[tokio::test]
async fn a_requeued_job_takes_its_unique_key_again_or_stays_dead() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    let (group, job) = (queue.group(GROUP), NewJob::new(0).unique("a/b c"));
    let mut worker = Driven::start(eager(&queue, GROUP).max_attempts(1));
    let mut ids = Vec::new();
    for _ in 0..2 {
        ids.push(add(&queue, job.clone()).await);
        until_state(&group, worker.next().await.fail("no").id(), JobState::Dead).await;
    }
    let other = add(&queue, NewJob::new(1)).await;
    worker.next().await.fail("no");
    until_state(&group, &other, JobState::Dead).await;

    assert!(group.requeue(&ids[0]).await.unwrap());
    let held = worker.next().await;
    assert_eq!(add(&queue, job).await, ids[0]);
    let refusal = group.requeue(&ids[1]).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Busy);
    assert_eq!(group.requeue_all().await.unwrap(), 1);
    assert_eq!(worker.finish(1).await, [1]);

    until_state(&group, held.succeed().id(), JobState::Done).await;
    assert_eq!(group.requeue_all().await.unwrap(), 1);
    assert_eq!(worker.next().await.succeed().id(), &ids[1]);
    worker.stop().await;
    assert_no_tracked_job_is_left(&backend);
}
