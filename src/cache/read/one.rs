//! Reading with a loader behind the cache.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::SemaphorePermit;
use tokio::time::Instant;

use crate::cache::Cacheable;
use crate::cache::engine::Engine;
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::runtime::timeout;
use crate::store::{Entry, Fill, Turn};
use crate::{OnFailure, telemetry};

tokio::task_local! {
    /// The keys whose loaders this task is inside, each hashed with the address of its cache.
    static LOADING: HashSet<u64>;
}

pub(crate) struct Loaded<V> {
    pub(crate) value: Option<V>,
    pub(crate) is_cacheable: bool,
}

/// One call's way to the source.
pub(crate) trait Load<V>: Send + 'static {
    /// Whether the guard is asked before `run`.
    const IS_GUARDED: bool;

    /// What a failed lookup leads to, unless the cache's `on_failure` is set.
    const ON_FAILURE: OnFailure = OnFailure::Allow;

    fn run(self, engine: &Engine<V>, key: &str) -> impl Future<Output = Result<Loaded<V>>> + Send;
}

/// The application's closure.
pub(crate) struct Call<F>(pub(crate) F);

impl<V, F, Fut, E> Load<V> for Call<F>
where
    V: Cacheable,
    F: FnOnce() -> Fut + Send + 'static,
    Fut: Future<Output = Result<Option<V>, E>> + Send,
    E: Into<BoxError>,
{
    const IS_GUARDED: bool = true;

    async fn run(self, engine: &Engine<V>, key: &str) -> Result<Loaded<V>> {
        Ok(Loaded {
            value: engine.call_loader([key], self.0).await?,
            is_cacheable: true,
        })
    }
}

impl<V: Cacheable> Engine<V> {
    pub(crate) async fn get_or_load(
        self: &Arc<Self>,
        key: &str,
        load: impl Load<V>,
    ) -> Result<Option<V>> {
        let value = match self.look_up(key).await {
            Ok(Some(entry)) if self.config.serves_at_once(&entry) => {
                if self.config.needs_refresh(&entry) {
                    self.refresh(key, load);
                }
                entry.value
            }
            // Boxed, so that a hit moves a small future and callers' types stay shallow.
            found => self.after_miss(key, found, load).boxed().await?,
        };
        Ok(Arc::unwrap_or_clone(value))
    }

    async fn after_miss<L: Load<V>>(
        self: &Arc<Self>,
        key: &str,
        found: Result<Option<Entry<Option<V>>>>,
        load: L,
    ) -> Result<Arc<Option<V>>> {
        self.check_not_inside_loader(key)?;
        let is_leading = Arc::<AtomicBool>::default();
        match &found {
            Ok(Some(_)) => {}
            Ok(None) if L::IS_GUARDED && self.is_denied(key).await => return Ok(Arc::new(None)),
            Ok(None) => return self.load_once(key, None, load, &is_leading).await,
            Err(error) => {
                self.tolerate_or(L::ON_FAILURE, error)?;
                return self.load_once(key, Some(error), load, &is_leading).await;
            }
        }
        let (engine, owned, flag) = (Arc::clone(self), key.to_owned(), Arc::clone(&is_leading));
        let loading = async move { engine.load_once(&owned, None, load, &flag).await };
        let loaded = self.with_soft_timeout(key, loading.boxed(), &is_leading, self.fallback(key));
        match loaded.await {
            Ok(value) => Ok(value),
            Err(error) => self.in_place_of(key, error).await,
        }
    }

    /// Sets `is_leading` if it runs `load` itself.
    async fn load_once(
        &self,
        key: &str,
        failure: Option<&Error>,
        load: impl Load<V>,
        is_leading: &AtomicBool,
    ) -> Result<Arc<Option<V>>> {
        loop {
            match self.store.fill(self.query(key), b"", failure).await {
                Turn::Filled(entry) => return Ok(entry.value),
                Turn::Failed(error) => return Err(error),
                Turn::Fill(fill) => {
                    is_leading.store(true, Relaxed);
                    return self.load_into(fill, key, load).await;
                }
                Turn::Unsuitable => {}
            }
        }
    }

    fn refresh(self: &Arc<Self>, key: &str, load: impl Load<V>) {
        if self.is_loading(key) {
            return;
        }
        let (engine, key) = (Arc::clone(self), key.to_owned());
        self.spawn_refresh(async move {
            match engine.begin_refresh(&key).await {
                Some(fill) => engine.load_into(fill, &key, load).await.map(drop),
                None => Ok(()),
            }
        });
    }

