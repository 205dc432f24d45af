//! Pauses before retries that the application has chosen.

use std::io;
use std::time::SystemTime;

use super::*;

/// Waits until the job has failed `attempts` times, and gives the whole hours until its retry.
async fn hours_to_wait(group: &Group<u32>, id: &JobId, attempts: u32) -> u64 {
    let status = async || group.status(id).await.unwrap().unwrap();
    eventually("it waits for its retry", async || {
        let status = status().await;
        (status.state(), status.attempts()) == (JobState::Retrying, attempts)
    })
    .await;
    let left = status()
        .await
        .due_at()
        .unwrap()
        .duration_since(SystemTime::now());
    (left.unwrap() + PATIENCE).as_secs() / 3600
}

fn both_kinds() -> [NewJob<u32>; 2] {
    [NewJob::new(0), NewJob::new(0).track(HOUR)]
}

#[tokio::test]
async fn each_retry_has_its_delay_and_the_last_is_repeated() {
    for job in both_kinds() {
        let queue = queue_on(&Backend::shared()).await;
        let id = add(&queue, job).await;
        let delays = [ms(0), ms(1), 3 * HOUR, 5 * HOUR];
        let mut worker = Driven::start(queue.worker(GROUP).backoff_delays(delays));
        for _ in 0..3 {
            worker.next().await.fail("no");
        }
        assert_eq!(hours_to_wait(&queue.group(GROUP), &id, 3).await, 3);
    }
    let queue = queue_on(&Backend::shared()).await;
    let worker = queue.worker(GROUP).backoff(HOUR, HOUR);
    let mut worker = Driven::start(worker.backoff_delays([ms(1)]));
    queue.enqueue(&0).await.unwrap();
    for attempt in 1..=4 {
        assert_eq!(worker.next().await.fail("no").attempt(), attempt);
    }
}

#[tokio::test]
async fn the_delays_apply_to_the_jobs_of_a_dead_worker() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    queue.group(GROUP).create().await.unwrap();
    let id = add(&queue, NewJob::new(0)).await;
    take_and_die(&backend, 1);
    let _worker = Driven::start(queue.worker(GROUP).backoff_delays([7 * HOUR]));
    assert_eq!(hours_to_wait(&queue.group(GROUP), &id, 1).await, 7);
}

#[tokio::test]
async fn a_function_chooses_from_the_attempt_and_the_error() {
    let pause = |attempt: u32, error: &BoxError| match error.downcast_ref::<io::Error>() {
        Some(error) if error.kind() == io::ErrorKind::TimedOut => attempt * HOUR,
        Some(_) => Duration::MAX,
        None => Duration::ZERO,
    };
    for job in both_kinds() {
        let queue = queue_on(&Backend::shared()).await;
        let mut worker = Driven::start(queue.worker(GROUP).backoff_with(pause));
        for (kind, hours) in [
            (io::ErrorKind::TimedOut, 2),
            (io::ErrorKind::Other, 366 * 24),
        ] {
            let id = add(&queue, job.clone()).await;
            worker.next().await.fail("at once");
            worker.next().await.fail(io::Error::from(kind));
            assert_eq!(hours_to_wait(&queue.group(GROUP), &id, 2).await, hours);
        }
    }
}
