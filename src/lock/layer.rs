//! The layer and its options.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;

use super::locker::Locker;
use crate::client::Redis;
use crate::error::{Error, Result};
use crate::lease::held::FOREVER;
use crate::middleware::{Key, OnFailure, Options, layer_options};

const DEFAULT_MAX_HOLD: Duration = Duration::from_secs(10 * 60);

/// Lets one request at a time run for each key, across all instances.
///
/// A request that finds its lock held is refused with 409, or `ABORTED` to gRPC. The lock is held
/// until the response body ends. If it is lost, the handler is cancelled and the client gets an
/// error. Handlers find a [`HeldLock`](super::HeldLock) in the request's extensions.
#[derive(Clone, Debug)]
pub struct LockLayer(pub(super) Arc<Config>);

type Predicate = dyn Fn(&Parts) -> bool + Send + Sync;

#[derive(Clone)]
pub(super) struct Config {
    pub(super) locker: Locker,
    pub(super) key: Arc<Key>,
    pub(super) shared_if: Vec<Arc<Predicate>>,
    pub(super) wait: Duration,
    pub(super) max_stall: Duration,
    pub(super) options: Options,
}

impl Config {
    pub(super) fn check(&self) -> Result<()> {
        self.options.check(|| {
            if self.max_stall.is_zero() {
                return Err(Error::config("a lock's `max_stall` must be more than zero"));
            }
            self.key.check()?;
            self.locker.check_options()
        })
    }
}

impl LockLayer {
    /// Locks each request by its `key`. Layers and lockers with the same `name` share their locks.
    pub fn new(redis: &Redis, name: &str, key: Key) -> Self {
        Self::from_locker(Locker::new(redis, name), key)
    }

    /// Locks with `locker` and its options, such as a [Redlock](Locker::redlock).
    pub fn from_locker(mut locker: Locker, key: Key) -> Self {
        locker.max_hold.get_or_insert(DEFAULT_MAX_HOLD);
        Self(Arc::new(Config {
            options: Options::new(locker.name(), Some(OnFailure::Refuse)),
            key: locker.layer_keys.add(key),
            locker,
            shared_if: Vec::new(),
            wait: Duration::ZERO,
            max_stall: Duration::from_secs(5),
        }))
    }

    /// Lets requests for which `predicate` is true [share](Locker::lock_shared) the lock. They run
    /// together, but never beside any other request for their key. Each call adds a predicate.
    ///
    /// ```no_run
    /// # fn example(layer: redis_layers::LockLayer) {
    /// let read_write = layer.shared_if(|request| request.method.is_safe());
    /// # }
    /// ```
    #[must_use]
    pub fn shared_if(mut self, predicate: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.config().shared_if.push(Arc::new(predicate));
        self
    }

    /// How long a request waits in line before it is refused. By default it does not wait.
    #[must_use]
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.config().wait = wait;
        self
    }

    /// How long a client that holds the lock may stall, or how far it may fall behind a pace of
    /// 8 KiB a second. The default is 5 seconds, and `Duration::MAX` is no limit.
    ///
    /// After that its request body fails, or its response is cut short. The first MiB of a response
    /// never waits for the client. Only the request bodies of axum and tonic can be limited.
    #[must_use]
    pub fn max_stall(mut self, max_stall: Duration) -> Self {
        self.config().max_stall = max_stall.min(FOREVER);
        self
    }

    /// See [`Locker::lease`].
    #[must_use]
    pub fn lease(self, lease: Duration) -> Self {
        self.map_locker(|locker| locker.lease(lease))
    }

    /// See [`Locker::max_hold`]. The default is 10 minutes, so that no client keeps a lock for good.
    /// It includes the time that a streamed response takes.
    #[must_use]
    pub fn max_hold(self, max_hold: Duration) -> Self {
        self.map_locker(|locker| locker.max_hold(max_hold))
    }

    /// See [`Locker::min_replicas`].
    #[must_use]
    pub fn min_replicas(self, replicas: u32, limit: Duration) -> Self {
        self.map_locker(|locker| locker.min_replicas(replicas, limit))
    }

    /// See [`Locker::label`].
    #[must_use]
    pub fn label(self, label: impl AsRef<str>) -> Self {
        self.map_locker(|locker| locker.label(label))
    }

    layer_options!();

    /// This layer, or the error that its options would give every request.
    pub fn validate(self) -> Result<Self> {
        self.check().map(|()| self)
    }

    pub(super) fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn config(&mut self) -> &mut Config {
        let config = Arc::make_mut(&mut self.0);
        config.options.reopen();
        config
    }

    fn options_mut(&mut self) -> &mut Options {
        &mut self.config().options
    }

    fn map_locker(mut self, change: impl FnOnce(Locker) -> Locker) -> Self {
        let config = self.config();
        config.locker = change(config.locker.clone());
        self
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("locker", &self.locker)
            .field("max_wait", &self.wait)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
