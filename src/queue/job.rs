//! What a handler is given, and how it says that a retry is useless.

use std::error::Error as StdError;
use std::fmt;

use super::job_id::JobId;
use crate::error::BoxError;

/// One attempt at a job, as a handler gets it.
#[derive(Clone, Debug)]
pub struct Job<T> {
    pub(super) id: JobId,
    pub(super) attempt: u32,
    pub(super) max_attempts: u32,
    pub(super) value: T,
}

impl<T> Job<T> {
    /// The ID, which is the same on every attempt.
    pub fn id(&self) -> &JobId {
        &self.id
    }

    /// Which attempt this is in this group, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether a failure now makes the job a dead letter.
    pub fn is_last_attempt(&self) -> bool {
        self.attempt >= self.max_attempts
    }

    /// What was enqueued.
    pub fn value(&self) -> &T {
        &self.value
    }

    /// Takes what was enqueued.
    pub fn into_value(self) -> T {
        self.value
    }
}

/// A handler's error that makes the job a dead letter at once, whatever attempts are left.
///
/// It also counts as the `source()` of another error.
#[derive(Debug)]
pub struct GiveUp(BoxError);

impl GiveUp {
    /// `reason`, an error or text, is kept with the dead letter.
    pub fn new(reason: impl Into<BoxError>) -> Self {
        Self(reason.into())
    }
}

impl fmt::Display for GiveUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl StdError for GiveUp {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source()
    }
}
