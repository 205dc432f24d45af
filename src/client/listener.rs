//! Subscriptions that outlive faults: the one source of pushed messages for every pattern.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::feed::Feed;
use super::handle::Redis;
use super::topology::Topology;
use crate::error::{Error, ErrorKind, Result};

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// A missing permission or protocol seldom mends itself.
const HOPELESS_RETRY_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Topic {
    Channel(Bytes),
    Pattern(Bytes),
    /// Needs Redis 7.
    Shard(Bytes),
}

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

type Handler = Arc<dyn Fn(Event<'_>) + Send + Sync>;

/// The topics of a handle that have listeners.
pub(super) type Registry = Mutex<HashMap<Topic, Arc<Audience>>>;

/// Everyone in this process who listens to one topic.
#[derive(Default)]
pub(super) struct Audience {
    handlers: Mutex<Handlers>,
    status: watch::Sender<Status>,
    emptied: Notify,
}

#[derive(Default)]
struct Handlers {
    next_id: u64,
    /// Copied on write, so that a handler runs under no lock and may drop a listener.
    by_id: Arc<BTreeMap<u64, Handler>>,
}

#[derive(Default)]
enum Status {
    #[default]
    Subscribing,
    Live(Weak<Feed>),
    Failed(Error),
}

impl Audience {
    pub(super) fn tell(&self, event: Event<'_>) {
        let handlers = Arc::clone(&self.handlers.lock().by_id);
        for handler in handlers.values() {
            handler(event);
        }
    }

    fn is_empty(&self) -> bool {
        self.handlers.lock().by_id.is_empty()
    }

    async fn until_empty(&self) {
        while !self.is_empty() {
            self.emptied.notified().await;
        }
    }
}

/// Listens until dropped.
pub(crate) struct Listener {
    redis: Redis,
    audience: Arc<Audience>,
    id: u64,
}

impl Redis {
    /// Subscribes in the background, and again after every fault.
    ///
    /// `handler` runs on the connection's task, so it must be quick. It must not own the listener.
    pub(crate) fn listen(
        &self,
        topic: Topic,
        handler: impl Fn(Event<'_>) + Send + Sync + 'static,
    ) -> Listener {
        let mut registry = self.registry().lock();
        let is_new = !registry.contains_key(&topic);
        let audience = Arc::clone(registry.entry(topic.clone()).or_default());
        let id = {
            let mut handlers = audience.handlers.lock();
            handlers.next_id += 1;
            let id = handlers.next_id;
            Arc::make_mut(&mut handlers.by_id).insert(id, Arc::new(handler));
            id
        };
        drop(registry);
        if is_new {
            self.spawn(serve(self.clone(), topic, Arc::clone(&audience)));
        }
        Listener {
            redis: self.clone(),
            audience,
            id,
        }
    }
}

impl Listener {
    /// Waits, within the deadline, until Redis has confirmed the subscription.
    ///
    /// An error of kind `Config` means that this handle cannot subscribe at all.
    pub(crate) async fn ready(&self) -> Result<()> {
        let mut status = self.audience.status.subscribe();
        let settled = status.wait_for(|status| !matches!(status, Status::Subscribing));
        let limit = self.redis.timeout();
        match tokio::time::timeout(limit, settled).await {
            Ok(Ok(status)) => match &*status {
                Status::Failed(error) => Err(error.clone()),
                _ => Ok(()),
            },
            _ => Err(Error::new(
                ErrorKind::TimedOut,
                format!("Redis did not confirm a subscription within {limit:?}"),
            )),
        }
    }

    /// Everything published between `Subscribed` and this instant has been delivered. It moves on
    /// twice a second, and is `None` while the subscription is down.
    pub(crate) fn confirmed_at(&self) -> Option<Instant> {
        match &*self.audience.status.borrow() {
            Status::Live(feed) => Some(feed.upgrade()?.confirmed_at()),
            _ => None,
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // Dropped after the lock is released: a handler may own other listeners.
        let _handler = Arc::make_mut(&mut self.audience.handlers.lock().by_id).remove(&self.id);
        if self.audience.is_empty() {
            self.audience.emptied.notify_one();
        }
    }
}

/// Keeps `topic` subscribed while it has listeners. One task does all of a topic's subscribing
/// and unsubscribing, so the two cannot overtake each other.
async fn serve(redis: Redis, topic: Topic, audience: Arc<Audience>) {
    loop {
        match subscribe(redis.topology(), &topic, &audience).await {
            Ok((feed, ended)) => {
                audience.tell(Event::Subscribed);
                let live = Status::Live(Arc::downgrade(&feed));
                audience.status.send_replace(live);
                ended.run_until_cancelled(audience.until_empty()).await;
                audience.status.send_replace(Status::Subscribing);
                // Also for a listener that joined just as the last one left.
                audience.tell(Event::Lost);
                feed.unsubscribe(&topic).await;
            }
            Err(error) => {
                let pause = if error.is_outage() {
                    redis.topology().suspicion.notify_one();
                    RETRY_INTERVAL
                } else {
                    HOPELESS_RETRY_INTERVAL
                };
                audience.status.send_replace(Status::Failed(error));
                let _ = tokio::time::timeout(pause, audience.until_empty()).await;
            }
        }
        let mut registry = redis.registry().lock();
        if audience.is_empty() {
            registry.remove(&topic);
            return;
        }
    }
}

async fn subscribe(
    topology: &Topology,
    topic: &Topic,
    audience: &Arc<Audience>,
) -> Result<(Arc<Feed>, CancellationToken)> {
    let (Topic::Channel(name) | Topic::Pattern(name) | Topic::Shard(name)) = topic;
    // The server that a publisher on this channel reaches, so that a confirmed heartbeat covers it.
    let node = topology.node_for(topology.slot(name)).await?;
    let feed = Feed::of(&node).await?;
    let ended = feed.subscribe(topic, Arc::clone(audience)).await?;
    Ok((feed, ended))
}
