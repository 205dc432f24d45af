//! Whose turn it is to fill an entry, and the fill itself.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::flight::{Lead, Outcome, Role};
use super::ticket::{Claim, Mode, Ticket};
use super::{Entry, Query, Record, Store};
use crate::client::digest;
use crate::error::{Error, ErrorKind, Result};

/// One caller in each process polls, at an eighth of the time that it has waited.
const MIN_POLL_PAUSE: Duration = Duration::from_millis(2);
const MAX_POLL_PAUSE: Duration = Duration::from_millis(50);

pub(crate) enum Turn<T: Send + Sync + 'static> {
    /// Someone else filled it. It is fresh, and the query selects it.
    Filled(Entry<T>),
    Fill(Fill<T>),
    /// The fill that was waited for gave this variant, which is not selected or not fresh.
    Unsuitable(Bytes),
    /// The filler in this process called [`Fill::fail`].
    Failed(Error),
}

/// The right to store, taken before the source is read. Dropping it lets a waiter take over.
pub(crate) struct Fill<T: Send + Sync + 'static> {
    ticket: Arc<Ticket<T>>,
    /// When the ticket was asked for, or why there is none.
    issued: Result<Instant>,
    needs_release: bool,
    lead: Option<Lead<T>>,
    renewal: Option<AbortOnDropHandle<()>>,
}

impl<T: Send + Sync + 'static> Store<T> {
    /// Single flight for each key, partition and `flight`, in the process and across replicas.
    ///
    /// While a filler lives, one more caller is given a turn every `max_wait`. Cancel-safe.
    pub(crate) async fn fill(&self, query: Query<'_>, flight: &[u8]) -> Turn<T> {
        let came_at = Instant::now();
        let name = flight_name(query, flight);
        let flights = &self.0.flights;
        loop {
            let flight = match flights.join(query.key, &name) {
                Role::Leader(lead) => return self.lead(query, &name, lead).await,
                Role::Follower(flight) => flight,
            };
            match flights.follow(&flight).await.as_deref() {
                None => {
                    let fill = self.claim(query, "").await.0;
                    return Turn::Fill(fill.start(Some(flights.lead(flight))));
                }
                Some(Outcome::Filled {
                    entry,
                    variant,
                    current_at,
                }) if came_at <= *current_at => {
                    return if entry.is_fresh() && (query.selects)(variant) {
                        Turn::Filled(entry.clone())
                    } else {
                        Turn::Unsuitable(variant.clone())
                    };
                }
                Some(Outcome::Failed(error)) => return Turn::Failed(error.clone()),
                Some(_) => {}
            }
        }
    }

    /// For a refresh. None if someone is filling, the entry is fresh again, or Redis fails.
    pub(crate) async fn try_fill(&self, query: Query<'_>, flight: &[u8]) -> Option<Fill<T>> {
        let name = flight_name(query, flight);
        let Role::Leader(lead) = self.0.flights.join(query.key, &name) else {
            return None;
        };
        let (fill, claim) = self.claim(query, &name).await;
        let claim = claim.filter(|claim| claim.is_issued)?;
        let is_stale = self.fresh_in(&claim, query).is_none();
        is_stale.then(|| fill.start(Some(lead)))
    }

    /// A fill that nobody waits for. An invalidation still beats it.
    pub(crate) async fn fill_alone(&self, query: Query<'_>) -> Fill<T> {
        self.claim(query, "").await.0.start(None)
    }

    /// Stores `record` in place of the entry, and beats the fills in flight.
    pub(crate) async fn set(&self, key: &[u8], record: Record<T>) -> Result<()> {
        let ticket = Ticket::new(self, Query::of(key), "");
        let set = async move { replace(&ticket, Mode::Set, &record).await };
        self.detach(set).await?
    }

    async fn lead(&self, query: Query<'_>, name: &str, lead: Lead<T>) -> Turn<T> {
        let came_at = Instant::now();
        let mut name = name;
        loop {
            let (fill, claim) = self.claim(query, name).await;
            let Some(claim) = claim else {
                return Turn::Fill(fill.start(Some(lead)));
            };
            if let Some((entry, variant)) = self.fresh_in(&claim, query) {
                lead.end(Outcome::Filled {
                    entry: entry.clone(),
                    variant,
                    current_at: claim.sent_at,
                });
                return Turn::Filled(entry);
            }
            if claim.is_issued {
                return Turn::Fill(fill.start(Some(lead)));
            }
            let pause = (came_at.elapsed() / 8).clamp(MIN_POLL_PAUSE, MAX_POLL_PAUSE);
            tokio::time::sleep(pause).await;
            if self.0.flights.may_overtake(&lead.flight) {
                name = "";
            }
        }
    }

    fn fresh_in(&self, claim: &Claim, query: Query<'_>) -> Option<(Entry<T>, Bytes)> {
        let snapshot = &claim.snapshot;
        let record = snapshot
            .records()
            .find(|record| (query.selects)(record.variant));
        let record = record.filter(|record| record.age < record.fresh)?;
        Some((
            self.decode(snapshot, &record)?,
            snapshot.share(record.variant),
        ))
    }

    /// No claim comes back if Redis failed.
    async fn claim(&self, query: Query<'_>, flight: &str) -> (Fill<T>, Option<Claim>) {
        let ticket = Arc::new(Ticket::new(self, query, flight));
        let claimant = Arc::clone(&ticket);
        // Detached, so that the release for a caller who leaves cannot overtake the claim.
        let claimed = self.detach(async move {
            let claim = claimant.claim().await;
            let issued = claim
                .as_ref()
                .map(|claim| claim.sent_at)
                .map_err(Error::clone);
            // A claim whose reply was lost may have been granted.
            let needs_release = claim.as_ref().map_or(true, |claim| claim.is_issued);
            (Fill::new(claimant, issued, needs_release), claim.ok())
        });
        let stopped = |error| (Fill::new(ticket, Err(error), false), None);
        claimed.await.unwrap_or_else(stopped)
    }

    /// Starts `work` now, and lets it finish even if the returned future is dropped.
    pub(super) fn detach<R, W>(&self, work: W) -> impl Future<Output = Result<R>> + use<T, R, W>
    where
        R: Send + 'static,
        W: Future<Output = R> + Send + 'static,
    {
        let task = self.redis().spawn(work);
        let message = "the runtime of the Redis handle has stopped";
        async move { (task.await).map_err(|_| Error::new(ErrorKind::Unavailable, message)) }
    }
}

