//! An outbox's table in memory, as a store of the application's own.

use std::sync::Arc;

use parking_lot::Mutex;
use redis_layers::BoxError;
use redis_layers::outbox::{OutboxRow, OutboxStore};

#[derive(Clone, Default)]
pub(crate) struct Table(Arc<Mutex<Vec<OutboxRow>>>);

impl Table {
    pub(crate) fn commit(&self, row: OutboxRow) {
        self.0.lock().push(row);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}

impl OutboxStore for Table {
    async fn oldest(&self, _: &str, limit: usize) -> Result<Vec<OutboxRow>, BoxError> {
        let copy = |row: &OutboxRow| OutboxRow::new(row.id().into(), row.job().into());
        Ok(self.0.lock().iter().take(limit).map(copy).collect())
    }

    async fn remove(&self, ids: &[String]) -> Result<(), BoxError> {
        self.0
            .lock()
            .retain(|row| ids.iter().all(|id| id != row.id()));
        Ok(())
    }

    async fn set_aside(&self, _: &str, reason: &str) -> Result<(), BoxError> {
        panic!("a row was set aside: {reason}");
    }
}
