//! What a worker makes of a handler's error, and of a job that it cannot decode.

use std::io;

use anyhow::{Context, anyhow};
use redis_layers::ErrorKind;
use redis_layers::queue::{GiveUp, TryLater};
use serde::{Deserialize, Serialize};

use super::*;
use crate::support::Log;

/// The ways in which programs pass an error on.
fn wrapped(way: u32, error: impl std::error::Error + Send + Sync + 'static) -> anyhow::Error {
    match way {
        0 => error.into(),
        1 => anyhow!(error).context("inner").context("outer"),
        2 => anyhow!("the cause").context(error),
        3 => io::Error::other(error).into(),
        _ => anyhow!(BoxError::from(anyhow!(error))),
    }
}

#[tokio::test]
async fn giving_up_and_trying_later_are_obeyed_however_they_are_wrapped() {
    async fn handle(job: Job<u32>) -> anyhow::Result<()> {
        Err(match *job.value() {
            way @ 0..5 => wrapped(way, GiveUp::new("no such user")),
            way => wrapped(way - 5, TryLater::new(HOUR)),
        })
    }
    let queue = queue_on(&Backend::shared()).await;
    let (group, ids) = (queue.group(GROUP), add_many(&queue, 0..10).await);
    let are_reported = eventually("all are reported", async || {
        let stats = group.stats().await.unwrap();
        stats.dead() + stats.retrying() == 10
    });
    let worker = queue.worker(GROUP).backoff(HOUR, HOUR);
    worker.run(handle, are_reported).await.unwrap();
    for (way, id) in ids.iter().enumerate() {
        let status = group.status(id).await.unwrap().unwrap();
        let expected = if way < 5 {
            (JobState::Dead, 1)
        } else {
            (JobState::Retrying, 0)
        };
        assert_eq!((status.state(), status.attempts()), expected, "{way}");
    }
}

#[tokio::test]
async fn a_reason_has_each_cause_once() {
    let queue = queue_on(&Backend::shared()).await;
    let (group, ours) = (
        queue.group(GROUP),
        Queue::<f64>::new(&Backend::shared().connect().await, "x"),
    );
    let ours = ours.enqueue(&f64::NAN).await.unwrap_err();
    let refused = Err::<(), _>(io::Error::other("refused")).context("client error (Connect)");
    let cases = [
        (
            refused.context("no mail").unwrap_err(),
            "no mail: client error (Connect): refused".into(),
        ),
        (
            anyhow!(ours.clone()).context("no sum"),
            format!("no sum: {ours}"),
        ),
    ];
    let mut worker = Driven::start(eager(&queue, GROUP).max_attempts(1));
    for (error, reason) in cases {
        let id = add(&queue, NewJob::new(0).track(HOUR)).await;
        worker.next().await.fail(error);
        let status = group.wait(&id, PATIENCE).await.unwrap().unwrap();
        assert_eq!(status.last_error(), Some(&*reason));
    }
}

#[tokio::test]
async fn a_closure_with_state_can_return_anyhow_and_be_spawned() {
    async fn note(job: Job<u32>, notes: mpsc::UnboundedSender<u32>) -> anyhow::Result<()> {
        Ok(notes.send(job.into_value())?)
    }
    let queue = queue_on(&Backend::shared()).await;
    let (worker, (notes, mut noted)) = (queue.worker(GROUP), mpsc::unbounded_channel());
    let _running = Running::with(|stop| async move {
        worker
            .run(move |job| note(job, notes.clone()), stop.cancelled())
            .await
    });
    queue.enqueue(&7).await.unwrap();
    assert_eq!(soon("the job", noted.recv()).await, Some(7));
}

