//! The circuit breaker of one server: while it is open, operations fail without any I/O.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwapOption;

use crate::error::{Error, ErrorKind, Result};
use crate::telemetry;

const OPEN_METRIC: &str = "redis_layers_breaker_open";

pub(crate) struct Breaker {
    server: Arc<str>,
    /// What operations fail with. `None` while closed.
    outage: ArcSwapOption<Error>,
    outages: AtomicU64,
}

impl Breaker {
    pub(crate) fn new(server: Arc<str>) -> Self {
        telemetry::gauge(OPEN_METRIC, &server, 0.0);
        Self {
            server,
            outage: ArcSwapOption::empty(),
            outages: AtomicU64::new(0),
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.outage
            .load()
            .as_deref()
            .map_or(Ok(()), |error| Err(error.clone()))
    }

    /// How often it has opened. Connections from before an outage are not trusted after it.
    pub(crate) fn outages(&self) -> u64 {
        self.outages.load(Relaxed)
    }

    /// True for the one caller that opened it, who must see to it being closed.
    pub(crate) fn open(&self, cause: &Error) -> bool {
        let outage = Some(self.refusal(cause));
        let was_closed = self
            .outage
            .compare_and_swap(&None::<Arc<Error>>, outage)
            .is_none();
        if was_closed {
            self.outages.fetch_add(1, Relaxed);
            telemetry::gauge(OPEN_METRIC, &self.server, 1.0);
            tracing::warn!(server = %self.server, %cause, "Redis is unreachable; failing fast until it answers");
        }
        was_closed
    }

    /// Keeps the reported cause current: a refused connection may become a wrong password.
    pub(crate) fn stay_open(&self, cause: &Error) {
        self.outage.store(Some(self.refusal(cause)));
    }

    pub(crate) fn close(&self) {
        telemetry::gauge(OPEN_METRIC, &self.server, 0.0);
        tracing::info!(server = %self.server, "Redis answers again");
        self.outage.store(None);
    }

    fn refusal(&self, cause: &Error) -> Arc<Error> {
        Arc::new(if cause.kind() == ErrorKind::TimedOut {
            let message = format!("Redis at {} has stopped answering", self.server);
            Error::new(ErrorKind::Unavailable, message)
        } else {
            cause.clone().with_may_have_run(false)
        })
    }
}

/// A master that died and was replaced never answers again, and must not be reported for good.
impl Drop for Breaker {
    fn drop(&mut self) {
        if self.check().is_err() {
            telemetry::gauge(OPEN_METRIC, &self.server, 0.0);
            tracing::info!(server = %self.server, "the unreachable Redis is no longer used");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_caller_opens_it_and_refusals_have_sent_nothing() {
        let breaker = Breaker::new("here".into());
        let silence = Error::new(ErrorKind::TimedOut, "no answer");
        assert!(breaker.open(&silence) && !breaker.open(&silence));
        let refusal = breaker.check().unwrap_err();
        assert_eq!(
            (refusal.kind(), refusal.may_have_run()),
            (ErrorKind::Unavailable, false)
        );

        breaker.stay_open(&Error::config("wrong password"));
        assert_eq!(breaker.check().unwrap_err().kind(), ErrorKind::Config);
        breaker.close();
        breaker.check().unwrap();
        assert!(breaker.open(&silence));
        assert_eq!(breaker.outages(), 2);
    }
}
