//! Moves rows from the table into the queue, each of them once.
//!
//! A relay claims the turn in Redis, and only then reads rows. The script that enqueues them checks
//! the turn, and notes their IDs in a receipt. Whoever has the turn next removes the receipt's rows
//! before it reads any. So a relay may stop anywhere, and a call that arrives late changes nothing.

use std::collections::HashSet;
use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::handle::Shared;
use super::store::{OutboxRow, OutboxStore};
use crate::client::{Backoff, refusal_code};
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::lease::keep_alive;
use crate::queue::TURN_LEASE;
use crate::runtime::{sleep, timeout};
use crate::telemetry::{self, LogThrottle, OperationSpan};

const ROWS_METRIC: &str = "redis_layers_outbox_rows_total";

/// Batches grow within a turn, so that little is read in vain while the backlog is full.
const FIRST_BATCH: usize = 64;
const MAX_BATCH: usize = 1024;

const STORE_TIMEOUT: Duration = Duration::from_secs(30);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_AFTER_WATCH: Duration = Duration::from_secs(1);

/// Under load every relay hears of every commit. Those without the turn ask no more often than this.
const PAUSE_WITHOUT_TURN: Duration = Duration::from_millis(10);

pub(super) struct Relay<'a, S> {
    outbox: &'a Shared<S>,
    poll_interval: Duration,
    stopping: CancellationToken,
    log: LogThrottle,
}

/// Why a turn has ended, or did not begin.
enum TurnEnd {
    NoRows,
    Taken,
    Full { has_added: bool },
}

impl<'a, S: OutboxStore> Relay<'a, S> {
    pub(super) fn new(outbox: &'a Shared<S>, poll_interval: Duration) -> Self {
        Self {
            outbox,
            poll_interval,
            stopping: CancellationToken::new(),
            log: LogThrottle::default(),
        }
    }

    pub(super) async fn run(self, shutdown: impl Future) -> Result<()> {
        let countdown = async {
            shutdown.await;
            self.stopping.cancel();
            sleep(SHUTDOWN_TIMEOUT).await;
        };
        tokio::select! {
            biased;
            () = countdown => Ok(()),
            // Boxed, or the compiler could not prove a block that awaits this relay `Send`.
            result = self.take_turns().boxed() => result,
            never = self.watch().boxed() => match never {},
        }
    }

    async fn watch(&self) -> Infallible {
        let Shared {
            store,
            label,
            has_rows,
            ..
        } = self.outbox;
        let log = LogThrottle::default();
        loop {
            if let Err(error) = store.watch(label, || has_rows.notify_one()).await
                && log.is_due()
            {
                tracing::warn!(outbox = label, %error, "a relay cannot hear of commits, and only polls");
            }
            sleep(PAUSE_AFTER_WATCH).await;
        }
    }

    async fn take_turns(&self) -> Result<()> {
        let id = self.outbox.inlet.redis().unique_token();
        let (mut backoff, mut is_woken) = (Backoff::new(), false);
        for number in (0_u64..).take_while(|_| !self.stopping.is_cancelled()) {
            let (pause, is_done) = match self.take_turn(&format!("{id}.{number}"), is_woken).await {
                Ok(TurnEnd::NoRows) => (Duration::ZERO, true),
                Ok(TurnEnd::Taken) => (PAUSE_WITHOUT_TURN, true),
                Ok(TurnEnd::Full { has_added }) => {
                    if has_added {
                        backoff = Backoff::new();
                    }
                    (backoff.next_pause(), false)
                }
                Err(error) if error.kind() == ErrorKind::Config => return Err(error),
                Err(error) => {
                    self.log_failure(&error);
                    (backoff.next_pause(), false)
                }
            };
            if is_done {
                backoff = Backoff::new();
            }
            let waiting = async {
                if !pause.is_zero() {
                    sleep(pause).await;
                }
                let commit = self.outbox.has_rows.notified();
                is_done && timeout(self.poll_interval, commit).await.is_ok()
            };
            is_woken = self.stopping.run_until_cancelled(waiting).await == Some(true);
        }
        Ok(())
    }

