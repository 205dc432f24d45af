//! Single flight within the process: one caller deals with Redis and the rest wait for it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::client::millis;
use crate::error::Error;
use crate::runtime::timeout_at;
use crate::store::entry::Entry;

/// A digest of what tells a flight from the others of its key.
pub(super) type FlightName = [u8; 32];

/// The flights of one key, by name.
type Named<T> = HashMap<FlightName, Arc<Flight<T>>>;

/// A flight is removed when its leader is done, so there are never more flights than callers.
pub(crate) struct Flights<T> {
    by_key: Mutex<HashMap<Bytes, Named<T>>>,
    max_wait: Duration,
}

pub(super) struct Flight<T> {
    key: Bytes,
    name: FlightName,
    outcome: OnceLock<FlightEnd<T>>,
    ended: Notify,
    overdue_at: Mutex<Instant>,
}

pub(super) enum FlightEnd<T> {
    Filled {
        entry: Entry<T>,
        variant: Bytes,
        /// A caller that came later may have seen an invalidation that the value has not.
        current_at: Instant,
        /// Redis could not say whether the value was invalidated.
        is_unchecked: bool,
    },
    Failed(Error),
    Abandoned,
}

pub(super) enum Role<T> {
    Leader(FlightGuard<T>),
    Follower(Arc<Flight<T>>),
}

/// Held by a flight's leader. Dropping it ends the flight as abandoned, so that a follower takes over.
pub(super) struct FlightGuard<T> {
    flights: Arc<Flights<T>>,
    pub(super) flight: Arc<Flight<T>>,
}

impl<T> Flights<T> {
    pub(crate) fn new(max_wait: Duration) -> Arc<Self> {
        Arc::new(Self {
            by_key: Mutex::default(),
            max_wait: Duration::from_millis(millis(max_wait)),
        })
    }

    pub(super) fn join(self: &Arc<Self>, key: &[u8], name: &FlightName) -> Role<T> {
        let mut by_key = self.by_key.lock();
        if let Some(flight) = by_key.get(key).and_then(|named| named.get(name)) {
            return Role::Follower(Arc::clone(flight));
        }
        let flight = Arc::new(Flight {
            key: Bytes::copy_from_slice(key),
            name: *name,
            outcome: OnceLock::new(),
            ended: Notify::new(),
            overdue_at: Mutex::new(Instant::now() + self.max_wait),
        });
        let named = by_key.entry(flight.key.clone()).or_default();
        named.insert(*name, Arc::clone(&flight));
        Role::Leader(self.lead(flight))
    }

    pub(super) fn has(&self, key: &[u8], name: &FlightName) -> bool {
        let by_key = self.by_key.lock();
        by_key
            .get(key)
            .is_some_and(|named| named.contains_key(name))
    }

    pub(super) fn lead(self: &Arc<Self>, flight: Arc<Flight<T>>) -> FlightGuard<T> {
        FlightGuard {
            flights: Arc::clone(self),
            flight,
        }
    }

    /// True for one caller in each `max_wait`, who may then fill beside the leader.
    pub(super) fn may_overtake(&self, flight: &Flight<T>) -> bool {
        let (mut overdue_at, now) = (flight.overdue_at.lock(), Instant::now());
        let is_overdue = *overdue_at <= now;
        if is_overdue {
            *overdue_at = now + self.max_wait;
        }
        is_overdue
    }

    /// Waits for the flight's outcome. `None` if the leader is overdue and this caller may fill too.
    pub(super) async fn follow<'a>(&self, flight: &'a Flight<T>) -> Option<&'a FlightEnd<T>>
    where
        T: Send + Sync,
    {
        loop {
            let (overdue_at, ended) = (*flight.overdue_at.lock(), flight.ended.notified());
            if flight.outcome().is_some() || timeout_at(overdue_at, ended).await.is_ok() {
                return flight.outcome();
            }
            if self.may_overtake(flight) {
                return None;
            }
        }
    }

    /// Wakes the followers. If the flight has ended already, its first outcome stands.
    pub(super) fn end(&self, flight: &Arc<Flight<T>>, outcome: FlightEnd<T>) {
        if flight.outcome().is_some() {
            return;
        }
        let mut by_key = self.by_key.lock();
        if let Some(named) = by_key.get_mut(&flight.key)
            && (named.get(&flight.name)).is_some_and(|listed| Arc::ptr_eq(listed, flight))
        {
            named.remove(&flight.name);
            if named.is_empty() {
                by_key.remove(&flight.key);
            }
        }
        drop(by_key);
        if flight.outcome.set(outcome).is_ok() {
            flight.ended.notify_waiters();
        }
    }

    /// Keeps later callers out of the flights of `key`, or of all keys.
    pub(super) fn close(&self, key: Option<&[u8]>) {
        let mut by_key = self.by_key.lock();
        match key {
            Some(key) => drop(by_key.remove(key)),
            None => by_key.clear(),
        }
    }
}

impl<T> Flight<T> {
    /// `None` while it is under way.
    pub(super) fn outcome(&self) -> Option<&FlightEnd<T>> {
        self.outcome.get()
    }
}

impl<T> FlightGuard<T> {
    pub(super) fn end(self, outcome: FlightEnd<T>) {
        self.flights.end(&self.flight, outcome);
    }
}

impl<T> Drop for FlightGuard<T> {
    fn drop(&mut self) {
        self.flights.end(&self.flight, FlightEnd::Abandoned);
    }
}
