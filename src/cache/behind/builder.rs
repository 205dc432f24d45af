//! The options of a [`WriteBehind`].

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::config::Config;
use super::flusher::Flusher;
use super::handle::WriteBehind;
use crate::cache::aside::Cache;
use crate::cache::source::{AnyBatchWriter, AnyLoader, BatchWriter, Erased, Loader};
use crate::error::{BoxError, Result};

/// Sets up a [`WriteBehind`].
#[must_use]
pub struct WriteBehindBuilder<V> {
    cache: Cache<V>,
    loader: Arc<dyn AnyLoader<V>>,
    writer: Arc<dyn AnyBatchWriter<V>>,
    config: Config,
}

impl<V: Clone + Send + Sync + 'static> WriteBehind<V> {
    /// Starts on putting `cache` in front of `source`.
    pub fn builder<L, W>(
        cache: Cache<V>,
        source: impl Loader<V, L> + BatchWriter<V, W>,
    ) -> WriteBehindBuilder<V>
    where
        L: Into<BoxError> + 'static,
        W: Into<BoxError> + 'static,
    {
        let source = Arc::new(source);
        WriteBehindBuilder {
            cache,
            loader: Erased::new(Arc::clone(&source)),
            writer: Erased::new(source),
            config: Config::default(),
        }
    }
}

impl<V: Clone + Send + Sync + 'static> WriteBehindBuilder<V> {
    /// How often this process flushes. Writes to a key within it become one.
    /// The default is 200 ms.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.config.interval = interval;
        self
    }

    /// The most writes in one call of the writer, from 1 to 1,000. The default is 100.
    pub fn batch_size(mut self, writes: usize) -> Self {
        self.config.batch_size = writes;
        self
    }

    /// The most keys that may be pending, for all instances together. The default is 10,000.
    pub fn max_backlog(mut self, keys: usize) -> Self {
        self.config.max_backlog = keys;
        self
    }

    /// How long a write waits for room, before it fails with [`Full`](crate::ErrorKind::Full).
    /// The default is 1 second.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.config.max_wait = wait;
        self
    }

    /// The pause before a write that failed is tried again. The default is 1 second.
    pub fn retry_delay(mut self, delay: Duration) -> Self {
        self.config.retry_delay = delay;
        self
    }

    /// How long one call of the writer may take, before it is cancelled and counts as failed.
    /// The default is 30 seconds.
    pub fn write_timeout(mut self, timeout: Duration) -> Self {
        self.config.write_timeout = timeout;
        self
    }

    /// How soon a flusher that died is replaced. One that lives renews its lease, and cancels its
    /// writer if it cannot. The default is 10 seconds, and the least is 100 ms.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.config.lease = lease;
        self
    }

    /// With `true`, a write is flushed even if `V` drops or changes part of it, which is then lost.
    /// Set it in a version that removes or renames a field or a variant on purpose.
    ///
    /// By default such a write stays pending until an instance whose type keeps it flushes it.
    pub fn drop_unknown_fields(mut self, drops: bool) -> Self {
        self.config.drops_unknown_fields = drops;
        self
    }

    /// Starts to flush in the background, also what earlier processes left pending.
    ///
    /// Fails with [`Config`](crate::ErrorKind::Config) if an option is out of range.
    pub fn start(self) -> Result<WriteBehind<V>> {
        self.config.check()?;
        let engine = Arc::clone(self.cache.engine()?);
        let flusher = Flusher::new(engine, self.writer, self.config);
        Ok(WriteBehind::start(self.cache, self.loader, flusher))
    }
}

impl<V> fmt::Debug for WriteBehindBuilder<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteBehindBuilder")
            .field("cache", &self.cache)
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}