#[derive(Serialize, Deserialize)]
enum Older {
    Mail,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Newer {
    Mail,
    Text,
}

#[tokio::test]
async fn a_job_that_an_older_worker_cannot_decode_waits_for_a_newer_one() {
    for is_keyed in [false, true] {
        let redis = Backend::shared().connect().await;
        let (older, newer) = (
            Queue::<Older>::new(&redis, "jobs"),
            Queue::<Newer>::new(&redis, "jobs"),
        );
        let job = NewJob::new(Newer::Text);
        let job = if is_keyed { job.ordering_key("k") } else { job };
        let (enqueued, group) = (newer.enqueue_job(&job).await.unwrap(), newer.group(GROUP));
        let has_tried = eventually("the older worker has tried", async || {
            let status = group.status(enqueued.id()).await.unwrap().unwrap();
            status.last_error().is_some()
        });
        let worker = older.worker(GROUP).max_attempts(1);
        worker.run_fn(async |_| Ok(()), has_tried).await.unwrap();

        let (sender, mut jobs) = mpsc::unbounded_channel();
        let handler = move |job| std::future::ready(sender.send(job).map_err(Into::into));
        let arrival = async {
            let job: Job<Newer> = soon("the job", jobs.recv()).await.unwrap();
            assert_eq!((job.attempt(), job.value()), (1, &Newer::Text));
        };
        newer.worker(GROUP).run_fn(handler, arrival).await.unwrap();
    }
}

#[tokio::test]
async fn a_job_that_no_worker_decodes_is_dead_in_the_end() {
    let redis = Backend::shared().connect().await;
    let jobs = [NewJob::new(-1), NewJob::new(-1).track(HOUR)];
    let outcomes = Queue::<i32>::new(&redis, "jobs").enqueue_many(jobs).await;
    outcomes.into_result().unwrap();
    let queue = Queue::new(&redis, "jobs");
    let worker = Driven::start(eager(&queue, GROUP).max_attempts(3));
    let group = queue.group(GROUP);
    until_finished(&group).await;
    worker.stop().await;
    let letters = group.dead_letters(0, 10).await.unwrap();
    assert_eq!(
        Vec::from_iter(letters.iter().map(|it| it.attempts())),
        [3, 3]
    );
}

const TOKEN: &str = "sk_live_4eC39";

#[tokio::test]
async fn a_payload_that_does_not_decode_is_in_no_error_or_log() {
    let (log, redis) = (Log::capture(), Backend::shared().connect().await);
    Queue::new(&redis, "jobs")
        .enqueue(&TOKEN.to_owned())
        .await
        .unwrap();
    let queue = Queue::new(&redis, "jobs");
    let worker = Driven::start(eager(&queue, GROUP).max_attempts(2));
    until_finished(&queue.group(GROUP)).await;
    worker.stop().await;

    let letter = &queue.group(GROUP).dead_letters(0, 1).await.unwrap()[0];
    let texts = format!("{letter:?} {:#}", anyhow!(letter.value().unwrap_err()));
    assert!(!texts.contains(TOKEN), "{texts}");
    assert_eq!(
        (log.count("became a dead letter"), log.count(TOKEN)),
        (1, 0)
    );
}

#[tokio::test]
async fn a_progress_or_result_that_does_not_decode_is_in_no_error() {
    let queue = queue_on(&Backend::shared()).await;
    let id = add(&queue, NewJob::new(0).track(HOUR)).await;
    let _worker = Running::start(eager(&queue, GROUP), async |job| {
        job.set_progress(&TOKEN).await?;
        Ok(job.set_result(&TOKEN)?)
    });
    let status = queue
        .group(GROUP)
        .wait(&id, PATIENCE)
        .await
        .unwrap()
        .unwrap();
    for error in [status.progress::<u32>(), status.result()].map(Result::unwrap_err) {
        let text = format!("{:#}", anyhow!(error));
        assert!(text.contains("`u32`") && !text.contains(TOKEN), "{text}");
    }
}

#[tokio::test]
async fn a_plain_job_refuses_progress_and_a_result() {
    let queue = queue_on(&Backend::shared()).await;
    queue.enqueue(&0).await.unwrap();
    let job = Driven::start(eager(&queue, GROUP)).next().await.job;
    assert!(!job.is_tracked());
    for refusal in [job.set_progress(&1).await, job.set_result(&1)] {
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Config);
    }
    let for_test = Job::for_test(0, 1, 1);
    for_test.set_progress(&1).await.unwrap();
    for_test.set_result(&1).unwrap();
}