impl<T: Send + Sync + 'static> Fill<T> {
    fn new(ticket: Arc<Ticket<T>>, issued: Result<Instant>, needs_release: bool) -> Self {
        Self {
            ticket,
            issued,
            needs_release,
            lead: None,
            renewal: None,
        }
    }

    fn start(mut self, lead: Option<Lead<T>>) -> Self {
        if self.issued.is_ok() {
            let ticket = Arc::clone(&self.ticket);
            let flight = lead.as_ref().map(|lead| Arc::clone(&lead.flight));
            let renewal = self.ticket.store.redis().spawn(async move {
                ticket.renew_until_void().await;
                if let Some(flight) = flight {
                    ticket.store.0.flights.end(&flight, Outcome::Abandoned);
                }
            });
            self.renewal = Some(AbortOnDropHandle::new(renewal));
        }
        self.lead = lead;
        self
    }

    /// Set if Redis gave no ticket. The value can then only go to the waiters in this process.
    pub(crate) fn failure(&self) -> Option<&Error> {
        self.issued.as_ref().err()
    }

    /// Gives false if an invalidation won. It starts at once, and need not be awaited.
    pub(crate) fn store(
        self,
        record: Record<T>,
    ) -> impl Future<Output = Result<bool>> + Send + 'static {
        self.finish(Mode::Fill, record)
    }

    /// As [`store`](Self::store), for a value that only the waiters are to get.
    pub(crate) fn share(
        self,
        record: Record<T>,
    ) -> impl Future<Output = Result<bool>> + Send + 'static {
        self.finish(Mode::Release, record)
    }

    fn finish(
        mut self,
        mode: Mode,
        record: Record<T>,
    ) -> impl Future<Output = Result<bool>> + Send + 'static {
        let store = self.ticket.store.clone();
        let finished = store.detach(async move {
            self.renewal = None;
            let sent_at = Instant::now();
            let held = match &self.issued {
                Ok(_) => self.ticket.finish(mode, Some(&record)).await,
                Err(error) => Err(error.clone()),
            };
            self.needs_release = self.issued.is_ok() && held.is_err();
            let current_at = match (&held, &self.issued) {
                // The source was read after this, whatever has been invalidated since.
                (Ok(false), Ok(issued_at)) => *issued_at,
                (Ok(_), _) => sent_at,
                (Err(_), _) => Instant::now(),
            };
            if let Some(lead) = self.lead.take() {
                lead.end(Outcome::Filled {
                    entry: Entry::new(&record),
                    variant: record.variant,
                    current_at,
                });
            }
            held
        });
        async move { finished.await? }
    }

    /// For a value that was written to the source while this fill was held. It is stored if no
    /// other write or invalidation came between, and the entry is deleted otherwise.
    pub(crate) async fn overwrite(mut self, record: Record<T>) -> Result<()> {
        self.needs_release = false;
        let ticket = Arc::clone(&self.ticket);
        let written = async move { replace(&ticket, Mode::Write, &record).await };
        self.ticket.store.detach(written).await?
    }

    /// Stores nothing, and gives `error` to every waiter in this process.
    pub(crate) fn fail(mut self, error: Error) {
        if let Some(lead) = self.lead.take() {
            lead.end(Outcome::Failed(error));
        }
    }
}

impl<T: Send + Sync + 'static> Drop for Fill<T> {
    fn drop(&mut self) {
        if self.needs_release {
            let ticket = Arc::clone(&self.ticket);
            let redis = self.ticket.store.redis();
            redis.spawn(async move { ticket.release().await });
        }
    }
}

async fn replace<T: Send + Sync + 'static>(
    ticket: &Ticket<T>,
    mode: Mode,
    record: &Record<T>,
) -> Result<()> {
    let Err(error) = ticket.finish(mode, Some(record)).await else {
        return Ok(());
    };
    // A server too full to store can still delete. One that is silent is not waited for twice.
    let invalidated = ticket.store.invalidate(&ticket.key);
    match (error.kind(), mode) {
        (ErrorKind::TimedOut, _) => Err(error),
        (_, Mode::Write) => invalidated.await,
        _ => invalidated.await.and(Err(error)),
    }
}

fn flight_name(query: Query<'_>, flight: &[u8]) -> String {
    let length = (query.partition.len() as u64).to_be_bytes();
    digest([&length, query.partition, flight].concat())
}
