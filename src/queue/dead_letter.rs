//! A job that its group has given up on.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use super::entry;
use super::job_id::{JobId, time_at};
use crate::codec::Codec;
use crate::error::Result;

/// The ID, the time of death, the attempts, the reason and the body.
type Row = (String, u64, u32, Vec<u8>, Vec<u8>);

/// A job that used up its attempts, could not be decoded, or was [given up](super::GiveUp). It is
/// kept until it is [requeued](super::Group::requeue) or [discarded](super::Group::discard).
pub struct DeadLetter<T> {
    id: JobId,
    failed_at: SystemTime,
    attempts: u32,
    reason: String,
    body: Vec<u8>,
    codec: Arc<dyn Codec<T>>,
}

impl<T: 'static> DeadLetter<T> {
    pub(super) fn new(row: Row, codec: Arc<dyn Codec<T>>) -> Self {
        let (id, failed_at, attempts, reason, body) = row;
        Self {
            id: JobId(id),
            failed_at: time_at(failed_at),
            attempts,
            reason: String::from_utf8_lossy(&reason).into_owned(),
            body,
            codec,
        }
    }

    /// The job's ID.
    pub fn id(&self) -> &JobId {
        &self.id
    }

    /// When it became a dead letter, by Redis's clock.
    pub fn failed_at(&self) -> SystemTime {
        self.failed_at
    }

    /// How many attempts it had.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Why the last attempt failed: up to 1,024 bytes of the error's text.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// Decodes what was enqueued.
    pub fn value(&self) -> Result<T> {
        entry::decode(&*self.codec, &self.body)
    }

    /// The job as its codec wrote it, or all that is stored if its format is unknown.
    pub fn bytes(&self) -> &[u8] {
        entry::encoded_in(&self.body).unwrap_or(&self.body)
    }
}

impl<T> fmt::Debug for DeadLetter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetter")
            .field("id", &self.id)
            .field("attempts", &self.attempts)
            .field("reason", &self.reason)
            .finish_non_exhaustive()
    }
}
