//! Runs a request under a permit.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Extensions;
use http::request::Parts;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::guard::{Demand, OnLoss};
use super::service::{Admission, Config, admitting_service};
use crate::client::Redis;
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::lease::held::{FOREVER, Grant, InProcess, Lease, LeaseGuard};
use crate::lock::{HeldLock, Semaphore};
use crate::middleware::{Key, OnFailure, Options, Rejection, RejectionKind, lookup_failed};
use crate::naming::{LayerKeys, StoredKey};
use crate::runtime::timeout;

/// Nobody knows when a permit will come free.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Lets a limited number of requests at a time run for each key, across all instances.
///
/// A request over the limit is refused with 429, or `RESOURCE_EXHAUSTED` to gRPC, unless it may
/// [wait](Self::max_wait). A request counts until its response body ends, or for as long
/// as its handler keeps the [`HeldPermit`]. While Redis fails, each
/// instance applies the limit by itself. Around a client, put it inside an [`OutboundLayer`](crate::OutboundLayer).
///
/// A request goes on if its permit is lost, unless `on_failure` is `Refuse`, which cancels it.
///
/// ```no_run
/// # use redis_layers::{Key, Redis, lock::ConcurrencyLayer};
/// # fn example(redis: &Redis) -> axum::Router {
/// // Authenticate the header outside this layer.
/// let five_each = ConcurrencyLayer::new(redis, "api", 5, Key::header("x-api-key"));
/// axum::Router::new().layer(five_each)
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct ConcurrencyLayer(Arc<Config<Limiting>>);

admitting_service!(
    /// The service of a [`ConcurrencyLayer`].
    ConcurrencyService,
    ConcurrencyLayer,
    Limiting,
    "30 seconds"
);

/// Keeps a request's permits, of every [`ConcurrencyLayer`] that it has passed, while any clone
/// lives. Move it into the task of a WebSocket, and the connection counts until it closes.
///
/// It is a request extension, and an axum extractor.
#[derive(Clone, Debug, Default)]
pub struct HeldPermit(Option<HeldLock>);

crate::host_traits::axum_extractor!(
    HeldPermit,
    "the request has no permit: add a `ConcurrencyLayer` to this route, or extract \
     `Option<HeldPermit>` where `skip_if` lets requests through"
);

type FoundLimit = BoxFuture<'static, Result<Option<u32>>>;
type LimitLookup = dyn Fn(&Parts) -> FoundLimit + Send + Sync;
type Predicate = dyn Fn(&Parts) -> bool + Send + Sync;

#[derive(Clone)]
struct Limiting {
    semaphore: Semaphore,
    local: Arc<LocalPermits>,
    limit_from: Option<Arc<LimitLookup>>,
    reserve: Option<(u32, Arc<Predicate>)>,
}

impl ConcurrencyLayer {
    /// Lets `limit` requests run for each `key`. With 0, it refuses them all.
    ///
    /// Layers and semaphores with the same `name` share their permits.
    pub fn new(redis: &Redis, name: &str, limit: u32, key: Key) -> Self {
        Self::from_semaphore(Semaphore::new(redis, name, limit), key)
    }

    /// Takes a permit of `semaphore` for each request, and follows
    /// [`set_limit`](Semaphore::set_limit) on a clone of it.
    pub fn from_semaphore(semaphore: Semaphore, key: Key) -> Self {
        let options = Options::new(semaphore.name(), None);
        let limiting = Limiting {
            semaphore,
            local: Arc::default(),
            limit_from: None,
            reserve: None,
        };
        Self(Config::new(limiting, key, Duration::from_secs(30), options))
    }

    /// Chooses the limit from the request, such as by the customer's plan. `None` keeps the usual
    /// one. Requests with the same key should get the same limit.
    #[must_use]
    pub fn limit_from(
        mut self,
        limit: impl Fn(&Parts) -> Option<u32> + Send + Sync + 'static,
    ) -> Self {
        let look_up = move |request: &Parts| std::future::ready(Ok(limit(request))).boxed();
        self.config().admission.limit_from = Some(Arc::new(look_up));
        self
    }

