//! The state behind a cache, its lookups, and the stored form of its values.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::Cacheable;
use super::options::{Config, KIND};
use super::shape::Shape;
use super::write::change::Invalidator;
use super::write::second_delete::SecondDeletes;
use crate::OnFailure;
use crate::codec::{self, Codec};
use crate::error::{Error, ErrorKind, Result};
use crate::statistics::{Event, Tally};
use crate::store::{Entry, Query, Record, Store, check_tags, jittered};
use crate::telemetry::{self, Labelled, LogThrottle};

const MAX_KEY_SIZE: usize = 4096;

/// The first byte of a stored value.
const ABSENT: u8 = 0;
const PRESENT: u8 = 1;

type Selector = dyn Fn(&[u8]) -> bool + Send + Sync;

pub(super) struct Engine<V> {
    pub(super) config: Config<V>,
    /// `None` is a remembered absence.
    pub(super) store: Store<Option<V>>,
    /// The label of the shape of `V`, which its records have as their variant.
    variant: Bytes,
    is_own_variant: Box<Selector>,
    pub(super) invalidator: Invalidator<V>,
    pub(super) second_deletes: Option<SecondDeletes>,
    pub(super) load_permits: Option<Semaphore>,
    log: LogThrottle,
    tally: Arc<Tally>,
}

impl<V: Cacheable> Engine<V> {
    pub(super) fn start(mut config: Config<V>) -> Result<Arc<Self>> {
        config.check()?;
        config.store.has_stamps = !config.taggers.is_empty() || !config.version.is_empty();
        let codec = Arc::clone(&config.codec);
        let Shape { label, is_padded } = (config.shape)();
        let decode = move |bytes: Bytes| {
            let value = decode(&*codec, &bytes).ok()?;
            match (&value, is_padded) {
                (Some(value), Some(is_padded)) if is_padded(value, &bytes[1..]) => None,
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
    pub(super) async fn look_up(&self, key: &str) -> Result<Option<Entry<Option<V>>>> {
        let query = self.query(key);
        if let Some(entry) = self.store.local(query) {
            self.count("local_hit");
            return Ok(Some(entry));
        }
        let found = self.store.get(query).await;
        self.count(found.as_ref().map_or("error", Labelled::label));
        Ok(found?.entry)
    }

    /// The caller checks the record's size.
    pub(super) fn record(
        &self,
        key: &str,
        value: Option<V>,
        ttl: Duration,
    ) -> Result<Record<Option<V>>> {
        let config = &self.config;
        let tags = Vec::from_iter(config.taggers.iter().flat_map(|it| it(key, value.as_ref())));
        check_tags(&tags)?;
        let stale = value.as_ref().map_or(Duration::ZERO, |_| config.stale());
        Ok(Record {
            bytes: self.encode(value.as_ref())?.into(),
            value: Arc::new(value),
            variant: self.variant.clone(),
            tags,
            fresh: jittered(ttl, config.jitter),
            stale,
        })
    }

    pub(super) fn encode(&self, value: Option<&V>) -> Result<Vec<u8>> {
        let Some(value) = value else {
            return Ok(vec![ABSENT]);
        };
        let mut bytes = codec::encode(&*self.config.codec, value)?;
        bytes.insert(0, PRESENT);
        Ok(bytes)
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
        if self.config.on_failure.unwrap_or(default) != OnFailure::Allow {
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

pub(super) fn decode<V: 'static>(codec: &dyn Codec<V>, bytes: &[u8]) -> Result<Option<V>> {
    match bytes {
        [ABSENT] => Ok(None),
        [PRESENT, value @ ..] => codec::decode(codec, value).map(Some),
        _ => Err(Error::new(
            ErrorKind::UnknownFormat,
            "a value was stored by a later release; upgrade this instance",
        )),
    }
}

pub(super) fn check_key(key: &str) -> Result<&str> {
    if key.len() <= MAX_KEY_SIZE {
        return Ok(key);
    }
    let message = format!("a cache key may be {MAX_KEY_SIZE} bytes, not {}", key.len());
    Err(Error::new(ErrorKind::TooLarge, message))
}
