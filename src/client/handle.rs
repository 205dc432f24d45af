//! The handle that every layer and service shares.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::FutureExt;
use parking_lot::Mutex;

use super::keyspace::KeyName;
use super::probe::sharding::Sharding;
use super::subscription::topic::Registry;
use super::topology::routes::Topology;
use crate::error::Result;
use crate::runtime::{OwnedTask, Task};
use crate::shutdown::{Owner, ShutdownReport, Tracker};
use crate::telemetry::LogThrottle;

/// A handle to Redis, shared by every layer and service. Clones are cheap and share one pool.
///
/// Each operation has one deadline. When a server stops answering, operations on it fail at once
/// until it is back. Connections and background tasks end when the last clone is dropped.
///
/// They run on the Tokio runtime that made the handle. If that ends, or a second runtime uses the
/// handle, they move to a thread of the crate's own, so that no runtime can hold up another.
///
/// ```no_run
/// # async fn run() -> redis_layers::Result<()> {
/// let redis = redis_layers::Redis::connect("redis://127.0.0.1").await?;
/// println!("Redis answers in {:?}", redis.health().await?.latency());
/// # Ok(()) }
/// ```
///
/// # Connections
///
/// Besides the shared connections, a handle opens one to each master on which it subscribes, one to
/// each Sentinel, and one for each waiting queue read and each lock that waits for replicas. They
/// send TCP keepalives after 30 idle seconds, unless your own pool opened them. Ordinary commands
/// use RESP2. Subscriptions and Sentinels need RESP3.
///
/// It asks all the Sentinels in its URL and follows the latest configuration, or the majority if it
/// may not run `SENTINEL MASTER`. It moves as soon as a failover is announced, since the old master
/// still accepts writes that are then lost.
///
/// When the handle moves to its own thread, subscribers see one gap. A write-behind's writer and a
/// credentials provider move too, so they must not block.
///
/// # Optional permissions
///
/// Without `+info`, the handle cannot find eviction, or a Cluster behind a plain URL. Behind
/// Sentinel it checks a master's role with `+role`, or else with `+info`. Connections get a name
/// only with `+client|setname`. Only `min_replicas` needs `+wait`, and a cache with a Bloom filter
/// needs that filter's commands.
///
/// # Overload
///
/// Each layer or service has only as much under way as Redis answers in two round trips and an
/// eighth of the timeout, and up to 65,536 calls waiting. Renewals and releases go first.
///
/// A call that moves over 16 KiB takes the *bulk lane*: separate connections, with 2 MiB under way
/// at a time and up to 1 GiB waiting for each service. The lane is chosen by the size that a value
/// last had, so one that another instance has just enlarged can be read once on the shared
/// connection.
///
/// | Input at its limit | Worst cost |
/// |---|---|
/// | Quotas on one request | one script for a batch |
/// | A long sliding log | trimmed and refunded in steps, over several calls |
/// | A full session | over 16 KiB, one shared `HGETALL` in the bulk lane |
/// | A user's sessions | capped and revoked a page at a time |
/// | The largest cache value | plain commands and no Lua; Redis itself needs about 50 ms to copy 64 MiB |
/// | 16 variants of a page | a fill copies up to 4 MiB in its script |
/// | 64 tags on an entry | one script for a batch of fills |
/// | An idempotent replay | up to 16 KiB in the script; a larger response is one `HMGET` |
/// | A line of 10,000 at a lock | one call handles 128 requests, drops 500 dead waiters and wakes 1,000 shared holders at most |
/// | The same at a semaphore | one call handles 128 requests, and drops or admits 500 at most |
/// | 1,000 keys in `lock_all` | two round trips, and one for each key from the first that is held; with a wait under 100 ms, one for each key |
/// | 10,000 keys in `get_or_load_many` | batches of calls, for 1,024 keys at a time |
/// | A key from a request's body | 2 MiB in the process for each request |
/// | The largest jobs | they pass through Lua, in the bulk lane |
/// | A long backlog to trim | goes on in further calls |
/// | Any number of jobs in `enqueue_many` or a batch | 256 jobs or 64 KiB in a call, or one larger job |
/// | A backlog of tracked jobs | one call moves about 256 KiB, and up to 64 records more, each of about 50 KiB if its headers are the largest |
/// | Creating or deleting a group with many tracked jobs | about 256 KiB in a call |
/// | Finding a plain job that was delayed | a search of the backlog, about 256 KiB in a call |
/// | 100,000 schedules | 100 ticks in a call |
/// | A topic's history of 50,000 messages | a subscriber reads 256 messages or 128 KiB in a call, and a publish drops 1,024 old ones at most |
/// | A million keys under the dashboard | a `SCAN` of 1,000 keys in a call |
/// | A leaderboard's largest page | 256 KiB of its data passes through Lua, and the rest is one `HMGET` |
/// | The largest Bloom filter | a rebuild fills it in steps, but allocates each of its 16 strings at once, at 1 to 3 ms a MiB |
/// | The largest message | one script in the bulk lane |
/// | An idle subscription | about 2 KB in the process |
/// | A client that does not read a cacheable response | twice `max_response_size` of memory while it is recorded, then once |
/// | Invalidating a URL that has a query | 3 calls by key and one by tag; on a Cluster the tag is 64 calls and a `PUBLISH` |
/// | A streamed response under a lock | 1 MiB read ahead, and one frame more |
/// | Idempotent requests that end during an outage | each layer keeps 65,536 outcomes in the process, and of their responses 1,024 or 64 MiB, whichever is more |
/// | Invalidations during an outage | each cache keeps 65,536 in the process, at under 200 bytes each |
/// | A write-behind batch | 1 MiB and one value more through Lua |
#[derive(Clone)]
pub struct Redis(Arc<Shared>);

