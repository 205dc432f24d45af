//! What tells a lock from a semaphore, and the metrics, spans and log of a named one.

use std::sync::Arc;

use tokio::time::Instant;

use crate::client::Script;
use crate::error::{Error, ErrorKind};
use crate::telemetry::{self, LogThrottle, OperationSpan};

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
        // Redis is answering, so others may well hold the key.
        Error::new(ErrorKind::TimedOut, message).not_tolerated()
    }
}

pub(super) struct Metrics {
    pub(super) kind: &'static Kind,
    pub(super) name: Arc<str>,
    log: LogThrottle,
}

impl Metrics {
    pub(super) fn new(kind: &'static Kind, name: &str) -> Arc<Self> {
        Arc::new(Self {
            kind,
            name: name.into(),
            log: LogThrottle::default(),
        })
    }

    pub(super) fn span(&self, operation: &'static str) -> OperationSpan {
        OperationSpan::new(self.kind.pattern, operation, &self.name)
    }

    pub(super) fn record_attempt(&self, started_at: Instant, error: Option<&Error>) {
        let outcome = match error.map(Error::kind) {
            None => "acquired",
            Some(ErrorKind::Busy) => "busy",
            Some(_) => "failed",
        };
        telemetry::count(self.kind.outcome_metric, &self.name, outcome);
        telemetry::time(self.kind.wait_metric, &self.name, started_at);
    }

    pub(super) fn record_end(&self, granted_at: Instant) {
        telemetry::time(self.kind.held_metric, &self.name, granted_at);
    }

    pub(super) fn record_loss(&self, error: &Error) {
        telemetry::count(self.kind.outcome_metric, &self.name, "lost");
        if self.log.is_due() {
            tracing::warn!(name = %self.name, "{error}");
        }
    }
}
