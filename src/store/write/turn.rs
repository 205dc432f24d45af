//! Whose turn it is to fill an entry.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::time::Instant;

use super::fill::Fill;
use super::flight::{Flight, FlightEnd, FlightGuard, FlightName, Role};
use super::token::{Answer, FillToken};
use crate::client::{LARGE, digest_bytes};
use crate::error::Error;
use crate::runtime::sleep;
use crate::store::entry::{Entry, Query};
use crate::store::handle::Store;

/// One caller in each process polls, at an eighth of the time that it has waited.
const MIN_POLL_PAUSE: Duration = Duration::from_millis(2);
const MAX_POLL_PAUSE: Duration = Duration::from_millis(50);

pub(crate) enum Turn<T: Clone + Send + Sync + 'static> {
    /// Someone else filled it. It is fresh, and the query selects it.
    Filled(Entry<T>),
    Fill(Fill<T>),
    /// The fill that was waited for gave a variant that is not selected or not fresh.
    Unsuitable,
    /// The filler in this process called [`Fill::fail`].
    Failed(Error),
}

/// What a caller of [`Store::try_turn`] remembers from one try to the next.
pub(crate) struct Waiter<T> {
    came_at: Instant,
    /// The flight that it found under way in this process.
    flight: Option<Arc<Flight<T>>>,
}

impl<T> Waiter<T> {
    pub(crate) fn new() -> Self {
        Self {
            came_at: Instant::now(),
            flight: None,
        }
    }
}