/// For a task that is to end with the last handle.
pub(super) struct WeakRedis(Weak<Shared>);

struct Shared {
    topology: Arc<Topology>,
    prefix: String,
    database: i64,
    registry: Registry,
    commons: Commons,
    sharding: Arc<Sharding>,
    token_prefix: String,
    tokens_issued: AtomicU64,
    refusal_log: LogThrottle,
    tracker: Arc<Tracker>,
    _tasks: Vec<OwnedTask<()>>,
}

impl Redis {
    /// Waits, for `timeout` at most, until everything made from this handle has finished its work.
    /// Call it after the server and the workers have stopped, and before the process exits.
    ///
    /// It covers idempotent runs whose clients have gone, locks that are held or being released,
    /// refunds, cache fills and invalidations, also those that wait for an outage to end, and it
    /// flushes write-behind caches. Nothing is cancelled or closed: what the report lists goes on
    /// until the process ends.
    ///
    /// ```no_run
    /// # async fn run(redis: redis_layers::Redis) {
    /// let report = redis.shutdown(std::time::Duration::from_secs(10)).await;
    /// if !report.is_complete() {
    ///     eprintln!("{report}");
    /// }
    /// # }
    /// ```
    pub async fn shutdown(&self, timeout: Duration) -> ShutdownReport {
        self.0.tracker.finish(timeout).await
    }

    pub(super) fn new(
        topology: Arc<Topology>,
        prefix: String,
        database: i64,
        tasks: Vec<OwnedTask<()>>,
    ) -> Result<Self> {
        Ok(Self(Arc::new(Shared {
            topology,
            sharding: Sharding::new(&prefix),
            prefix,
            database,
            registry: Registry::default(),
            commons: Commons::default(),
            token_prefix: URL_SAFE_NO_PAD.encode(crate::random::bytes::<12>()?),
            tokens_issued: AtomicU64::new(0),
            refusal_log: LogThrottle::default(),
            tracker: Arc::default(),
            _tasks: tasks,
        })))
    }

