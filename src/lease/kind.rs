//! What tells a lock from a semaphore.

use crate::client::Script;
use crate::error::{Error, ErrorKind};

pub(crate) struct Kind {
    /// Decides who holds a key and who waits. `line/protocol.lua` says how it is called.
    pub(crate) script: Script,
    /// What spans call the pattern.
    pub(crate) pattern: &'static str,
    /// What errors call the thing that is held.
    pub(crate) noun: &'static str,
    pub(crate) busy_message: &'static str,
    pub(crate) outcome_metric: &'static str,
    pub(crate) wait_metric: &'static str,
    pub(crate) held_metric: &'static str,
}

impl Kind {
    pub(crate) fn busy(&self) -> Error {
        Error::new(ErrorKind::Busy, self.busy_message)
    }

    pub(crate) fn too_late(&self) -> Error {
        let message = format!(
            "the {}'s lease ran out before Redis confirmed it; try again, or set a longer `lease`",
            self.noun
        );
        Error::new(ErrorKind::TimedOut, message)
    }
}