    async fn load_into(
        &self,
        fill: Fill<Option<V>>,
        key: &str,
        load: impl Load<V>,
    ) -> Result<Arc<Option<V>>> {
        let loaded = match self.may_load(&fill) {
            Ok(()) => load.run(self, key).await,
            Err(error) => Err(error),
        };
        self.finish_load(fill, key, loaded).await
    }

    /// Fails if Redis gave no fill token, and the cache is not to go on without one.
    pub(super) fn may_load(&self, fill: &Fill<Option<V>>) -> Result<()> {
        fill.failure().map_or(Ok(()), |error| self.tolerate(error))
    }

    /// Gives the value or the error to those who wait, and stores the value if it may be cached.
    pub(super) async fn finish_load(
        &self,
        fill: Fill<Option<V>>,
        key: &str,
        loaded: Result<Loaded<V>>,
    ) -> Result<Arc<Option<V>>> {
        let loaded = loaded.and_then(|loaded| {
            let ttl = self.config.ttl_of(key, loaded.value.as_ref());
            Ok((self.record(key, loaded.value, ttl)?, loaded.is_cacheable))
        });
        let (mut record, is_cacheable) = match loaded {
            Ok(loaded) => loaded,
            Err(error) => {
                self.count_load("failed");
                fill.fail(error.clone());
                return Err(error);
            }
        };
        let value = Arc::clone(&record.value);
        let fits = self.check_size(&record.bytes);
        let stored = if is_cacheable && fits.is_ok() && !record.fresh.is_zero() {
            fill.store(record)
                .await
                .map(|held| if held { "stored" } else { "invalidated" })
        } else {
            // Those who waited take only what is fresh.
            record.fresh = Duration::MAX;
            fits.and(fill.share(record).await).map(|_| "not_stored")
        };
        self.count_load(stored.unwrap_or_else(|error| {
            self.warn(&error, "a loaded value was not stored");
            "not_stored"
        }));
        Ok(value)
    }

    /// Whether the guard is certain that the source has no such key.
    pub(crate) async fn is_denied(&self, key: &str) -> bool {
        let Some(guard) = &self.config.guard else {
            return false;
        };
        let is_denied = matches!(guard.might_contain(key).await, Ok(false));
        if is_denied {
            self.count_load("guarded");
        }
        is_denied
    }

    /// A loader that asks for its own key would wait for itself.
    pub(super) fn check_not_inside_loader(&self, key: &str) -> Result<()> {
        if LOADING.try_with(|keys| keys.contains(&self.mark(key))) == Ok(true) {
            let message = "a loader asked the cache to load the key that it is loading";
            return Err(Error::invalid_input(message));
        }
        Ok(())
    }

    fn mark(&self, key: &str) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one((std::ptr::from_ref(self), key))
    }

    pub(crate) async fn call_loader<T, Fut, E>(
        &self,
        keys: impl IntoIterator<Item: AsRef<str>>,
        loader: impl FnOnce() -> Fut,
    ) -> Result<T>
    where
        Fut: Future<Output = Result<T, E>>,
        E: Into<BoxError>,
    {
        let mut loading = LOADING.try_with(HashSet::clone).unwrap_or_default();
        loading.extend(keys.into_iter().map(|key| self.mark(key.as_ref())));
        let _permit = self.load_permit().await?;
        let start = Instant::now();
        let loaded = LOADING.scope(loading, async { loader().await }).await;
        telemetry::time("redis_layers_cache_load_seconds", &self.config.name, start);
        loaded.map_err(|cause| Error::caused_by(ErrorKind::Application, "the loader failed", cause))
    }

    async fn load_permit(&self) -> Result<Option<SemaphorePermit<'_>>> {
        let Some(permits) = &self.load_permits else {
            return Ok(None);
        };
        let wait = self.config.store.max_wait;
        match timeout(wait, permits.acquire()).await {
            Ok(Ok(permit)) => Ok(Some(permit)),
            _ => Err(Error::new(
                ErrorKind::Busy,
                format!("the cache stayed at its max_concurrent_loads for {wait:?}"),
            )),
        }
    }

    fn count_load(&self, outcome: &'static str) {
        telemetry::count("redis_layers_cache_loads_total", &self.config.name, outcome);
    }
}
