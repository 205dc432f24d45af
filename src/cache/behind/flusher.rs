//! Moves pending writes to the source. Of all instances, one at a time holds a batch.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::backlog::{Backlog, Cutoff, Line, TakeRequest};
use super::builder::FlushConfig;
use super::delivery::{Delivery, Tally};
use crate::cache::engine::Engine;
use crate::cache::source::AnyBatchWriter;
use crate::client::Backoff;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::{keep_alive, trusted_until};
use crate::runtime::{Pace, sleep};
use crate::shutdown::Flush;
use crate::telemetry;

const FLUSH_ATTEMPTS: usize = 3;

/// A flusher that has deferred writes gives the others this much of a head start on retries.
const HEAD_START: Duration = Duration::from_secs(5);

pub(super) struct Flusher {
    pub(super) engine: Arc<Engine>,
    pub(super) backlog: Backlog,
    pub(super) config: FlushConfig,
    pub(super) delivery: Delivery,
    /// How many writes this process has sent, and how many of them a flush has covered.
    pub(super) sent: AtomicU64,
    flushed: AtomicU64,
    pub(super) pace: Pace,
    /// The lease token of the latest batch. It is locked while a batch is under way.
    token: Mutex<String>,
    deferred_at: parking_lot::Mutex<Option<Instant>>,
}

enum Round {
    Empty,
    Busy,
    Done(Cutoff, Unwritten),
}

#[derive(Clone, Copy, Default)]
struct Unwritten {
    has_failed: bool,
    has_deferred: bool,
}

/// What a flush makes of writes that it has to leave to another version of the application.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Deferred {
    Fail,
    Ignore,
}

impl Flusher {
    pub(super) fn new(
        engine: Arc<Engine>,
        writer: Arc<dyn AnyBatchWriter>,
        config: FlushConfig,
    ) -> Self {
        Self {
            backlog: Backlog::new(&engine.config.redis, &engine.config.name),
            delivery: Delivery::new(&engine, writer, &config),
            engine,
            config,
            sent: AtomicU64::new(0),
            flushed: AtomicU64::new(0),
            pace: Pace::new(),
            token: Mutex::default(),
            deferred_at: parking_lot::Mutex::default(),
        }
    }

    pub(super) async fn run(self: Arc<Self>) {
        loop {
            let start = Instant::now();
            let waiting = self.drain_waiting(false).await;
            let due = Cutoff::OlderThan(self.retry_age());
            let failed = self.drain(Line::Failed, due, false).await;
            if let Err(error) = waiting.as_ref().and(failed.as_ref()) {
                self.engine
                    .warn(error, "pending writes will be tried again");
            }
            let pause = match waiting {
                Ok(_) => self.config.interval.saturating_sub(start.elapsed()),
                Err(_) => self.config.retry_delay,
            };
            self.pace.pause(pause).await;
        }
    }

    /// How long a failed write rests before this flusher retries it. Each try restarts that time, so
    /// a flusher that had to defer writes waits longer, and lets one that can write them go first.
    fn retry_age(&self) -> Duration {
        let with_head_start = self.config.retry_delay.saturating_add(HEAD_START);
        match *self.deferred_at.lock() {
            Some(at) if at.elapsed() < with_head_start => with_head_start,
            _ => self.config.retry_delay,
        }
    }

