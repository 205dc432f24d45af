//! Decides, each time a worker has room, whether to read new jobs or to see to what is due.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::consumer::Consumer;
use super::entry::Entry;
use crate::client::{Dedicated, refusal_code};
use crate::error::{ErrorKind, Result};
use crate::telemetry::LogThrottle;

/// Bounds how long a shutdown waits for a read, and how long a dead connection goes unnoticed.
pub(super) const MAX_BLOCK: Duration = Duration::from_secs(1);
const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(5);
pub(super) const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub(super) struct Intake<'a> {
    consumer: &'a Consumer,
    connection: Dedicated,
    next_tending: Instant,
    next_sweep: Instant,
    /// Reading and tending take turns, so that neither new jobs nor retries starve.
    has_just_tended: bool,
    /// The queue's groups when last seen, to restore if Redis loses its data.
    groups: Vec<Vec<u8>>,
    log: LogThrottle,
}

impl<'a> Intake<'a> {
    pub(super) fn new(consumer: &'a Consumer) -> Self {
        Self {
            consumer,
            connection: Dedicated::default(),
            next_tending: Instant::now(),
            next_sweep: Instant::now(),
            has_just_tended: false,
            groups: Vec::new(),
            log: LogThrottle::default(),
        }
    }

    /// Up to `room` jobs, and often none. It fails only if trying again cannot help.
    pub(super) async fn next(&mut self, room: usize) -> Result<Vec<Entry>> {
        let until_tending = self.next_tending.duration_since(Instant::now());
        self.has_just_tended = until_tending.is_zero() && !self.has_just_tended;
        let entries = if self.has_just_tended {
            self.tend(room).await
        } else {
            let wait = until_tending.min(MAX_BLOCK);
            self.consumer.read(&mut self.connection, room, wait).await
        };
        match entries {
            Err(error) if error.kind() != ErrorKind::Config => {
                if refusal_code(&error) == Some("NOGROUP") {
                    self.next_tending = Instant::now();
                } else if !error.is_outage() && self.log.is_due() {
                    // The client logs outages.
                    let (queue, group) = (&*self.consumer.store.name, &*self.consumer.group);
                    tracing::warn!(queue, group, %error, "a worker cannot take jobs");
                }
                sleep(PAUSE_AFTER_ERROR).await;
                Ok(Vec::new())
            }
            entries => entries,
        }
    }

    async fn tend(&mut self, room: usize) -> Result<Vec<Entry>> {
        let (options, start) = (&self.consumer.options, Instant::now());
        let sweeps = self.next_sweep <= start;
        // After a failure, reading goes on at full speed until the next turn.
        self.next_tending = start + options.poll_interval.min(MAX_BLOCK);
        let tended = self.consumer.tend(room, sweeps, &self.groups).await?;
        self.groups = tended.groups;

        if sweeps && !tended.has_more_to_sweep {
            self.next_sweep = start + (options.lease / 3).min(MAX_SWEEP_INTERVAL);
        }
        let wait = tended.more_due_in.unwrap_or(Duration::MAX);
        self.next_tending = (Instant::now() + wait.min(options.poll_interval)).min(self.next_sweep);
        Ok(tended.retries)
    }
}
