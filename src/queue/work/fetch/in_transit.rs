//! Keeps the jobs that are on their way to a worker from losing an attempt.
//!
//! A job's lease starts when Redis sends it, but the worker can renew it by its ID only once it has
//! arrived. A stream gives out entries in order, so those on their way are the worker's pending
//! entries after the newest that it has received. They are renewed during a slow reply, and read
//! again after a lost one.

use std::time::Duration;

use tokio::time::Instant;

use super::replies::{EntryId, Origin, TakenJob};
use crate::client::{Dedicated, transfer_time};
use crate::error::{Error, ErrorKind, Result};
use crate::queue::work::consumer::Consumer;
use crate::runtime::sleep_until;

pub(super) struct Delivery {
    pub(super) jobs: Vec<TakenJob>,
    /// Their leases began, or were renewed, no earlier than this.
    pub(super) leased_at: Instant,
}

pub(super) struct Deliveries<'a> {
    consumer: &'a Consumer,
    /// For each origin.
    progress: [Progress; 2],
}

#[derive(Default)]
struct Progress {
    newest_received: EntryId,
    /// Redis may have given out later entries.
    is_in_doubt: bool,
}

impl<'a> Deliveries<'a> {
    pub(super) fn new(consumer: &'a Consumer) -> Self {
        Self {
            consumer,
            progress: Default::default(),
        }
    }

    pub(super) fn in_doubt(&self) -> Option<Origin> {
        let mut origins = [Origin::Queue, Origin::Retries].into_iter();
        origins.find(|&origin| self.progress[origin as usize].is_in_doubt)
    }

    /// Up to `room` of the jobs whose reply was lost. None means that all are back.
    pub(super) async fn recover(
        &mut self,
        connection: &mut Dedicated,
        origin: Origin,
        room: usize,
    ) -> Result<Delivery> {
        let after = self.progress[origin as usize].newest_received;
        let (consumer, mut is_over) = (self.consumer, false);
        let read = async {
            let jobs = consumer.read_again(connection, origin, after, room).await;
            is_over = (jobs.as_ref()).map_or_else(|error| !error.is_outage(), Vec::is_empty);
            jobs
        };
        let delivery = self.receive(origin, Duration::ZERO, read).await;
        self.progress[origin as usize].is_in_doubt = !is_over;
        delivery
    }

    /// Waits for `read`, which blocks for up to `wait`, at most a third of the lease.
    pub(super) async fn receive(
        &mut self,
        origin: Origin,
        wait: Duration,
        read: impl Future<Output = Result<Vec<TakenJob>>>,
    ) -> Result<Delivery> {
        let mut leased_at = Instant::now();
        let jobs = tokio::select! {
            biased;
            jobs = read => jobs,
            error = self.renew_until_hopeless(origin, wait, &mut leased_at) => Err(error),
        };
        let progress = &mut self.progress[origin as usize];
        let mut jobs = jobs.inspect_err(|error| {
            progress.is_in_doubt |= error.may_have_run();
        })?;
        if !jobs.is_empty() && leased_at.elapsed() > self.consumer.config.lease * 2 / 3 {
            // Too little of the lease is left to start them. Reading them again renews it.
            progress.is_in_doubt = true;
            jobs.clear();
        }
        let newest = jobs.last().and_then(|it| it.pending.entry_id.parse().ok());
        progress.newest_received = progress.newest_received.max(newest.unwrap_or_default());
        Ok(Delivery { jobs, leased_at })
    }

    /// Returns when the reply is overdue for the number of jobs that Redis has sent.
    async fn renew_until_hopeless(
        &self,
        origin: Origin,
        wait: Duration,
        leased_at: &mut Instant,
    ) -> Error {
        let consumer = self.consumer;
        let (lease, timeout) = (consumer.config.lease, consumer.store.redis.timeout());
        let pause = (lease / 6).min(timeout / 2);
        let due_at = *leased_at + wait;
        let mut sent_at = due_at;
        loop {
            sleep_until(sent_at + pause).await;
            sent_at = Instant::now();
            let after = self.progress[origin as usize].newest_received;
            let Ok(count) = Box::pin(consumer.renew_unread(origin, after)).await else {
                continue;
            };
            // After a gap, another worker may have taken some of them.
            if leased_at.elapsed() < lease {
                *leased_at = sent_at;
            }
            let bytes = count.saturating_mul(consumer.max_job_size);
            if sent_at > due_at + timeout + transfer_time(bytes) {
                return Error::new(ErrorKind::TimedOut, "a worker's connection has gone silent");
            }
        }
    }
}