    pub(super) fn flush_all<'a>(
        self: &'a Arc<Self>,
        deferred: Deferred,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let sent = self.sent.load(SeqCst);
            let mut flushed = self.flush_once(deferred).await;
            for _ in 1..FLUSH_ATTEMPTS {
                if flushed.is_err() {
                    sleep(self.config.retry_delay).await;
                    flushed = self.flush_once(deferred).await;
                }
            }
            flushed?;
            self.flushed.fetch_max(sent, SeqCst);
            Ok(())
        })
    }

    async fn flush_once(self: &Arc<Self>, deferred: Deferred) -> Result<()> {
        // In this order: a failed key that is written again during its retry ends up waiting.
        let retried = self.drain(Line::Failed, Cutoff::Present, true).await;
        let waiting = self.drain_waiting(true).await?;
        let unwritten = retried?.and(waiting);
        let is_only_deferred = unwritten.has_deferred && !unwritten.has_failed;
        match self.backlog.failed().await? {
            0 => Ok(()),
            _ if is_only_deferred && deferred == Deferred::Ignore => Ok(()),
            count if is_only_deferred => Err(unknown_fields(count)),
            count => Err(Error::new(
                ErrorKind::Application,
                format!("{count} pending writes keep failing; they stay in Redis"),
            )),
        }
    }

    /// When the oldest writes fail, the source may be down, or may refuse only those. The newest tell.
    async fn drain_waiting(self: &Arc<Self>, waits_its_turn: bool) -> Result<Unwritten> {
        let drained = self
            .drain(Line::Waiting, Cutoff::Present, waits_its_turn)
            .await;
        if drained
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::Application)
        {
            self.drain(Line::Newest, Cutoff::Present, waits_its_turn)
                .await?;
        }
        drained
    }

    /// Flushes the keys that are within `cutoff` now, until a batch achieves nothing.
    async fn drain(
        self: &Arc<Self>,
        line: Line,
        mut cutoff: Cutoff,
        waits_its_turn: bool,
    ) -> Result<Unwritten> {
        let (mut unwritten, mut backoff) = (Unwritten::default(), Backoff::new());
        // That end of the line keeps growing, so a count takes the place of the cutoff.
        let mut newest_left = self.config.max_backlog;
        while newest_left > 0 {
            // Detached: a writer that is cancelled may still land, after a later batch.
            let round = Arc::clone(self).round(line, cutoff);
            let round = self.engine.store.detach(round).await??;
            if !matches!(round, Round::Empty) {
                self.pace.note_activity();
            }
            match round {
                Round::Done(..) if matches!(line, Line::Newest) => {
                    newest_left = newest_left.saturating_sub(self.config.batch_size);
                }
                Round::Done(same_keys, more) => {
                    (cutoff, unwritten) = (same_keys, unwritten.and(more))
                }
                Round::Busy if waits_its_turn => backoff.pause().await,
                Round::Busy | Round::Empty => break,
            }
        }
        Ok(unwritten)
    }

    async fn round(self: Arc<Self>, line: Line, cutoff: Cutoff) -> Result<Round> {
        let lease = self.config.lease;
        let mut token = self.token.lock().await;
        let token_before = std::mem::replace(&mut *token, self.engine.config.redis.unique_token());
        let request = TakeRequest {
            token: &token,
            token_before: &token_before,
            lease,
            batch_size: self.config.batch_size,
        };
        let requested_at = Instant::now();
        let taken = self.backlog.take(line, cutoff, request).await?;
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
        if Instant::now() >= trusted_until(requested_at, lease) {
            return Err(lost());
        }
        let tally = tokio::select! {
            biased;
            () = keep_alive(requested_at, lease, || self.backlog.renew(&token, lease)) => return Err(lost()),
            tally = self.delivery.write(line, &stored) => tally,
        };
        let unwritten = [&tally.failed[..], &tally.deferred].concat();
        let settled = self.backlog.settle(&token, &tally.written, &unwritten);
        let pending = settled.await?.ok_or_else(lost)?;
        self.report(&tally, pending);
        match tally.error {
            Some(error) if tally.written.is_empty() && tally.deferred.is_empty() => {
                return Err(error);
            }
            Some(error) => self
                .engine
                .warn(&error, "pending writes will be tried again"),
            None => {}
        }
        let unwritten = Unwritten {
            has_failed: !tally.failed.is_empty(),
            has_deferred: !tally.deferred.is_empty(),
        };
        Ok(Round::Done(taken.cutoff, unwritten))
    }

    fn report(&self, tally: &Tally<'_>, pending: u64) {
        let name = &self.engine.config.name;
        telemetry::gauge("redis_layers_cache_pending_writes", name, pending as f64);
        for (outcome, count) in [
            ("written", tally.written.len()),
            ("failed", tally.failed.len()),
            ("deferred", tally.deferred.len()),
        ] {
            for _ in 0..count {
                telemetry::count("redis_layers_cache_flushes_total", name, outcome);
            }
        }
        if !tally.deferred.is_empty() {
            *self.deferred_at.lock() = Some(Instant::now());
        }
        if tally.has_lossy {
            let error = unknown_fields(tally.deferred.len() as u64);
            self.engine
                .warn(&error, "pending writes are left to another instance");
        }
    }
}

impl Flush for Flusher {
    fn is_flushed(&self) -> bool {
        self.flushed.load(SeqCst) >= self.sent.load(SeqCst)
    }

    fn flush(self: Arc<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            if let Err(error) = self.flush_all(Deferred::Ignore).await {
                self.engine.warn(&error, "pending writes stay in Redis");
            }
        })
    }
}

impl Unwritten {
    fn and(self, other: Self) -> Self {
        Self {
            has_failed: self.has_failed || other.has_failed,
            has_deferred: self.has_deferred || other.has_deferred,
        }
    }
}

fn unknown_fields(count: u64) -> Error {
    let message = format!(
        "{count} pending writes have fields or variants that this instance's type lacks, and stay in Redis; \
         run the version that wrote them, or set `drop_unknown_fields`"
    );
    Error::new(ErrorKind::Codec, message)
}
