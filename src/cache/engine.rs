//! The state behind a cache, and its lookups.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

use super::options::{Config, KIND};
use super::second_delete::SecondDeletes;
use super::shape::Shape;
use super::value::{Value, content};
use super::write::Invalidator;
use crate::OnFailure;
use crate::error::{Error, ErrorKind, Result};
use crate::statistics::{Event, Tally};
use crate::store::{Entry, Found, Query, Record, Store, check_tags, jittered};
use crate::telemetry::{self, Labelled, LogThrottle};

const MAX_KEY_SIZE: usize = 4096;

/// How many lookups of one `get_many` are under way at once.
const WINDOW: usize = 512;

type Selector = dyn Fn(&[u8]) -> bool + Send + Sync;

pub(super) struct Engine {
    pub(super) config: Config,
    pub(super) store: Store<Value>,
    /// The label of the shape of the values, which its records have as their variant.
    variant: Bytes,
    is_own_variant: Box<Selector>,
    pub(super) invalidator: Invalidator,
    pub(super) second_deletes: Option<SecondDeletes>,
    pub(super) load_permits: Option<Semaphore>,
    log: LogThrottle,
    tally: Arc<Tally>,
}

impl Engine {
    pub(super) fn start(mut config: Config) -> Result<Arc<Self>> {
        config.check()?;
        config.store.has_stamps = !config.taggers.is_empty() || !config.version.is_empty();
        let codec = Arc::clone(&config.codec);
        let Shape { label, is_padded } = (config.shape)();
        let decode = move |bytes: Bytes| {
            let value = codec.decode(&bytes).ok()?;
            match (is_padded, content(&bytes)) {
                (Some(is_padded), Ok(Some(json))) if is_padded(&value, json) => None,
                _ => Some(value),
            }
        };
        let store = Store::new(
            &config.redis,
            ("cache", KIND),
            &config.name,
            &config.store,
            decode,
        );
        let invalidator = Invalidator::new(&store, &config);
        Ok(Arc::new(Self {
            second_deletes: SecondDeletes::start(&config, &invalidator),
            load_permits: config.max_concurrent_loads.map(Semaphore::new),
            log: LogThrottle::default(),
            tally: Tally::of(&config.redis, KIND, &config.name),
            variant: label.clone(),
            is_own_variant: Box::new(move |variant| variant == label),
            invalidator,
            store,
            config,
        }))
    }

    /// Each `version` has its own entry for a key, and each shape its own record in that.
    pub(super) fn query<'a>(&'a self, key: &'a str) -> Query<'a> {
        Query {
            key: key.as_bytes(),
            partition: self.config.version.as_bytes(),
            selects: &*self.is_own_variant,
        }
    }

    /// Fresh or stale.
    pub(super) async fn look_up(&self, key: &str) -> Result<Option<Entry<Value>>> {
        let query = self.query(key);
        match self.local(query) {
            None => self.counted(self.store.get(query).await),
            entry => Ok(entry),
        }
    }

    /// As [`look_up`](Self::look_up), for all of `keys` at once.
    pub(super) async fn look_up_many(
        &self,
        keys: &[impl AsRef<str> + Sync],
    ) -> Vec<Result<Option<Entry<Value>>>> {
        let (mut entries, mut remote) = (
            Vec::with_capacity(keys.len()),
            Vec::with_capacity(keys.len()),
        );
        for query in keys.iter().map(|key| self.query(key.as_ref())) {
            let entry = self.local(query);
            remote.extend(entry.is_none().then_some(query.key));
            entries.push(Ok(entry));
        }
        if !remote.is_empty() {
            let found = self.store.get_many(&remote, self.query("")).await;
            let absent = entries.iter_mut().filter(|entry| matches!(entry, Ok(None)));
            absent
                .zip(found)
                .for_each(|(entry, found)| *entry = self.counted(found));
        }
        entries
    }

    fn local(&self, query: Query<'_>) -> Option<Entry<Value>> {
        self.store.local(query).inspect(|_| self.count("local_hit"))
    }

    fn counted(&self, found: Result<Found<Value>>) -> Result<Option<Entry<Value>>> {
        self.count(found.as_ref().map_or("error", Labelled::label));
        Ok(found?.entry)
    }

    pub(super) async fn get(&self, key: &str) -> Result<Value> {
        self.look_up(check_key(key)?).await.map(fresh_value)
    }

    pub(super) fn get_many(&self, keys: Vec<String>) -> BoxFuture<'_, Result<Vec<Value>>> {
        Box::pin(async move {
            keys.iter().try_for_each(|key| check_key(key).map(drop))?;
            let mut values = Vec::with_capacity(keys.len());
            for window in keys.chunks(WINDOW) {
                for found in self.look_up_many(window).await {
                    values.push(fresh_value(found?));
                }
            }
            Ok(values)
        })
    }

    /// The caller checks the record's size.
    pub(super) fn record(&self, key: &str, value: Value, ttl: Duration) -> Result<Record<Value>> {
        let config = &self.config;
        let tags = Vec::from_iter(config.taggers.iter().flat_map(|it| it(key, &value)));
        check_tags(&tags)?;
        let stale = value.as_any().map_or(Duration::ZERO, |_| config.stale());
        Ok(Record {
            bytes: config.codec.encode(value.as_any())?.into(),
            value,
            variant: self.variant.clone(),
            tags,
            fresh: jittered(ttl, config.jitter),
            stale,
        })
    }

    pub(super) fn check_size(&self, encoded: &[u8]) -> Result<()> {
        let (size, limit) = (encoded.len() - 1, self.config.max_value_size);
        if size <= limit {
            return Ok(());
        }
        let message =
            format!("the value is {size} bytes, and the cache's max_value_size is {limit}");
        Err(Error::new(ErrorKind::TooLarge, message))
    }

    /// Gives the error back unless the cache is to go on without Redis.
    pub(super) fn tolerate(&self, error: &Error) -> Result<()> {
        self.tolerate_or(OnFailure::Allow, error)
    }

    /// As [`tolerate`](Self::tolerate), with what applies if `on_failure` is not set.
    pub(super) fn tolerate_or(&self, default: OnFailure, error: &Error) -> Result<()> {
        // Otherwise a flood would send cached keys to the source.
        if self.config.on_failure.unwrap_or(default) != OnFailure::Allow || !error.is_tolerable() {
            return Err(error.clone());
        }
        self.warn(error, "the cache goes on without Redis");
        Ok(())
    }

    /// Outages are left to the client, which logs each once.
    pub(super) fn warn(&self, error: &Error, consequence: &str) {
        if !error.is_outage() && self.log.is_due() {
            tracing::warn!(cache = &*self.config.name, %error, "{consequence}");
        }
    }

    fn count(&self, outcome: &'static str) {
        if self.tally.is_on() {
            self.tally.count(Event::of_lookup(outcome));
        }
        telemetry::count(
            "redis_layers_cache_lookups_total",
            &self.config.name,
            outcome,
        );
    }
}

fn fresh_value(entry: Option<Entry<Value>>) -> Value {
    let fresh = entry.filter(Entry::is_fresh);
    fresh.map(|entry| entry.value).unwrap_or_default()
}

pub(super) fn check_key(key: &str) -> Result<&str> {
    if key.len() <= MAX_KEY_SIZE {
        return Ok(key);
    }
    let message = format!("a cache key may be {MAX_KEY_SIZE} bytes, not {}", key.len());
    Err(Error::new(ErrorKind::TooLarge, message))
}