    /// The same as [`limit_from`](Self::limit_from), for a limit that has to be looked up.
    ///
    /// If the lookup fails, the request is refused with 500, or as an [`Error`] of this crate says.
    #[must_use]
    pub fn limit_from_async<F, E>(
        mut self,
        look_up: impl Fn(&Parts) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Option<u32>, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        let look_up = move |request: &Parts| {
            let limit = look_up(request);
            async move { limit.await.map_err(|cause| lookup_failed("a limit", cause)) }.boxed()
        };
        self.config().admission.limit_from = Some(Arc::new(look_up));
        self
    }

    /// Keeps the last `permits` of the limit for requests that have priority, so that the others
    /// are refused first. Those with priority also wait ahead of the others.
    #[must_use]
    pub fn reserve(
        mut self,
        permits: u32,
        has_priority: impl Fn(&Parts) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.config().admission.reserve = Some((permits, Arc::new(has_priority)));
        self
    }

    /// See [`Semaphore::lease`].
    #[must_use]
    pub fn lease(mut self, lease: Duration) -> Self {
        let semaphore = &mut self.config().admission.semaphore;
        *semaphore = semaphore.clone().lease(lease);
        self
    }
}

impl Admission for Limiting {
    /// The request's own limit, and the reserve that it must leave.
    type Terms = (Option<FoundLimit>, u32);

    fn check(&self) -> Result<()> {
        self.semaphore.check_options()?;
        let limit = self.semaphore.limit();
        match self.reserve {
            Some((reserve, _)) if self.limit_from.is_none() && (1..=reserve).contains(&limit) => {
                Err(Error::config(format!(
                    "a `reserve` of {reserve} leaves none of the {limit} permits to other requests"
                )))
            }
            _ => Ok(()),
        }
    }

    fn layer_keys(&self) -> &Arc<LayerKeys> {
        &self.semaphore.layer_keys
    }

    fn terms(
        &self,
        request: &Parts,
        outer: Option<Demand>,
    ) -> Result<Option<(Demand, Self::Terms)>, Rejection> {
        let reserve = match &self.reserve {
            Some((permits, has_priority)) if !has_priority(request) => *permits,
            _ => 0,
        };
        let limit = self.semaphore.limit();
        let demand = Demand::Permit { limit, reserve };
        if outer == Some(demand) {
            return Ok(None);
        }
        let own_limit = self.limit_from.as_ref().map(|look_up| look_up(request));
        Ok(Some((demand, (own_limit, reserve))))
    }

    async fn admit(
        config: &Config<Self>,
        key: &StoredKey,
        (limit, reserve): Self::Terms,
    ) -> Result<Option<LeaseGuard>, Rejection> {
        let limiting = &config.admission;
        let own_limit = match limit {
            Some(limit) => limit.await?.map(|it| limiting.semaphore.with_limit(it)),
            None => None,
        };
        let semaphore = own_limit.as_ref().unwrap_or(&limiting.semaphore);
        if semaphore.limit() <= reserve {
            return Err(over_the_limit());
        }
        let start = Instant::now();
        let taken = match &key.other_name {
            None => semaphore.take(&key.name, 1, reserve, config.max_wait).await,
            Some(clear) => {
                let names = [&key.name[..], clear];
                Box::pin(take_secret(semaphore, names, reserve, config.max_wait)).await
            }
        };
        let error = match taken {
            Ok(guard) => {
                if config.options.on_failure.is_none() {
                    guard
                        .lease()
                        .attach(Box::new(limiting.local.count(&key.name)));
                }
                return Ok(Some(guard));
            }
            Err(error) => error,
        };
        // The last means that the reserve leaves nothing of the limit.
        if let ErrorKind::Busy | ErrorKind::Full | ErrorKind::InvalidInput = error.kind() {
            return Err(over_the_limit());
        }
        config.options.tolerate(error)?;
        if config.options.on_failure.is_some() {
            return Ok(None);
        }
        let limit = semaphore.limit().saturating_sub(reserve);
        let wait = config.max_wait.saturating_sub(start.elapsed());
        let permit = Box::pin(limiting.local.take(&key.name, limit, wait)).await;
        let permit = Box::new(InProcess(permit.ok_or_else(over_the_limit)?));
        let grant = Grant::new(0, Instant::now(), FOREVER);
        let guard = semaphore.watchdog.start(grant, permit, FOREVER, FOREVER);
        Ok(Some(guard?))
    }

