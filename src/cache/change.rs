//! Keeping the cache right when the source changes.

use std::time::Duration;

use futures_util::FutureExt;

use super::Cacheable;
use super::engine::Engine;
use super::invalidator::InvalidateOnDrop;
use crate::error::{BoxError, Error, ErrorKind, Result};

impl<V: Cacheable> Engine<V> {
    pub(super) async fn invalidate(&self, key: &str) -> Result<()> {
        self.with_second_delete(key, self.invalidator.invalidate(key))
            .await
    }

    pub(super) async fn write_then_invalidate<R, E: Into<BoxError>>(
        &self,
        key: &str,
        write: impl Future<Output = Result<R, E>>,
    ) -> Result<R> {
        // This one only matters if the process dies. The one after the write is reported.
        let _ = self.schedule_second_delete(key).await;
        let if_cancelled = InvalidateOnDrop::new(&self.invalidator, key);
        let written = write.await.map_err(write_failed);
        let settled = self.invalidate(key).await.map_err(left_outdated);
        if_cancelled.disarm();
        written.and_then(|output| settled.map(|()| output))
    }

    /// A `ttl` of zero only removes the old value.
    pub(super) async fn set(&self, key: &str, value: &V, ttl: Duration) -> Result<()> {
        if ttl.is_zero() {
            return self.invalidator.invalidate(key).await;
        }
        let record = self.record(key, Some(value.clone()), ttl)?;
        self.check_size(&record.bytes)?;
        let set = self.store.set(self.query(key), record);
        let (stored, admitted) = tokio::join!(set, self.invalidator.admit(key));
        stored.and(admitted)
    }

    /// `None` removes the key.
    pub(super) async fn write_through(
        &self,
        key: &str,
        value: Option<&V>,
        write: impl Future<Output = Result<(), BoxError>>,
    ) -> Result<()> {
        let record = self.record(key, value.cloned(), self.config.ttl_of(key, value))?;
        self.check_size(&record.bytes)?;
        // Writes that overlap may reach the source in either order. The fill token detects them.
        let fill = self.store.fill_alone(self.query(key));
        let (fill, _) = tokio::join!(fill, self.schedule_second_delete(key));
        fill.failure()
            .map_or(Ok(()), |error| self.tolerate(error))?;

        let if_cancelled = InvalidateOnDrop::new(&self.invalidator, key);
        let written = write.await.map_err(write_failed);
        let update = async {
            if written.is_err() || record.fresh.is_zero() {
                return self.invalidator.invalidate(key).await;
            }
            let (stored, admitted) =
                tokio::join!(fill.overwrite(record), self.invalidator.admit(key));
            stored.and(admitted)
        };
        let settled = self.with_second_delete(key, update).await;
        if_cancelled.disarm();
        written.and(settled.map_err(left_outdated))
    }

    async fn with_second_delete(
        &self,
        key: &str,
        update: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let (updated, scheduled) = tokio::join!(update, self.schedule_second_delete(key));
        updated.and(scheduled)
    }

    async fn schedule_second_delete(&self, key: &str) -> Result<()> {
        match &self.second_deletes {
            Some(second_deletes) => second_deletes.schedule(key).boxed().await,
            None => Ok(()),
        }
    }
}

fn left_outdated(cause: Error) -> Error {
    let message =
        "the write was made, but other instances may get the old value until Redis is back";
    Error::caused_by(cause.kind(), message, cause).with_may_have_run(true)
}

pub(super) fn write_failed(cause: impl Into<BoxError>) -> Error {
    Error::caused_by(ErrorKind::Application, "the write failed", cause)
}