impl<T: Clone + Send + Sync + 'static> Store<T> {
    /// Single flight for each key, partition and `flight`, in the process and across instances.
    /// While a filler lives, one more caller is given a turn every `max_wait`. Cancel-safe.
    ///
    /// After a lookup that met a `failure`, it covers this process alone. Redis is not asked again,
    /// so the caller does not wait for a second deadline.
    pub(crate) async fn fill(
        &self,
        query: Query<'_>,
        flight: &[u8],
        failure: Option<&Error>,
    ) -> Turn<T> {
        let waiting = self.wait_for_turn(query, flight, failure);
        let traced = self.span("wait").run_with(waiting, |span, turn| {
            span.end(match turn {
                Turn::Filled(_) => "filled",
                Turn::Fill(_) => "loads",
                Turn::Unsuitable => "unsuitable",
                Turn::Failed(_) => "load_failed",
            });
        });
        traced.await
    }

    async fn wait_for_turn(
        &self,
        query: Query<'_>,
        flight: &[u8],
        failure: Option<&Error>,
    ) -> Turn<T> {
        let came_at = Instant::now();
        let name = flight_name(query, flight);
        let flights = &self.0.flights;
        loop {
            let flight = match flights.join(query.key, &name) {
                Role::Leader(guard) if failure.is_some() => {
                    return Turn::Fill(self.unleased(query, failure).await.start(Some(guard)));
                }
                Role::Leader(guard) => return self.lead(query, &name, guard).await,
                Role::Follower(flight) => flight,
            };
            let Some(outcome) = flights.follow(&flight).await else {
                return self.overtake(query, failure, flights.lead(flight)).await;
            };
            if let Some(turn) = turn_after(outcome, query, came_at, failure) {
                return turn;
            }
        }
    }

    /// As [`fill`](Self::fill), but gives `None` where that would wait. A caller that holds other
    /// fills must not wait, since the filler may be waiting for one of those.
    ///
    /// A caller that `has_waited_enough` fills beside the filler instead.
    pub(crate) async fn try_turn(
        &self,
        query: Query<'_>,
        waiter: &mut Waiter<T>,
        failure: Option<&Error>,
        has_waited_enough: bool,
    ) -> Option<Turn<T>> {
        if let Some(flight) = waiter.flight.take_if(|flight| flight.outcome().is_some())
            && let Some(outcome) = flight.outcome()
            && let Some(turn) = turn_after(outcome, query, waiter.came_at, failure)
        {
            return Some(turn);
        }
        let (flights, name) = (&self.0.flights, flight_name(query, b""));
        let known = waiter.flight.take().map(Role::Follower);
        let guard = match known.unwrap_or_else(|| flights.join(query.key, &name)) {
            Role::Leader(guard) if failure.is_some() => {
                return Some(Turn::Fill(
                    self.unleased(query, failure).await.start(Some(guard)),
                ));
            }
            Role::Leader(guard) => match self.try_lead(query, &name, guard, &mut 0).await {
                Ok(turn) => return Some(turn),
                Err(guard) if has_waited_enough => guard,
                Err(_) => return None,
            },
            Role::Follower(flight) if has_waited_enough => flights.lead(flight),
            Role::Follower(flight) => {
                waiter.flight = Some(flight);
                return None;
            }
        };
        Some(self.overtake(query, failure, guard).await)
    }

    /// For a refresh. `None` if someone is filling, if Redis fails, or if the entry is fresh and
    /// no longer `is_due`.
    pub(crate) async fn try_fill(
        &self,
        query: Query<'_>,
        flight: &[u8],
        is_due: impl Fn(&Entry<T>) -> bool + Send,
    ) -> Option<Fill<T>> {
        let name = flight_name(query, flight);
        let Role::Leader(guard) = self.0.flights.join(query.key, &name) else {
            return None;
        };
        let (fill, answer) = self.begin(query, Some(name)).await;
        let answer = answer.filter(|answer| answer.is_issued)?;
        let fresh = self.fresh_at(&answer, query).await;
        let is_needed = fresh.is_none_or(|(entry, _)| is_due(&entry));
        is_needed.then(|| fill.start(Some(guard)))
    }

    /// Whether [`try_fill`](Self::try_fill) would find a fill under way in this process.
    pub(crate) fn is_filling(&self, query: Query<'_>, flight: &[u8]) -> bool {
        self.0.flights.has(query.key, &flight_name(query, flight))
    }

    /// A fill that nobody waits for. An invalidation still beats it.
    pub(crate) async fn fill_alone(&self, query: Query<'_>) -> Fill<T> {
        self.unleased(query, None).await.start(None)
    }

    /// A fill that keeps no other process from filling too.
    async fn unleased(&self, query: Query<'_>, failure: Option<&Error>) -> Fill<T> {
        let Some(failure) = failure else {
            return self.begin(query, None).await.0;
        };
        let token = Arc::new(FillToken::new(self, query, None));
        Fill::new(token, Some(failure.clone()), false)
    }

    /// Fills beside a filler that is overdue. The flight ends with the first of the two.
    async fn overtake(
        &self,
        query: Query<'_>,
        failure: Option<&Error>,
        guard: FlightGuard<T>,
    ) -> Turn<T> {
        let mut fill = self.unleased(query, failure).await;
        fill.has_overtaken = true;
        Turn::Fill(fill.start(Some(guard)))
    }

    /// Polls until another process has filled the entry, or has given up the lease.
    async fn lead(
        &self,
        query: Query<'_>,
        name: &FlightName,
        mut guard: FlightGuard<T>,
    ) -> Turn<T> {
        let came_at = Instant::now();
        let mut seen_size = 0;
        loop {
            guard = match self.try_lead(query, name, guard, &mut seen_size).await {
                Ok(turn) => return turn,
                Err(guard) => guard,
            };
            let pause = (came_at.elapsed() / 8).clamp(MIN_POLL_PAUSE, MAX_POLL_PAUSE);
            sleep(pause).await;
            if self.0.flights.may_overtake(&guard.flight) {
                return self.overtake(query, None, guard).await;
            }
        }
    }

    /// Gives the guard back if another process is filling. `seen_size` is the entry's size at the
    /// previous try.
    async fn try_lead(
        &self,
        query: Query<'_>,
        name: &FlightName,
        guard: FlightGuard<T>,
        seen_size: &mut usize,
    ) -> Result<Turn<T>, FlightGuard<T>> {
        let (fill, answer) = self.begin(query, Some(*name)).await;
        let Some(answer) = answer else {
            return Ok(Turn::Fill(fill.start(Some(guard))));
        };
        // A large stale entry is not fetched again for each poll.
        let is_unchanged = std::mem::replace(seen_size, answer.entry_size) == answer.entry_size;
        if (answer.is_issued || !is_unchanged || answer.entry_size <= LARGE)
            && let Some((entry, variant)) = self.fresh_at(&answer, query).await
        {
            guard.end(FlightEnd::Filled {
                entry: entry.clone(),
                variant,
                current_at: answer.sent_at,
                is_unchecked: false,
            });
            return Ok(Turn::Filled(entry));
        }
        match answer.is_issued {
            true => Ok(Turn::Fill(fill.start(Some(guard)))),
            false => Err(guard),
        }
    }

    /// What someone else has filled by the time of `answer`, and its variant.
    async fn fresh_at(&self, answer: &Answer, query: Query<'_>) -> Option<(Entry<T>, Bytes)> {
        if answer.entry_size == 0 {
            return None;
        }
        let read = self.0.reader.read(query.key, query.partition);
        let snapshot = &read.boxed().await.ok()?;
        let record = snapshot
            .records()
            .find(|record| (query.selects)(record.variant));
        let record = record.filter(|record| record.age < record.fresh)?;
        Some((
            self.decode(snapshot, &record)?,
            snapshot.share(record.variant),
        ))
    }

    /// Asks Redis for a token. There is no answer if Redis failed.
    async fn begin(
        &self,
        query: Query<'_>,
        flight: Option<FlightName>,
    ) -> (Fill<T>, Option<Answer>) {
        let token = Arc::new(FillToken::new(self, query, flight));
        let requested = Arc::clone(&token);
        // Detached, so that the release for a caller who leaves cannot overtake the request.
        let answered = self.detach(async move {
            let answer = requested.begin().await;
            let failure = answer.as_ref().err().cloned();
            // If the reply was lost, the token may have been issued.
            let needs_release = answer.as_ref().map_or(true, |answer| answer.is_issued);
            (Fill::new(requested, failure, needs_release), answer.ok())
        });
        let stopped = |error| (Fill::new(token, Some(error), false), None);
        answered.await.unwrap_or_else(stopped)
    }
}

/// What a flight's outcome gives a follower. `None` if the follower has to start again.
fn turn_after<T: Clone + Send + Sync + 'static>(
    outcome: &FlightEnd<T>,
    query: Query<'_>,
    came_at: Instant,
    failure: Option<&Error>,
) -> Option<Turn<T>> {
    match outcome {
        // Only a caller who cannot reach Redis either makes do with an unchecked value: a server
        // that is too full to issue tokens still takes invalidations.
        FlightEnd::Filled {
            entry,
            variant,
            current_at,
            is_unchecked,
        } if came_at <= *current_at || (*is_unchecked && failure.is_some()) => {
            Some(match entry.is_fresh() && (query.selects)(variant) {
                true => Turn::Filled(entry.clone()),
                false => Turn::Unsuitable,
            })
        }
        FlightEnd::Failed(error) => Some(Turn::Failed(error.clone())),
        FlightEnd::Filled { .. } | FlightEnd::Abandoned => None,
    }
}

fn flight_name(query: Query<'_>, flight: &[u8]) -> FlightName {
    let length = (query.partition.len() as u64).to_be_bytes();
    digest_bytes(&[&length, query.partition, flight].concat())
}
