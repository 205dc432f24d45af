//! The options of a [`Cache`], and their defaults.

use std::sync::Arc;
use std::time::Duration;

use super::handle::Cache;
use super::shape::Shape;
use super::value::{AnyCodec, Value};
use crate::bloom::BloomFilter;
use crate::error::{Error, Result};
use crate::store::{self, DEFAULT_JITTER, Entry, LocalTier, check_jitter};
use crate::{OnFailure, Redis};

/// Options. One that is out of range makes every operation fail with
/// [`Config`](crate::ErrorKind::Config). Set them before cloning the cache: the result shares
/// nothing with earlier clones but Redis.
impl<V: Clone + Send + Sync + 'static> Cache<V> {
    /// Chooses the `ttl` of each value that is loaded, set or written through, such as the time
    /// that a token has left. `None` stands for the cache's own `ttl`, and zero caches nothing.
    ///
    /// [`jitter`](Self::jitter) shortens it, and any stale period follows it.
    #[must_use]
    pub fn ttl_from(
        self,
        choose: impl Fn(&str, &V) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self {
        let choose = move |key: &str, value: &Value| choose(key, value.get()?);
        self.with(|config| config.ttl_from = Some(Arc::new(choose)))
    }

    /// How long it is remembered that a key has no value. Zero remembers nothing.
    /// The default is 5 seconds, or the `ttl` if that is shorter.
    #[must_use]
    pub fn absent_ttl(self, ttl: Duration) -> Self {
        self.with(|config| config.absent_ttl = ttl)
    }

    /// Shortens each entry's `ttl` at random by up to this fraction, so that entries which were
    /// stored together do not expire together. The default is 0.1.
    #[must_use]
    pub fn jitter(self, fraction: f64) -> Self {
        self.with(|config| config.jitter = fraction)
    }

    /// For this long after its `ttl`, a value is still served while one instance loads it again in
    /// the background. An invalidated value is never served.
    ///
    /// The load is cancelled after this time, or after [`max_wait`](Self::max_wait) if that is
    /// longer.
    #[must_use]
    pub fn stale_while_revalidate(self, period: Duration) -> Self {
        self.with(|config| config.stale_while_revalidate = period)
    }

    /// For this long after its `ttl`, a value is served if loading it again fails. It must be
    /// longer than any [`stale_while_revalidate`](Self::stale_while_revalidate).
    #[must_use]
    pub fn stale_if_error(self, period: Duration) -> Self {
        self.with(|config| config.stale_if_error = period)
    }

    /// How long a caller waits for a load if there is a stale value. It then gets the stale value,
    /// and the load goes on in the background for a minute, or [`max_wait`](Self::max_wait) if that
    /// is longer. A caller for whom there is none waits as usual.
    ///
    /// It needs [`stale_if_error`](Self::stale_if_error), which says how old that value may be.
    ///
    /// With many keys, it applies only if each key that has to be loaded has a stale value.
    #[must_use]
    pub fn soft_timeout(self, wait: Duration) -> Self {
        self.with(|config| config.soft_timeout = Some(wait))
    }

    /// A read in this last fraction of a value's `ttl` has one instance load it again in the
    /// background. With 0.2, a value that is fresh for a minute is replaced after 48 seconds if it
    /// is in use, so that nobody waits for it. The default is 0.
    #[must_use]
    pub fn refresh_ahead(self, fraction: f64) -> Self {
        self.with(|config| config.refresh_ahead = fraction)
    }

    /// The version of the values. Raise it when they change in a way that the type's fields do not
    /// show, such as cents in place of euros. The default is 0.
    ///
    /// During a deploy each version keeps its own copy of a value, so neither reads nor evicts the
    /// other's. An invalidation or a write by any version reaches the copies of all.
    ///
    /// The pending writes of a [`WriteBehind`](super::WriteBehind) have no version, and any instance
    /// flushes them. There, rename the field whose meaning changes.
    ///
    /// Raise it too for a change that still decodes under a codec of your own, and for one inside
    /// `flatten`, `tag`, `untagged` or a tuple's later items that does not make the JSON longer.
    #[must_use]
    pub fn version(self, version: u32) -> Self {
        let version = (version > 0).then(|| format!("v{version}"));
        self.with(|config| config.version = version.unwrap_or_default())
    }

    /// Names up to 64 tags for each entry, for [`invalidate_tag`](Self::invalidate_tag).
    /// The closure gets the key, and the value unless its absence is being cached. The tags of
    /// several calls add up.
    #[must_use]
    pub fn tags(
        self,
        tags: impl Fn(&str, Option<&V>) -> Vec<String> + Send + Sync + 'static,
    ) -> Self {
        let tags = move |key: &str, value: &Value| tags(key, value.get());
        self.with(|config| config.taggers.push(Arc::new(tags)))
    }

    /// Answers `None` without a load for keys that `filter` knows to be absent.
    ///
    /// Keys that are set, written or invalidated through this cache are added to the filter.
    /// Building it from the source is up to the application; until then it denies nothing.
    ///
    /// Insert rows that are created in any other way yourself, or they read as absent.
    #[must_use]
    pub fn guard(self, filter: BloomFilter) -> Self {
        self.with(|config| config.guard = Some(filter))
    }

    /// Invalidates a key once more, `delay` after it was invalidated or written to the source. That
    /// covers loads from a database replica that lags. With [`write_then_invalidate`] and
    /// [`WriteThrough`](super::WriteThrough) it also covers a process that dies just after its write.
    ///
    /// The second delete is scheduled in Redis. Every cache of this name that has this option and
    /// has been used carries it out. To cover a death, `delay` must be longer than the write.
    ///
    /// It is not scheduled during an outage, and a server that evicts keys can lose it.
    ///
    /// [`write_then_invalidate`]: Self::write_then_invalidate
    #[must_use]
    pub fn second_delete(self, delay: Duration) -> Self {
        self.with(|config| config.second_delete = Some(delay))
    }

    /// Keeps copies of fresh entries in this process. The handle must be able to subscribe.
    #[must_use]
    pub fn local_tier(self, tier: LocalTier) -> Self {
        self.with(|config| config.store.local = Some(tier))
    }

    /// How soon a loader whose process died is replaced. One that lives renews its lease.
    /// The default is 5 seconds, and the least is 100 ms.
    #[must_use]
    pub fn lease(self, lease: Duration) -> Self {
        self.with(|config| config.store.lease = lease)
    }

    /// How long callers wait for another's load, before one of them in each process loads too.
    /// It also bounds the wait for [`max_concurrent_loads`](Self::max_concurrent_loads).
    /// The default is 10 seconds.
    #[must_use]
    pub fn max_wait(self, wait: Duration) -> Self {
        self.with(|config| config.store.max_wait = wait)
    }

    /// Caps the loads that this cache runs at once in this process, which protects the source when
    /// Redis is down or cold. Others wait, and fail with [`Busy`](crate::ErrorKind::Busy) after
    /// [`max_wait`](Self::max_wait). By default there is no cap.
    #[must_use]
    pub fn max_concurrent_loads(self, loads: usize) -> Self {
        self.with(|config| config.max_concurrent_loads = Some(loads))
    }

    /// The most bytes that a value may encode to, up to 64 MiB. The default is 1 MiB.
    /// A larger value is refused by `set`. If it was loaded, it is returned and not stored.
    #[must_use]
    pub fn max_value_size(self, bytes: usize) -> Self {
        self.with(|config| config.max_value_size = bytes)
    }

    /// Whether loads go ahead when Redis fails, as they do by default, or give its error.
    ///
    /// The reads of a [`WriteBehind`](super::WriteBehind) give the error by default, since the source
    /// lacks the pending writes.
    #[must_use]
    pub fn on_failure(self, on_failure: OnFailure) -> Self {
        self.with(|config| config.on_failure = Some(on_failure))
    }
}