    fn log_failure(&self, error: &Error) {
        // The client logs outages, and to lose the turn is no fault.
        if !error.is_outage() && refusal_code(error) != Some("OUSTED") && self.log.is_due() {
            let outbox = &self.outbox.label;
            tracing::warn!(outbox, %error, "a relay cannot move rows, and will try again");
        }
    }

    async fn take_turn(&self, token: &str, is_woken: bool) -> Result<TurnEnd> {
        // This also keeps a relay that cannot reach the database from holding the turn.
        if !is_woken && self.oldest(1).await?.is_empty() {
            return Ok(TurnEnd::NoRows);
        }
        let (inlet, claimed_at) = (&self.outbox.inlet, Instant::now());
        let Some(receipt) = inlet.claim(token).await? else {
            return Ok(TurnEnd::Taken);
        };
        // The lease only keeps others from taking over. It is the token that makes this safe.
        let renewing = keep_alive(claimed_at, TURN_LEASE, || inlet.renew(token));
        tokio::select! {
            biased;
            end = self.move_rows(token, receipt) => end,
            never = renewing.then(|()| pending()) => never,
        }
    }

    async fn move_rows(&self, token: &str, receipt: Vec<String>) -> Result<TurnEnd> {
        let inlet = &self.outbox.inlet;
        self.remove(&receipt).await?;
        let (mut limit, mut has_added) = (FIRST_BATCH, false);
        let mut removed = HashSet::<String>::from_iter(receipt);
        while !self.stopping.is_cancelled() {
            let rows = self.oldest(limit).await?;
            if rows.is_empty() {
                if inlet.finish(token).await? {
                    return Ok(TurnEnd::NoRows);
                }
                continue;
            }
            // As under a row-level policy that hides rows from `DELETE`. They would be enqueued for ever.
            if rows.iter().any(|row| removed.contains(&row.id)) {
                let message = "the outbox's store gives rows that it has been told to remove";
                return Err(Error::new(ErrorKind::Application, message));
            }
            let span = OperationSpan::new("outbox", "relay", &inlet.name);
            let (added, is_full) = span.run(self.move_batch(token, rows)).await?;
            (limit, has_added) = (MAX_BATCH.min(4 * limit), has_added || !added.is_empty());
            removed = HashSet::from_iter(added);
            if is_full {
                break;
            }
        }
        inlet.leave(token).await?;
        Ok(TurnEnd::Full { has_added })
    }

    /// Gives the rows that were enqueued, and whether the backlog is full.
    async fn move_batch(&self, token: &str, rows: Vec<OutboxRow>) -> Result<(Vec<String>, bool)> {
        let Shared {
            store,
            inlet,
            label,
            ..
        } = self.outbox;
        let rows = Vec::from_iter(rows.into_iter().map(|row| (row.id, row.job)));
        let intake = inlet.enqueue(token, rows).await?;
        (intake.enqueued.iter())
            .for_each(|_| telemetry::count(ROWS_METRIC, &inlet.name, "relayed"));
        self.remove(&intake.enqueued).await?;
        for (id, error) in &intake.refused {
            in_time(store.set_aside(id, &error.to_string())).await?;
            tracing::warn!(outbox = label, id, %error, "a row cannot be enqueued, and was set aside");
            telemetry::count(ROWS_METRIC, &inlet.name, "set_aside");
            inlet.count_set_aside(token).await?;
        }
        Ok((intake.enqueued, intake.is_full))
    }

    async fn oldest(&self, limit: usize) -> Result<Vec<OutboxRow>> {
        in_time(self.outbox.store.oldest(&self.outbox.label, limit)).await
    }

    async fn remove(&self, ids: &[String]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        in_time(self.outbox.store.remove(ids)).await
    }
}

async fn in_time<R>(call: impl Future<Output = Result<R, BoxError>> + Send) -> Result<R> {
    let result = timeout(STORE_TIMEOUT, call).await;
    let result = result.unwrap_or_else(|_| Err("it did not answer within 30 seconds".into()));
    result.map_err(|cause| {
        Error::caused_by(ErrorKind::Application, "the outbox's store failed", cause)
    })
}