    pub(crate) fn prefix(&self) -> &str {
        &self.0.prefix
    }

    /// The deadline of one operation.
    pub(crate) fn timeout(&self) -> Duration {
        self.0.topology.config.timeout
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.0.topology.is_cluster
    }

    /// Whether `other` is a clone of this handle.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// URL-safe text that no other call on any handle gives. It is not a secret.
    pub(crate) fn unique_token(&self) -> String {
        let serial = self.0.tokens_issued.fetch_add(1, Relaxed);
        [&self.0.token_prefix, itoa::Buffer::new().format(serial)].concat()
    }

    /// Spawns work that ends by itself, and that a shutdown waits for. It runs at the handle's home,
    /// so that it outlives its caller's runtime, and also works in a `Drop` on any thread.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        owner: Owner,
        task: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        let work = self.tracker().begin(owner);
        self.spawn_untracked(task.inspect(|_| drop(work)))
    }

    /// Like [`spawn`](Self::spawn), for a task that may never end. A shutdown does not wait for it.
    pub(crate) fn spawn_untracked<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        self.topology().home.spawn(Box::pin(task))
    }

    /// Like [`spawn`](Self::spawn), on the caller's runtime, for work that runs the application's code.
    pub(crate) fn spawn_here(&self, owner: Owner, task: impl Future<Output = ()> + Send + 'static) {
        let work = self.tracker().begin(owner);
        tokio::spawn(task.inspect(|()| drop(work)).boxed());
    }

    pub(crate) fn tracker(&self) -> &Arc<Tracker> {
        &self.0.tracker
    }

    pub(crate) fn commons(&self) -> &Commons {
        &self.0.commons
    }

    pub(super) fn downgrade(&self) -> WeakRedis {
        WeakRedis(Arc::downgrade(&self.0))
    }

    /// Keys of one group may meet in a command.
    pub(crate) fn batch_group(&self, key: &impl AsRef<[u8]>) -> u64 {
        if self.is_cluster() {
            self.topology().slot(key.as_ref()).into()
        } else if self.mixes_tags() {
            0
        } else {
            self.sharding().group_of(key.as_ref())
        }
    }

    pub(super) fn mixes_tags(&self) -> bool {
        self.sharding().mixes_tags(self.topology())
    }

    pub(super) fn topology(&self) -> &Topology {
        &self.0.topology
    }

    pub(super) fn database(&self) -> i64 {
        self.0.database
    }

    pub(super) fn sharding(&self) -> &Arc<Sharding> {
        &self.0.sharding
    }

    pub(super) fn registry(&self) -> &Registry {
        &self.0.registry
    }

    pub(super) fn refusal_log(&self) -> &LogThrottle {
        &self.0.refusal_log
    }
}

impl WeakRedis {
    pub(super) fn upgrade(&self) -> Option<Redis> {
        self.0.upgrade().map(Redis)
    }
}

debug_fields!(Redis, |it| prefix: it.prefix(), timeout: it.timeout());

/// State that all objects of one name on one handle share, whether or not they are clones.
#[derive(Default)]
pub(crate) struct Commons(Mutex<HashMap<(TypeId, KeyName), Weak<dyn Any + Send + Sync>>>);

impl Commons {
    /// The `T` that belongs to `key`. It is made anew if nobody holds it.
    pub(crate) fn get<T: Any + Send + Sync>(
        &self,
        key: &KeyName,
        make: impl FnOnce() -> T,
    ) -> Arc<T> {
        let (mut all, name) = (self.0.lock(), (TypeId::of::<T>(), key.clone()));
        if let Some(Ok(held)) = all.get(&name).and_then(Weak::upgrade).map(Arc::downcast) {
            return held;
        }
        if all.len() == all.capacity() {
            all.retain(|_, other| other.strong_count() > 0);
        }
        let made = Arc::new(make());
        all.insert(name, Arc::<T>::downgrade(&made));
        made
    }
}
