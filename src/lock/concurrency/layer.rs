//! The layer and its options.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::request::Parts;

use super::local::LocalPermits;
use crate::client::Redis;
use crate::error::{BoxError, Error, Result};
use crate::lease::held::FOREVER;
use crate::lock::semaphore::Semaphore;
use crate::middleware::{Key, Options, layer_options, lookup_failed};

/// Lets a limited number of requests at a time run for each key, across all instances.
///
/// A request over the limit is refused with 429, or `RESOURCE_EXHAUSTED` to gRPC, unless it may
/// [wait](Self::max_wait). A request counts until its response body ends. While Redis fails, each
/// instance applies the limit by itself. Around a client, put it inside an [`OutboundLayer`](crate::OutboundLayer).
///
/// ```no_run
/// # use redis_layers::{Key, Redis, lock::ConcurrencyLayer};
/// # fn example(redis: &Redis) -> axum::Router {
/// let five_each = ConcurrencyLayer::new(redis, "api", 5, Key::header("x-api-key"));
/// axum::Router::new().layer(five_each)
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct ConcurrencyLayer(pub(super) Arc<Config>);

type LimitLookup = dyn Fn(&Parts) -> BoxFuture<'static, Result<Option<u32>>> + Send + Sync;
type Predicate = dyn Fn(&Parts) -> bool + Send + Sync;

#[derive(Clone)]
pub(super) struct Config {
    pub(super) semaphore: Semaphore,
    pub(super) key: Arc<Key>,
    pub(super) local: Arc<LocalPermits>,
    pub(super) limit_from: Option<Arc<LimitLookup>>,
    pub(super) reserve: Option<(u32, Arc<Predicate>)>,
    pub(super) max_wait: Duration,
    pub(super) max_stall: Duration,
    pub(super) options: Options,
}

impl Config {
    pub(super) fn check(&self) -> Result<()> {
        self.options.check(|| self.find_mistake())
    }

    fn find_mistake(&self) -> Result<()> {
        if self.max_stall.is_zero() {
            let mistake = "a concurrency layer's `max_stall` must be more than zero";
            return Err(Error::config(mistake));
        }
        self.key.check()?;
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
        Self(Arc::new(Config {
            options: Options::new(semaphore.name(), None),
            key: semaphore.layer_keys.add(key),
            local: Arc::default(),
            semaphore,
            limit_from: None,
            reserve: None,
            max_wait: Duration::ZERO,
            max_stall: Duration::from_secs(30),
        }))
    }

    /// Chooses the limit from the request, such as by the customer's plan. `None` keeps the usual
    /// one. Requests with the same key should get the same limit.
    #[must_use]
    pub fn limit_from(
        mut self,
        limit: impl Fn(&Parts) -> Option<u32> + Send + Sync + 'static,
    ) -> Self {
        let look_up = move |request: &Parts| std::future::ready(Ok(limit(request))).boxed();
        self.config().limit_from = Some(Arc::new(look_up));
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
        self.config().limit_from = Some(Arc::new(look_up));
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
        self.config().reserve = Some((permits, Arc::new(has_priority)));
        self
    }

    /// How long a request waits in line before it is refused. By default it does not wait.
    #[must_use]
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.config().max_wait = wait;
        self
    }

    /// As [`LockLayer::max_stall`](crate::lock::LockLayer::max_stall), but 30 seconds by default.
    #[must_use]
    pub fn max_stall(mut self, max_stall: Duration) -> Self {
        self.config().max_stall = max_stall.min(FOREVER);
        self
    }

    /// See [`Semaphore::lease`].
    #[must_use]
    pub fn lease(mut self, lease: Duration) -> Self {
        let config = self.config();
        config.semaphore = config.semaphore.clone().lease(lease);
        self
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
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("semaphore", &self.semaphore)
            .field("max_wait", &self.max_wait)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
