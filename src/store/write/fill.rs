//! A fill: from before the source is read until its value is stored.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::Instant;

use super::flight::{Flight, FlightEnd, FlightGuard};
use super::token::{FillToken, Mode};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::Grace;
use crate::runtime::OwnedTask;
use crate::shutdown::Owner;
use crate::store::entry::{Entry, Query, Record};
use crate::store::handle::Store;

/// Begun before the source is read, and used up to store the value. Dropping it lets a waiter take over.
pub(crate) struct Fill<T: Clone + Send + Sync + 'static> {
    token: Arc<FillToken<T>>,
    /// Why Redis issued no token.
    failure: Option<Error>,
    /// A time before the source was read.
    began_at: Instant,
    needs_release: bool,
    /// It runs beside another fill of the entry, which took longer than `max_wait`.
    pub(crate) has_overtaken: bool,
    guard: Option<FlightGuard<T>>,
    renewal: Option<Arc<Renewal<T>>>,
}

/// Keeps a fill's token valid until it is dropped.
pub(crate) struct Renewal<T> {
    token: Arc<FillToken<T>>,
    flight: Option<Arc<Flight<T>>>,
    since: Instant,
    task: OnceLock<OwnedTask<()>>,
}

impl<T: Clone + Send + Sync + 'static> Renewal<T> {
    /// It ends before the first renewal is due, at a third of `lease`.
    pub(crate) fn grace(lease: Duration) -> Grace<Self> {
        const LONGEST: Duration = Duration::from_millis(250);
        Grace::new((lease / 8).min(LONGEST), |redis, renewal: Arc<Self>| {
            let (token, flight) = (Arc::clone(&renewal.token), renewal.flight.clone());
            let since = renewal.since;
            let task = redis.spawn_untracked(async move {
                token.renew_until_void(since).await;
                if let Some(flight) = flight {
                    token.store.0.flights.end(&flight, FlightEnd::Abandoned);
                }
            });
            renewal.task.get_or_init(|| task.owned());
        })
    }
}

impl<T: Clone + Send + Sync + 'static> Fill<T> {
    pub(super) fn new(
        token: Arc<FillToken<T>>,
        failure: Option<Error>,
        needs_release: bool,
    ) -> Self {
        Self {
            token,
            failure,
            began_at: Instant::now(),
            needs_release,
            has_overtaken: false,
            guard: None,
            renewal: None,
        }
    }

    pub(super) fn start(mut self, guard: Option<FlightGuard<T>>) -> Self {
        if self.failure.is_none() {
            let renewal = Arc::new(Renewal {
                token: Arc::clone(&self.token),
                flight: guard.as_ref().map(|guard| Arc::clone(&guard.flight)),
                since: Instant::now(),
                task: OnceLock::new(),
            });
            let store = &self.token.store;
            store.0.renewals.add(store.redis(), &renewal);
            self.renewal = Some(renewal);
        }
        self.guard = guard;
        self
    }

    /// Set if Redis gave no token. The value can then only go to the waiters in this process.
    pub(crate) fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// Gives false if an invalidation won. It starts at once, and need not be awaited.
    pub(crate) fn store(
        self,
        record: Record<T>,
    ) -> impl Future<Output = Result<bool>> + Send + 'static {
        self.finish(Mode::Fill, record)
    }

    /// As [`store`](Self::store), for a value that only the waiters are to get. The entry that it
    /// supersedes is deleted.
    pub(crate) fn share(
        self,
        record: Record<T>,
    ) -> impl Future<Output = Result<bool>> + Send + 'static {
        self.finish(Mode::Share, record)
    }

    fn finish(
        mut self,
        mode: Mode,
        record: Record<T>,
    ) -> impl Future<Output = Result<bool>> + Send + 'static {
        let store = self.token.store.clone();
        let finishing = async move {
            let sent_at = Instant::now();
            let held = match &self.failure {
                None => self.token.finish(mode, Some(&record)).await,
                Some(error) => Err(error.clone()),
            };
            // Only now, since a large value may have waited for longer than the lease.
            self.renewal = None;
            self.needs_release &= held.is_err();
            let current_at = match held {
                Ok(true) => sent_at,
                // The source was read after this, whatever has been invalidated since.
                Ok(false) | Err(_) => self.began_at,
            };
            if let Some(guard) = self.guard.take() {
                guard.end(FlightEnd::Filled {
                    entry: Entry::new(&record),
                    variant: record.variant,
                    current_at,
                    is_unchecked: held.is_err(),
                });
            }
            held
        };
        let traced = (store.span("fill")).run_with(finishing, |span, held| match held {
            Ok(true) => span.end("stored"),
            Ok(false) => span.end("invalidated"),
            Err(error) => span.fail(error),
        });
        let finished = store.detach(traced);
        async move { finished.await? }
    }

    /// For a value that was written to the source while this fill was held. It is stored if no
    /// other write or invalidation came between, and the entry is deleted otherwise.
    pub(crate) async fn overwrite(mut self, record: Record<T>) -> Result<()> {
        self.needs_release = false;
        let token = Arc::clone(&self.token);
        let written = async move { replace(&token, Mode::Write, &record).await };
        let store = &self.token.store;
        store.detach(store.span("set").run(written)).await?
    }

    /// Stores nothing, and gives `error` to every waiter in this process.
    pub(crate) fn fail(mut self, error: Error) {
        if let Some(guard) = self.guard.take() {
            guard.end(FlightEnd::Failed(error));
        }
    }
}

impl<T: Clone + Send + Sync + 'static> Drop for Fill<T> {
    fn drop(&mut self) {
        if self.needs_release {
            let token = Arc::clone(&self.token);
            let redis = self.token.store.redis();
            redis.spawn(Owner::Cache, async move { token.release().await });
        }
    }
}

impl<T: Clone + Send + Sync + 'static> Store<T> {
    /// Stores `record` in place of all the key's entries, and beats the fills in flight.
    pub(crate) async fn set(&self, query: Query<'_>, record: Record<T>) -> Result<()> {
        let token = FillToken::new(self, query, None);
        let set = async move { replace(&token, Mode::Set, &record).await };
        self.detach(self.span("set").run(set)).await?
    }
}

async fn replace<T: Clone + Send + Sync + 'static>(
    token: &FillToken<T>,
    mode: Mode,
    record: &Record<T>,
) -> Result<()> {
    let Err(error) = token.finish(mode, Some(record)).await else {
        return Ok(());
    };
    // A server too full to store can still delete. One that is silent is not waited for twice.
    if error.kind() == ErrorKind::TimedOut {
        token.store.invalidate_later(&token.key);
        return Err(error);
    }
    let invalidated = token.store.invalidate(&token.key).await;
    invalidated.map_err(|later| later.after(&error))?;
    match mode {
        Mode::Write => Ok(()),
        _ => Err(error),
    }
}
