//! Jobs so quick that they are acknowledged together, and read ahead.

use std::future::{pending, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::*;

/// Runs 80 quick jobs, and does `meddle` to one of them as it runs.
async fn drain_meddling(backend: &Backend, meddle: fn(&Backend, &str, &str)) -> Queue<u32> {
    let queue = queue_on(backend).await;
    enqueue_all(&queue, 0..80).await;
    let (meddler, (ran, mut runs)) = (backend.clone(), mpsc::unbounded_channel());
    let worker = Running::start(eager(&queue, GROUP).concurrency(64), move |job| {
        if *job.value() == 40 {
            meddle(&meddler, &stream_key(&meddler), job.id().as_str());
        }
        ready(ran.send(()).map_err(Into::into))
    });
    for _ in 0..80 {
        soon("a job", runs.recv()).await.unwrap();
    }
    worker.stop().await;
    queue
}

#[tokio::test]
async fn a_job_that_another_worker_took_is_not_acknowledged_with_its_neighbours() {
    let backend = Backend::shared();
    let queue = drain_meddling(&backend, |backend, stream, id| {
        backend.run(("XCLAIM", stream, GROUP, "other@3600000ms", 0, id));
    });
    let stats = queue.await.group(GROUP).stats().await.unwrap();
    assert_eq!((stats.running(), stats.depth()), (1, 1));
    assert_eq!(stream_length(&backend), 1);
}

#[tokio::test]
async fn a_job_that_was_reclaimed_does_not_keep_its_neighbours_unacknowledged() {
    let backend = Backend::shared();
    let queue = drain_meddling(&backend, |backend, stream, id| {
        backend.run(("XACK", stream, GROUP, id));
    });
    assert_eq!(queue.await.depth().await.unwrap(), 0);
    assert_eq!(stream_length(&backend), 0);
}

#[tokio::test]
async fn jobs_acknowledged_together_stay_for_a_group_that_needs_them() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    queue.group("slow").create().await.unwrap();
    enqueue_at_once(&queue, 300).await;
    for (group, left) in [(GROUP, 300), ("slow", 0)] {
        let worker = eager(&queue, group).concurrency(64).lease(HOUR);
        let _worker = Running::start(worker, async |_| Ok(()));
        until_finished(&queue.group(group)).await;
        assert_eq!(stream_length(&backend), left);
    }
}

#[tokio::test]
async fn jobs_that_were_read_ahead_go_to_others_when_handlers_turn_slow() {
    const QUICK: u32 = 1_000;
    // A stall of the machine makes jobs look slow, and then nothing is read ahead.
    eventually("a worker has read ahead", async || {
        let queue = queue_on(&Backend::shared()).await;
        enqueue_at_once(&queue, QUICK + 100).await;
        let (started, worker) = (Arc::new(AtomicU32::new(0)), eager(&queue, GROUP));
        let counter = Arc::clone(&started);
        let _stuck = Running::start(worker.clone().concurrency(4).lease(HOUR), move |_| {
            let is_slow = counter.fetch_add(1, Relaxed) >= QUICK;
            async move { if is_slow { pending().await } else { Ok(()) } }
        });
        let group = queue.group(GROUP);
        let holds_four = async || {
            started.load(Relaxed) >= QUICK + 4 && group.stats().await.unwrap().running() == 4
        };
        eventually("the rest are handed back", holds_four).await;
        let handed_back = group.stats().await.unwrap().retrying();

        let mut other = Driven::start(worker);
        for _ in 0..96 {
            assert_eq!(other.next().await.succeed().attempt(), 1);
        }
        other.stop().await;
        assert_eq!(started.load(Relaxed), QUICK + 4);
        handed_back > 0
    })
    .await;
}

#[tokio::test]
async fn a_concurrency_of_one_reads_no_job_ahead() {
    let queue = queue_on(&Backend::shared()).await;
    enqueue_at_once(&queue, 700).await;
    let ((mut hold, started), mut count) = (Driven::handler(), 0);
    let running = Running::start(eager(&queue, GROUP).concurrency(1), move |job| {
        count += 1;
        let quick: Handling = Box::pin(ready(Ok(())));
        if count < 600 { quick } else { hold(job) }
    });
    let mut worker = Driven { running, started };
    let _held = worker.next().await;
    assert_eq!(queue.group(GROUP).stats().await.unwrap().waiting(), 100);
}

#[tokio::test]
async fn a_crash_costs_jobs_that_were_read_ahead_no_attempt() {
    // A stall of the machine makes jobs look slow, and then nothing is read ahead.
    eventually("a worker has died while it read ahead", async || {
        let backend = Backend::shared();
        let queue = queue_on(&backend).await;
        add_many(&queue, 0..1_100).await;
        let (stuck, mut is_stuck) = mpsc::unbounded_channel();
        let worker = eager(&queue, GROUP).concurrency(4).max_attempts(2);
        let doomed = Running::start(worker.clone().lease(HOUR), move |job| {
            let is_slow = *job.value() >= 1_000 && stuck.send(()).is_ok();
            async move { if is_slow { pending().await } else { Ok(()) } }
        });
        soon("a slow job", is_stuck.recv()).await;
        drop(doomed);

        let stream = stream_key(&backend);
        let held: Vec<(String, String, u64, u64)> =
            backend.query(("XPENDING", &stream, GROUP, "-", "+", 999));
        let is_ahead: bool = backend.query(("EXISTS", format!("{stream}:group:{GROUP}:ahead")));
        if !is_ahead || held.len() <= 4 {
            return false;
        }
        for (id, holder, ..) in &held {
            backend.run(("XCLAIM", &stream, GROUP, holder, 0, id, "IDLE", 4_000_000));
        }
        // With one attempt, a job that lost it would be a dead letter.
        let _heir = Running::start(worker.max_attempts(1), async |_| Ok(()));
        let group = queue.group(GROUP);
        let is_through = async || {
            let stats = group.stats().await.unwrap();
            assert_eq!(stats.dead(), 0);
            let left: Vec<redis::Value> =
                backend.query(("XRANGE", &stream, "-", &held[held.len() - 1].0));
            left.is_empty() && stats.waiting() + stats.retrying() == 0
        };
        eventually("the heir has run them", is_through).await;
        true
    })
    .await;
}