pub(super) const KIND: &str = "cache1";

/// Redis copies a value for each read, and serves nobody while it does.
const MAX_VALUE_SIZE: usize = 64 << 20;

type TtlChooser = dyn Fn(&str, &Value) -> Option<Duration> + Send + Sync;
type Tagger = dyn Fn(&str, &Value) -> Vec<String> + Send + Sync;

#[derive(Clone)]
pub(super) struct Config {
    pub(super) redis: Redis,
    pub(super) name: Arc<str>,
    pub(super) codec: Arc<dyn AnyCodec>,
    pub(super) shape: fn() -> Shape,
    /// Empty for version 0.
    pub(super) version: String,
    pub(super) ttl: Duration,
    pub(super) ttl_from: Option<Arc<TtlChooser>>,
    pub(super) absent_ttl: Duration,
    pub(super) jitter: f64,
    pub(super) stale_while_revalidate: Duration,
    pub(super) stale_if_error: Duration,
    pub(super) soft_timeout: Option<Duration>,
    pub(super) refresh_ahead: f64,
    pub(super) taggers: Vec<Arc<Tagger>>,
    pub(super) guard: Option<BloomFilter>,
    pub(super) second_delete: Option<Duration>,
    pub(super) max_value_size: usize,
    pub(super) max_concurrent_loads: Option<usize>,
    /// The default is `Allow`, except for the reads of write-behind.
    pub(super) on_failure: Option<OnFailure>,
    pub(super) store: store::Config,
}

