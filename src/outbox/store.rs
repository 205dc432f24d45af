//! What a relay needs of the application's database.

use crate::error::BoxError;

/// A table of jobs that wait to be enqueued.
///
/// It needs no locks, since Redis lets one relay at a time work. A call that fails, or takes over
/// 30 seconds, is made again.
pub trait OutboxStore: Send + Sync + 'static {
    /// Up to `limit` committed rows with this [`label`](super::Outbox::label) that are not set aside,
    /// in the order in which they were inserted. It may give fewer, but none only if there are none.
    ///
    /// It must never give a row whose removal has succeeded, so read from the primary.
    fn oldest(
        &self,
        label: &str,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<OutboxRow>, BoxError>> + Send;

    /// Deletes the rows, and commits. Some of them may be gone already.
    fn remove(&self, ids: &[String]) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Keeps a row that can never be enqueued, with the `reason`, and leaves it out of
    /// [`oldest`](Self::oldest).
    fn set_aside(
        &self,
        id: &str,
        reason: &str,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Calls `wake` whenever rows with this `label` may have been committed. If it ends, it is called
    /// again after a second.
    ///
    /// By default it does nothing, and relays rely on [`Outbox::wake`](super::Outbox::wake) and on
    /// polling.
    fn watch(
        &self,
        label: &str,
        wake: impl Fn() + Send + Sync,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = (label, wake);
        std::future::pending()
    }
}

/// A job with its options, as a table keeps it. Made by [`Outbox::row`](super::Outbox::row).
pub struct OutboxRow {
    pub(super) id: String,
    pub(super) job: Vec<u8>,
}

impl OutboxRow {
    /// A row as it was read from the table.
    pub fn new(id: String, job: Vec<u8>) -> Self {
        Self { id, job }
    }

    /// Up to 64 ASCII characters that no other row has.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The bytes to store.
    pub fn job(&self) -> &[u8] {
        &self.job
    }
}

debug_fields!(OutboxRow, |it| id: it.id);
