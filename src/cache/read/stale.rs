//! Serving an old value while a new one is loaded, or because it could not be.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::cache::Cacheable;
use crate::cache::engine::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{sleep, timeout};
use crate::shutdown::Owner;
use crate::store::Fill;

/// How long a load may go on after its soft timeout, unless `max_wait` is longer.
const AFTER_SOFT_TIMEOUT: Duration = Duration::from_secs(60);

impl<V: Cacheable> Engine<V> {
    /// Whether a caller in this process is loading the key, or waits for another process's load.
    pub(super) fn is_loading(&self, key: &str) -> bool {
        self.store.is_filling(self.query(key), b"")
    }

    /// `None` if someone else is refreshing the key or has just done so, or if Redis fails.
    pub(super) async fn begin_refresh(&self, key: &str) -> Option<Fill<Option<V>>> {
        let config = &self.config;
        let query = self.query(key);
        self.store
            .try_fill(query, b"", |entry| config.needs_refresh(entry))
            .await
    }

    pub(super) fn spawn_refresh(
        self: &Arc<Self>,
        refresh: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        self.in_background(self.config.stale_while_revalidate, refresh);
    }

    /// The value that may stand in for a load. It is read anew, because the one that the caller
    /// found may have been invalidated since, or have run out.
    pub(super) async fn fallback(&self, key: &str) -> Option<Arc<Option<V>>> {
        let entry = self.store.get(self.query(key)).await.ok()?.entry?;
        self.config
            .serves_as_fallback(&entry)
            .then_some(entry.value)
    }

    /// The stale value in place of a load's `error`, if it may be served.
    pub(super) async fn in_place_of(&self, key: &str, error: Error) -> Result<Arc<Option<V>>> {
        let Some(value) = self.fallback(key).await else {
            return Err(error);
        };
        self.warn(&error, "a stale value is served");
        Ok(value)
    }

    /// What `loading` gives, or else what `fallback` gives once the soft timeout has passed.
    ///
    /// `loading` then goes on in the background if it `is_leading`: if it was the first in this
    /// process to want `key`, or has called the loader. Any other is dropped, so that a slow source
    /// does not pile up a task for each request.
    pub(super) async fn with_soft_timeout<T: Send + 'static>(
        self: &Arc<Self>,
        key: &str,
        mut loading: BoxFuture<'static, Result<T>>,
        is_leading: &AtomicBool,
        fallback: impl Future<Output = Option<T>> + Send,
    ) -> Result<T> {
        let Some(soft_timeout) = self.config.soft_timeout else {
            return loading.await;
        };
        is_leading.store(!self.is_loading(key), Relaxed);
        let overdue = async {
            sleep(soft_timeout).await;
            fallback.await
        };
        let stale = tokio::select! {
            biased;
            loaded = &mut loading => return loaded,
            Some(stale) = overdue => stale,
        };
        if is_leading.load(Relaxed) {
            self.in_background(AFTER_SOFT_TIMEOUT, async { loading.await.map(drop) });
        }
        Ok(stale)
    }

    /// No caller can cancel `loading`, so it is given up after `limit`, or `max_wait` if that is longer.
    fn in_background(
        self: &Arc<Self>,
        limit: Duration,
        loading: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        let (engine, limit) = (Arc::clone(self), limit.max(self.config.store.max_wait));
        self.config.redis.spawn_here(Owner::Cache, async move {
            let loaded = timeout(limit, loading).await.unwrap_or_else(|_| {
                let message =
                    format!("the loader took over {limit:?}; raise `max_wait` to allow that");
                Err(Error::new(ErrorKind::Application, message))
            });
            if let Err(error) = loaded {
                engine.warn(&error, "a value was not refreshed");
            }
        });
    }
}