impl Config {
    pub(super) fn new(redis: &Redis, name: &str, ttl: Duration, codec: Arc<dyn AnyCodec>) -> Self {
        Self {
            redis: redis.clone(),
            name: name.into(),
            codec,
            shape: Shape::unknown,
            version: String::new(),
            ttl,
            ttl_from: None,
            absent_ttl: ttl.min(Duration::from_secs(5)),
            jitter: DEFAULT_JITTER,
            stale_while_revalidate: Duration::ZERO,
            stale_if_error: Duration::ZERO,
            soft_timeout: None,
            refresh_ahead: 0.0,
            taggers: Vec::new(),
            guard: None,
            second_delete: None,
            max_value_size: 1 << 20,
            max_concurrent_loads: None,
            on_failure: None,
            store: store::Config::default(),
        }
    }

    /// How long a value is kept once it is stale.
    pub(super) fn stale(&self) -> Duration {
        self.stale_while_revalidate.max(self.stale_if_error)
    }

    /// For how long `value` is fresh, before jitter.
    pub(super) fn ttl_of(&self, key: &str, value: &Value) -> Duration {
        if value.as_any().is_none() {
            return self.absent_ttl;
        }
        let chosen = self.ttl_from.as_ref().and_then(|choose| choose(key, value));
        chosen.unwrap_or(self.ttl)
    }

    /// Whether the entry is fresh, or may be served while it is loaded again.
    pub(super) fn serves_at_once(&self, entry: &Entry<Value>) -> bool {
        entry.age()
            < entry
                .fresh_for()
                .saturating_add(self.stale_while_revalidate)
    }

    /// Whether the entry may be served in place of a load that has failed or is slow.
    pub(super) fn serves_as_fallback(&self, entry: &Entry<Value>) -> bool {
        entry.age() < entry.fresh_for().saturating_add(self.stale_if_error)
    }

    /// Whether the entry is stale, or so close to it that it is loaded again already.
    pub(super) fn needs_refresh(&self, entry: &Entry<Value>) -> bool {
        let left = entry.fresh_for().saturating_sub(entry.age());
        left.as_secs_f64() <= entry.fresh_for().as_secs_f64() * self.refresh_ahead
    }

    pub(super) fn check(&self) -> Result<()> {
        let fault = if self.ttl.is_zero() {
            "ttl must not be zero"
        } else if !(1..=MAX_VALUE_SIZE).contains(&self.max_value_size) {
            "max_value_size must be from 1 byte to 64 MiB"
        } else if (self.max_concurrent_loads).is_some_and(|loads| !(1..=1_000_000).contains(&loads))
        {
            "max_concurrent_loads must be from 1 to 1,000,000"
        } else if self.second_delete == Some(Duration::ZERO) {
            "second_delete needs a delay above zero"
        } else if !(0.0..1.0).contains(&self.refresh_ahead) {
            "refresh_ahead is a fraction of the ttl, at least 0 and below 1"
        } else if self.soft_timeout.is_some() && self.stale_if_error.is_zero() {
            "soft_timeout serves the values that stale_if_error keeps; set that too"
        } else if !self.stale_if_error.is_zero()
            && self.stale_if_error <= self.stale_while_revalidate
        {
            "stale_if_error has no effect unless it is longer than stale_while_revalidate"
        } else if self.store.local.is_some() && !self.redis.can_subscribe() {
            "a local_tier on your own pool needs `RedisBuilder::subscriber_url`"
        } else {
            return check_jitter(self.jitter).and(self.store.check());
        };
        Err(Error::config(format!("cache {:?}: {fault}", self.name)))
    }
}
