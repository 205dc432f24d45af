//! Moves pending writes to the source. Of all replicas, one at a time holds a batch.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::backlog::{Backlog, Claim, Cutoff, Line, StoredWrite};
use super::builder::Options;
use crate::cache::change::write_failed;
use crate::cache::engine::{Engine, decode};
use crate::cache::source::AnyBatchWriter;
use crate::cache::{Cacheable, PendingWrite};
use crate::client::keep_alive;
use crate::error::{Error, ErrorKind, Result};
use crate::telemetry;

/// After this many lone writes fail in a row, the source is taken to be down.
const MAX_FAILURES_IN_ROW: usize = 3;
const FLUSH_ATTEMPTS: usize = 3;
const BUSY_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Flusher<V> {
    pub(super) engine: Arc<Engine<V>>,
    pub(super) backlog: Backlog,
    pub(super) options: Options,
    writer: Arc<dyn AnyBatchWriter<V>>,
    /// The latest batch's. Locked while a batch is under way.
    token: Mutex<String>,
}

enum Round {
    Empty,
    Busy,
    Wrote(Cutoff),
}

/// What became of a batch. Writes that were not tried are in neither list.
#[derive(Default)]
struct Tally<'a> {
    written: Vec<(&'a str, Option<u64>)>,
    failed: Vec<(&'a str, Option<u64>)>,
    error: Option<Error>,
}

impl<V: Cacheable> Flusher<V> {
    pub(super) fn new(
        engine: Arc<Engine<V>>,
        writer: Arc<dyn AnyBatchWriter<V>>,
        options: Options,
    ) -> Self {
        Self {
            backlog: Backlog::new(&engine.settings.redis, &engine.settings.name),
            engine,
            options,
            writer,
            token: Mutex::default(),
        }
    }

    pub(super) async fn run(self: Arc<Self>) {
        let retry_delay = self.options.retry_delay;
        loop {
            let start = Instant::now();
            let waiting = self.drain(Line::Waiting, Cutoff::Present, false).await;
            let failed = self
                .drain(Line::Failed, Cutoff::OlderThan(retry_delay), false)
                .await;
            if let Err(error) = waiting.as_ref().and(failed.as_ref()) {
                self.engine
                    .warn(error, "pending writes will be tried again");
            }
            let pause = match waiting {
                Ok(()) => self.options.interval.saturating_sub(start.elapsed()),
                Err(_) => retry_delay,
            };
            sleep(pause).await;
        }
    }

    pub(super) async fn flush(self: &Arc<Self>) -> Result<()> {
        for _ in 1..FLUSH_ATTEMPTS {
            if self.flush_once().await.is_ok() {
                return Ok(());
            }
            sleep(self.options.retry_delay).await;
        }
        self.flush_once().await
    }

    async fn flush_once(self: &Arc<Self>) -> Result<()> {
        // In this order: a failed key that is written again during its retry ends up waiting.
        let retried = self.drain(Line::Failed, Cutoff::Present, true).await;
        self.drain(Line::Waiting, Cutoff::Present, true).await?;
        retried?;
        match self.backlog.failed().await? {
            0 => Ok(()),
            failed => Err(Error::new(
                ErrorKind::Application,
                format!("{failed} pending writes keep failing; they stay in Redis"),
            )),
        }
    }

    /// Flushes the keys that are within `cutoff` now, until a batch achieves nothing.
    async fn drain(
        self: &Arc<Self>,
        line: Line,
        mut cutoff: Cutoff,
        waits_its_turn: bool,
    ) -> Result<()> {
        loop {
            // Detached: a writer that is cancelled may still land, after a later batch.
            let round = Arc::clone(self).round(line, cutoff);
            match self.engine.store.detach(round).await?? {
                Round::Wrote(same_keys) => cutoff = same_keys,
                Round::Busy if waits_its_turn => sleep(BUSY_PAUSE).await,
                Round::Busy | Round::Empty => return Ok(()),
            }
        }
    }

    async fn round(self: Arc<Self>, line: Line, cutoff: Cutoff) -> Result<Round> {
        let settings = &self.engine.settings;
        let lease = self.options.lease;
        let mut token = self.token.lock().await;
        let token_before = std::mem::replace(&mut *token, settings.redis.unique_token());
        let claim = Claim {
            token: &token,
            token_before: &token_before,
            lease,
            batch_size: self.options.batch_size,
        };
        let requested_at = Instant::now();
        let taken = self.backlog.take(line, cutoff, claim).await?;
        let stored = match taken.writes {
            None => return Ok(Round::Busy),
            Some(stored) if stored.is_empty() => return Ok(Round::Empty),
            Some(stored) => stored,
        };

        let lost = || {
            Error::new(
                ErrorKind::Lost,
                "the lease on a batch of pending writes ran out",
            )
        };
        if requested_at.elapsed() >= lease / 2 {
            return Err(lost());
        }
        let tally = tokio::select! {
            biased;
            () = keep_alive(requested_at, lease, || self.backlog.renew(&token, lease)) => return Err(lost()),
            tally = self.write(&stored) => tally,
        };
        let outcomes = [&tally.written[..], &tally.failed].concat();
        let pending = self
            .backlog
            .settle(&token, &outcomes)
            .await?
            .ok_or_else(lost)?;

        telemetry::gauge(
            "redis_layers_cache_pending_writes",
            &settings.name,
            pending as f64,
        );
        for (_, version) in &outcomes {
            let outcome = if version.is_some() {
                "written"
            } else {
                "failed"
            };
            telemetry::count("redis_layers_cache_flushes_total", &settings.name, outcome);
        }
        match tally.error {
            Some(error) if tally.written.is_empty() => return Err(error),
            Some(error) => self
                .engine
                .warn(&error, "pending writes will be tried again"),
            None => {}
        }
        Ok(Round::Wrote(taken.cutoff))
    }

    async fn write<'a>(&self, stored: &'a [(String, StoredWrite)]) -> Tally<'a> {
        let mut tally = Tally::default();
        let (mut keys, mut writes) = (Vec::new(), Vec::new());
        for (key, stored) in stored {
            match self.decode(key, stored) {
                Ok(write) => {
                    keys.push(key.as_str());
                    writes.push(write);
                }
                Err(error) => tally.note(key, Err(error)),
            }
        }
        let outcomes = self.write_all_or_each(&writes).await;
        // A writer that died before invalidating has left the old value in the cache.
        let settled =
            keys.iter()
                .zip(&writes)
                .zip(outcomes)
                .map(|((&key, write), outcome)| async move {
                    let invalidated = match outcome {
                        Ok(()) => self.engine.invalidator.invalidate(key).await,
                        failed => failed,
                    };
                    (key, invalidated.map(|()| write.version))
                });
        for (key, outcome) in join_all(settled.collect::<Vec<_>>()).await {
            tally.note(key, outcome);
        }
        tally
    }

    /// One outcome for each write that was tried, in order.
    async fn write_all_or_each(&self, writes: &[PendingWrite<V>]) -> Vec<Result<()>> {
        if writes.is_empty() {
            return Vec::new();
        }
        let outcome = self.call_writer(writes).await;
        if outcome.is_ok() || writes.len() == 1 {
            return vec![outcome; writes.len()];
        }
        // One write that the source refuses must not hold up the rest.
        let mut outcomes = Vec::new();
        let mut failures_in_row = 0;
        for write in writes.chunks(1) {
            let outcome = self.call_writer(write).await;
            failures_in_row = if outcome.is_ok() {
                0
            } else {
                failures_in_row + 1
            };
            outcomes.push(outcome);
            if failures_in_row == MAX_FAILURES_IN_ROW {
                break;
            }
        }
        outcomes
    }

    async fn call_writer(&self, writes: &[PendingWrite<V>]) -> Result<()> {
        let limit = self.options.write_timeout;
        let write = AssertUnwindSafe((*self.writer).apply(writes)).catch_unwind();
        match timeout(limit, write).await {
            Ok(Ok(written)) => written.map_err(write_failed),
            Ok(Err(_)) => Err(write_failed("the writer panicked")),
            Err(_) => Err(write_failed(format!("the writer took over {limit:?}"))),
        }
    }

    pub(super) fn decode(&self, key: &str, stored: &StoredWrite) -> Result<PendingWrite<V>> {
        let (version, value) = stored.parts()?;
        Ok(PendingWrite {
            key: key.to_owned(),
            value: decode(&*self.engine.settings.codec, value)?,
            version,
        })
    }
}

impl<'a> Tally<'a> {
    fn note(&mut self, key: &'a str, written: Result<u64>) {
        match written {
            Ok(version) => self.written.push((key, Some(version))),
            Err(error) => {
                self.failed.push((key, None));
                self.error = Some(error);
            }
        }
    }
}
