//! A cache's configuration, and its defaults.

use std::sync::Arc;
use std::time::Duration;

use super::shape::Shape;
use crate::bloom::BloomFilter;
use crate::error::{Error, Result};
use crate::store::{self, DEFAULT_JITTER, Entry, check_jitter};
use crate::{Codec, OnFailure, Redis};

pub(super) const KIND: &str = "cache1";

/// Redis copies a value for each read, and serves nobody while it does.
const MAX_VALUE_SIZE: usize = 64 << 20;

type TtlChooser<V> = dyn Fn(&str, &V) -> Option<Duration> + Send + Sync;
type Tagger<V> = dyn Fn(&str, Option<&V>) -> Vec<String> + Send + Sync;

#[derive(Clone)]
pub(super) struct Config<V> {
    pub(super) redis: Redis,
    pub(super) name: Arc<str>,
    pub(super) codec: Arc<dyn Codec<V>>,
    pub(super) shape: fn() -> Shape<V>,
    /// Empty for version 0.
    pub(super) version: String,
    pub(super) ttl: Duration,
    pub(super) ttl_from: Option<Arc<TtlChooser<V>>>,
    pub(super) absent_ttl: Duration,
    pub(super) jitter: f64,
    pub(super) stale_while_revalidate: Duration,
    pub(super) stale_if_error: Duration,
    pub(super) soft_timeout: Option<Duration>,
    pub(super) refresh_ahead: f64,
    pub(super) taggers: Vec<Arc<Tagger<V>>>,
    pub(super) guard: Option<BloomFilter>,
    pub(super) second_delete: Option<Duration>,
    pub(super) max_value_size: usize,
    pub(super) max_concurrent_loads: Option<usize>,
    /// The default is `Allow`, except for the reads of write-behind.
    pub(super) on_failure: Option<OnFailure>,
    pub(super) store: store::Config,
}

impl<V> Config<V> {
    pub(super) fn new(redis: &Redis, name: &str, ttl: Duration, codec: Arc<dyn Codec<V>>) -> Self {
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
    pub(super) fn ttl_of(&self, key: &str, value: Option<&V>) -> Duration {
        let Some(value) = value else {
            return self.absent_ttl;
        };
        let chosen = self.ttl_from.as_ref().and_then(|choose| choose(key, value));
        chosen.unwrap_or(self.ttl)
    }

    /// Whether the entry is fresh, or may be served while it is loaded again.
    pub(super) fn serves_at_once<T>(&self, entry: &Entry<T>) -> bool {
        entry.age()
            < entry
                .fresh_for()
                .saturating_add(self.stale_while_revalidate)
    }

    /// Whether the entry may be served in place of a load that has failed or is slow.
    pub(super) fn serves_as_fallback<T>(&self, entry: &Entry<T>) -> bool {
        entry.age() < entry.fresh_for().saturating_add(self.stale_if_error)
    }

    /// Whether the entry is stale, or so close to it that it is loaded again already.
    pub(super) fn needs_refresh<T>(&self, entry: &Entry<T>) -> bool {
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
