//! A topic, and those in this process who listen to it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytes::Bytes;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::{Notify, OnceCell};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::heartbeat::Heartbeat;
use crate::client::failure::refusal_code;
use crate::error::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Topic {
    Channel(Bytes),
    Pattern(Bytes),
    /// A plain channel on a server without shards, so its name must not also be a `Channel`.
    Shard(Bytes),
}

impl Topic {
    pub(crate) fn name(&self) -> &Bytes {
        let (Self::Channel(name) | Self::Pattern(name) | Self::Shard(name)) = self;
        name
    }

    /// Whether a refusal of `SSUBSCRIBE` or `SPUBLISH` may mean that the server has no such command.
    /// Hosts have their own words for that, so only a plain channel that works confirms it.
    pub(crate) fn lacks_shards(error: &Error) -> bool {
        refusal_code(error) == Some("ERR")
    }
}

/// A topic's events come one at a time, in the order `Subscribed`, messages, `Lost`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event<'a> {
    Message {
        channel: &'a Bytes,
        payload: &'a Bytes,
    },
    /// The subscription broke. Messages are missed from some time ago until `Subscribed`.
    Lost,
    /// Redis confirmed the subscription. A listener that joins a live topic does not see this.
    Subscribed,
}

pub(crate) type Handler = Arc<dyn Fn(Event<'_>) + Send + Sync>;
type Snapshot = Arc<[Handler]>;

/// The topics of a handle that have listeners.
#[derive(Default)]
pub(crate) struct Registry {
    pub(crate) topics: Mutex<HashMap<Topic, Arc<TopicListeners>>>,
    pub(crate) has_warned: AtomicBool,
    /// Set once a message has come through.
    pub(crate) hears: OnceCell<()>,
}

/// Everyone in this process who listens to one topic.
#[derive(Default)]
pub(crate) struct TopicListeners {
    /// Its messages are data, not hints, so those of other databases must not be heard.
    pub(crate) carries_data: bool,
    handlers: Mutex<Handlers>,
    /// Whether `Subscribed` was told, and `Lost` not since. Held while handlers run.
    is_subscribed: Mutex<bool>,
    /// Not a watch channel, which would add a sixth to the memory of an idle subscription.
    status: Mutex<Status>,
    status_changed: Notify,
    emptied: Notify,
}

#[derive(Default)]
struct Handlers {
    next_id: u64,
    /// In the order of their IDs. Most topics have one, which then needs no allocation.
    by_id: SmallVec<[(u64, Handler); 1]>,
    /// What runs outside this lock, so that a handler may drop a listener. A change discards it
    /// and the next event makes another, so joining and leaving do not pay for the crowd.
    snapshot: Option<Snapshot>,
}

#[derive(Default)]
pub(crate) enum Status {
    #[default]
    Subscribing,
    Live(Arc<Heartbeat>),
    Failed(Error),
}

impl TopicListeners {
    pub(crate) fn new(carries_data: bool) -> Self {
        Self {
            carries_data,
            ..Self::default()
        }
    }

    /// Gives the handler's ID. The snapshot that this outdates is for the caller to drop outside
    /// its locks, since a handler may own other listeners.
    pub(crate) fn add(&self, handler: Handler) -> (u64, Option<Snapshot>) {
        let mut handlers = self.handlers.lock();
        handlers.next_id += 1;
        let id = handlers.next_id;
        handlers.by_id.push((id, handler));
        (id, handlers.snapshot.take())
    }

    pub(crate) fn remove(&self, id: u64) {
        // Dropped after the lock is released, as above.
        let _removed = {
            let mut handlers = self.handlers.lock();
            let index = handlers.by_id.binary_search_by_key(&id, |(id, _)| *id);
            let removed = index.map(|index| handlers.by_id.remove(index));
            (removed, handlers.snapshot.take())
        };
        if self.is_empty() {
            self.emptied.notify_one();
        }
    }

    pub(crate) fn is_live(&self) -> bool {
        matches!(*self.status.lock(), Status::Live(_))
    }

    pub(crate) fn confirmed_at(&self) -> Option<Instant> {
        match &*self.status.lock() {
            Status::Live(heartbeat) => Some(heartbeat.confirmed_at()),
            _ => None,
        }
    }

    /// Passes on what a feed received, unless that subscription has `ended`.
    pub(crate) fn hear(&self, event: Event<'_>, ended: &CancellationToken) {
        let mut is_subscribed = self.is_subscribed.lock();
        if !ended.is_cancelled() {
            *is_subscribed = true;
            self.tell(event);
        }
    }

    pub(crate) fn set_status(&self, status: Status) {
        *self.status.lock() = status;
        self.status_changed.notify_waiters();
    }

    pub(crate) async fn settled(&self) -> Result<()> {
        loop {
            let changed = self.status_changed.notified();
            match &*self.status.lock() {
                Status::Subscribing => {}
                Status::Live(_) => return Ok(()),
                Status::Failed(error) => return Err(error.clone()),
            }
            changed.await;
        }
    }

    /// Call it once the subscription's token is cancelled.
    pub(crate) fn lose(&self, status: Status) {
        self.set_status(status);
        let mut is_subscribed = self.is_subscribed.lock();
        if std::mem::take(&mut *is_subscribed) {
            self.tell(Event::Lost);
        }
    }

    fn tell(&self, event: Event<'_>) {
        let snapshot = {
            let Handlers {
                by_id, snapshot, ..
            } = &mut *self.handlers.lock();
            let all = || by_id.iter().map(|(_, it)| Arc::clone(it)).collect();
            Arc::clone(snapshot.get_or_insert_with(all))
        };
        for handler in snapshot.iter() {
            handler(event);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.handlers.lock().by_id.is_empty()
    }

    pub(crate) async fn until_empty(&self) {
        while !self.wind_down_if_empty() {
            self.emptied.notified().await;
        }
    }

    /// One step, so that a listener who joins now waits for the next subscription.
    fn wind_down_if_empty(&self) -> bool {
        let handlers = self.handlers.lock();
        if handlers.by_id.is_empty() {
            self.set_status(Status::Subscribing);
        }
        handlers.by_id.is_empty()
    }
}
