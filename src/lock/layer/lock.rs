//! Runs a request under its lock.

use std::sync::Arc;
use std::time::Duration;

use http::Extensions;
use http::request::Parts;
use tokio::time::Instant;

use super::guard::{Demand, OnLoss};
use super::service::{Admission, Config, admitting_service};
use crate::client::Redis;
use crate::error::{ErrorKind, Result};
use crate::lease::held::{Lease, LeaseGuard};
use crate::lock::locker::token::Mode;
use crate::lock::{HeldLock, Locker};
use crate::middleware::{Key, OnFailure, Options, Rejection, RejectionKind};
use crate::naming::{LayerKeys, Names, StoredKey};

const DEFAULT_MAX_HOLD: Duration = Duration::from_secs(10 * 60);

/// Lets one request at a time run for each key, across all instances.
///
/// A request that finds its lock held is refused with 409, or `ABORTED` to gRPC. The lock is held
/// until the response body ends. If it is lost, the handler is cancelled and the client gets an
/// error. Handlers find a [`HeldLock`] in the request's extensions.
///
/// The lock is released before the client can see that end, so its next request finds the lock
/// free. A disconnect or a panic releases it too. A cancelled handler stops at an `await`, and what
/// it has done stays done. A streamed body is polled on a task of its own, which keeps the
/// `tracing` span but not task-local values.
#[derive(Clone, Debug)]
pub struct LockLayer(Arc<Config<Locking>>);

admitting_service!(
    /// The service of a [`LockLayer`].
    LockService,
    LockLayer,
    Locking,
    "5 seconds"
);

type Predicate = dyn Fn(&Parts) -> bool + Send + Sync;

#[derive(Clone)]
struct Locking {
    locker: Locker,
    shared_if: Vec<Arc<Predicate>>,
}

impl LockLayer {
    /// Locks each request by its `key`. Layers and lockers with the same `name` share their locks.
    pub fn new(redis: &Redis, name: &str, key: Key) -> Self {
        Self::from_locker(Locker::new(redis, name), key)
    }

    /// Locks with `locker` and its options, such as a [Redlock](Locker::redlock).
    pub fn from_locker(mut locker: Locker, key: Key) -> Self {
        locker.max_hold.get_or_insert(DEFAULT_MAX_HOLD);
        let options = Options::new(locker.name(), Some(OnFailure::Refuse));
        let locking = Locking {
            locker,
            shared_if: Vec::new(),
        };
        Self(Config::new(locking, key, Duration::from_secs(5), options))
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
        self.config().admission.shared_if.push(Arc::new(predicate));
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

    fn map_locker(mut self, change: impl FnOnce(Locker) -> Locker) -> Self {
        let locker = &mut self.config().admission.locker;
        *locker = change(locker.clone());
        self
    }
}

impl Admission for Locking {
    type Terms = Mode;

    fn check(&self) -> Result<()> {
        self.locker.check_options()
    }

    fn layer_keys(&self) -> &Arc<LayerKeys> {
        &self.locker.layer_keys
    }

    fn terms(
        &self,
        request: &Parts,
        outer: Option<Demand>,
    ) -> Result<Option<(Demand, Mode)>, Rejection> {
        let mode = match self.shared_if.iter().any(|is_shared| is_shared(request)) {
            true => Mode::Shared,
            false => Mode::Exclusive,
        };
        match outer {
            Some(Demand::Lock(Mode::Shared)) if mode == Mode::Exclusive => {
                let fix = "an outer `LockLayer` shares the lock that this one needs alone; \
                           give both the same `shared_if`";
                Err(Rejection::new(RejectionKind::Internal, fix))
            }
            outer => Ok(outer.is_none().then_some((Demand::Lock(mode), mode))),
        }
    }

    async fn admit(
        config: &Config<Self>,
        key: &StoredKey,
        mode: Mode,
    ) -> Result<Option<LeaseGuard>, Rejection> {
        let (locker, wait) = (&config.admission.locker, config.max_wait);
        let taken = match &key.other_name {
            None => locker.take_one(&key.name, mode, wait).await,
            Some(clear) => Box::pin(take_secret(locker, [&key.name, clear], mode, wait)).await,
        };
        match taken {
            Ok(guard) => Ok(Some(guard)),
            Err(error) if matches!(error.kind(), ErrorKind::Busy | ErrorKind::Full) => {
                Err(error.into())
            }
            Err(error) => config.options.tolerate(error).map(|()| None),
        }
    }

    fn on_loss(_: &Options) -> OnLoss {
        OnLoss::Cancel
    }

    fn hand_over(lease: Option<&Arc<Lease>>, request: &mut Extensions) {
        if let Some(lease) = lease {
            let held = HeldLock::keeping(lease).inside(request.remove());
            request.insert(held);
        }
    }
}

/// Also waits for a locker that holds the secret in clear, and otherwise never writes that name.
async fn take_secret(
    locker: &Locker,
    [name, clear]: [&[u8]; 2],
    mode: Mode,
    wait: Duration,
) -> Result<LeaseGuard> {
    let start = Instant::now();
    let taking = locker.take_one(name, mode, wait);
    let (guard, is_held_in_clear) = tokio::join!(taking, locker.is_held(clear));
    if !is_held_in_clear {
        return guard;
    }
    guard?.release().await?;
    let mut names = Names::from_iter([name.to_vec(), clear.to_vec()]);
    names.sort_unstable();
    let wait = wait.saturating_sub(start.elapsed());
    locker.take_all(names, name, mode, wait).await
}
