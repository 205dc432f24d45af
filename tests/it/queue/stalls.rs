//! Workers that stand still between taking a job and starting it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc as blocking;

use parking_lot::Mutex;
use redis_layers::{Codec, Json};
use tokio_util::sync::DropGuard;

use super::*;

const SHORT_LEASE: Duration = ms(300);

/// Tells of the job that it is given, and blocks its thread until it is let go.
struct Stalling(mpsc::UnboundedSender<u32>, Mutex<blocking::Receiver<()>>);

impl Codec<u32> for Stalling {
    fn encode(&self, value: &u32) -> Result<Vec<u8>, BoxError> {
        Json.encode(value)
    }

    fn decode(&self, bytes: &[u8]) -> Result<u32, BoxError> {
        let value = Json.decode(bytes)?;
        let _ = self.0.send(value);
        let _ = self.1.lock().recv();
        Ok(value)
    }
}

/// A worker on a thread of its own that has taken a job, and is as still as after `SIGSTOP`.
pub(super) struct Stalled {
    pub(super) value: u32,
    lease_end: tokio::time::Instant,
    go_on: blocking::Sender<()>,
    /// Also stops the worker if the test fails, whose runtime would wait for its thread.
    shutdown: DropGuard,
    /// Gives whether its handler was called.
    thread: tokio::task::JoinHandle<bool>,
}

impl Stalled {
    pub(super) async fn start(backend: &Backend, group: &str) -> Self {
        let ((taken, mut takes), (go_on, gate)) = (mpsc::unbounded_channel(), blocking::channel());
        let (backend, group, shutdown) =
            (backend.clone(), group.to_owned(), CancellationToken::new());
        let stop = shutdown.clone();
        let work = async move {
            let codec = Stalling(taken, Mutex::new(gate));
            let queue = Queue::with_codec(&backend.connect().await, "jobs", codec);
            let worker = eager(&queue, &group).concurrency(1).max_attempts(u32::MAX);
            let has_started = Arc::new(AtomicBool::new(false));
            let noted = Arc::clone(&has_started);
            let handler = move |_| {
                noted.store(true, Relaxed);
                std::future::ready(Ok(()))
            };
            let worker = worker.lease(SHORT_LEASE);
            worker.run_fn(handler, stop.cancelled()).await.unwrap();
            has_started.load(Relaxed)
        };
        let thread = tokio::task::spawn_blocking(|| {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            runtime.unwrap().block_on(work)
        });
        let value = soon("the worker to stall", takes.recv()).await.unwrap();
        let lease_end = tokio::time::Instant::now() + SHORT_LEASE;
        Self {
            value,
            lease_end,
            go_on,
            shutdown: shutdown.drop_guard(),
            thread,
        }
    }

    /// Lets it go on after its lease, up to the point at which it would start the job, and stops it.
    pub(super) async fn assert_it_starts_nothing(self) {
        tokio::time::sleep_until(self.lease_end).await;
        // The job's task goes on before the worker sees this.
        drop(self.shutdown);
        drop(self.go_on);
        let has_started = soon("the worker to stop", self.thread).await.unwrap();
        assert!(!has_started, "a handler started without a lease");
    }
}

#[tokio::test]
async fn a_stalled_worker_does_not_start_a_job_that_was_cancelled() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    let id = add(&queue, NewJob::new(0).track(HOUR)).await;
    let stalled = Stalled::start(&backend, GROUP).await;
    assert!(queue.cancel(&id).await.unwrap());
    stalled.assert_it_starts_nothing().await;
    assert_eq!(queue.depth().await.unwrap(), 0);
}

#[tokio::test]
async fn a_stalled_worker_does_not_start_a_job_that_another_has_run() {
    for is_keyed in [false, true] {
        let backend = Backend::shared();
        let queue = queue_on(&backend).await;
        let job = |value| match is_keyed {
            true => NewJob::new(value).ordering_key("k"),
            false => NewJob::new(value),
        };
        add_many(&queue, [0, 1].map(job)).await;
        let stalled = Stalled::start(&backend, GROUP).await;
        let mut other = Driven::start(eager(&queue, GROUP).lease(LEASE));
        other.finish(2).await;
        stalled.assert_it_starts_nothing().await;
        other.stop().await;
    }
}