    /// It makes no sense to cancel running requests while new ones are let through.
    fn on_loss(options: &Options) -> OnLoss {
        match options.on_failure {
            Some(OnFailure::Refuse) => OnLoss::Cancel,
            _ => OnLoss::Continue,
        }
    }

    fn hand_over(lease: Option<&Arc<Lease>>, request: &mut Extensions) {
        let HeldPermit(kept) = request.get_or_insert_default();
        if let Some(lease) = lease {
            *kept = Some(HeldLock::keeping(lease).inside(kept.take()));
        }
    }
}

/// Leaves room for the permits that are held under the secret in clear, and never writes that name.
async fn take_secret(
    semaphore: &Semaphore,
    [name, clear]: [&[u8]; 2],
    reserve: u32,
    wait: Duration,
) -> Result<LeaseGuard> {
    let start = Instant::now();
    let taking = semaphore.take(name, 1, reserve, wait);
    let (guard, in_clear) = tokio::join!(taking, semaphore.in_use_as(clear));
    let Ok(in_clear @ 1..) = in_clear else {
        return guard;
    };
    guard?.release().await?;
    let (reserve, wait) = (
        reserve.saturating_add(in_clear),
        wait.saturating_sub(start.elapsed()),
    );
    semaphore.take(name, 1, reserve, wait).await
}

fn over_the_limit() -> Rejection {
    let detail = "too many requests are in flight; try again when one has ended";
    Rejection::new(RejectionKind::RateLimited, detail).with_retry_after(RETRY_AFTER)
}

/// The permits that one instance has in use, by which it limits itself while Redis fails.
#[derive(Default)]
struct LocalPermits {
    in_use: Mutex<HashMap<Vec<u8>, u32>>,
    released: Notify,
}

struct LocalPermit {
    permits: Arc<LocalPermits>,
    key: Vec<u8>,
}

impl LocalPermits {
    /// `None` if `limit` are still in use after `wait`.
    async fn take(self: &Arc<Self>, key: &[u8], limit: u32, wait: Duration) -> Option<LocalPermit> {
        let taking = async {
            loop {
                let released = self.released.notified();
                if let Some(permit) = self.try_take(key, limit) {
                    return permit;
                }
                released.await;
            }
        };
        timeout(wait, taking).await.ok()
    }

    /// Counts a permit that Redis has granted.
    fn count(self: &Arc<Self>, key: &[u8]) -> Option<LocalPermit> {
        self.try_take(key, u32::MAX)
    }

    fn try_take(self: &Arc<Self>, key: &[u8], limit: u32) -> Option<LocalPermit> {
        let mut in_use = self.in_use.lock();
        if in_use.get(key).copied().unwrap_or(0) >= limit {
            return None;
        }
        *in_use.entry(key.to_vec()).or_default() += 1;
        Some(LocalPermit {
            permits: Arc::clone(self),
            key: key.to_vec(),
        })
    }
}

impl Drop for LocalPermit {
    fn drop(&mut self) {
        let key = std::mem::take(&mut self.key);
        if let Entry::Occupied(mut in_use) = self.permits.in_use.lock().entry(key) {
            *in_use.get_mut() -= 1;
            if *in_use.get() == 0 {
                in_use.remove();
            }
        }
        self.permits.released.notify_waiters();
    }
}
