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
use crate::error::{Error, ErrorKind, Result};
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
        let mut random = [0; 12];
        getrandom::fill(&mut random).map_err(|cause| {
            let message = "the system gives no random numbers";
            Error::caused_by(ErrorKind::Config, message, cause.to_string())
        })?;
        Ok(Self(Arc::new(Shared {
            topology,
            sharding: Sharding::new(&prefix),
            prefix,
            database,
            registry: Registry::default(),
            commons: Commons::default(),
            token_prefix: URL_SAFE_NO_PAD.encode(random),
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
        format!("{}{serial:x}", self.0.token_prefix)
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
