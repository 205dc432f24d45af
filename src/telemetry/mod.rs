//! Metrics, which cost nothing without the `metrics` feature, spans, and throttled logging.

mod span;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(crate) use span::{Labelled, OperationSpan};

/// Counts one event. Labels stay bounded: `name` is the application's, never a client's.
pub(crate) fn count(metric: &'static str, name: &Arc<str>, outcome: &'static str) {
    #[cfg(feature = "metrics")]
    metrics::counter!(metric, "name" => Arc::clone(name), "outcome" => outcome).increment(1);
    #[cfg(not(feature = "metrics"))]
    let _ = (metric, name, outcome);
}

/// Records the time since `start`, in seconds.
pub(crate) fn time(metric: &'static str, name: &Arc<str>, start: tokio::time::Instant) {
    #[cfg(feature = "metrics")]
    metrics::histogram!(metric, "name" => Arc::clone(name)).record(start.elapsed());
    #[cfg(not(feature = "metrics"))]
    let _ = (metric, name, start);
}

/// Sets a level.
pub(crate) fn gauge(metric: &'static str, name: &Arc<str>, level: f64) {
    #[cfg(feature = "metrics")]
    metrics::gauge!(metric, "name" => Arc::clone(name)).set(level);
    #[cfg(not(feature = "metrics"))]
    let _ = (metric, name, level);
}

/// Keeps a fault that hits every request from filling the log.
#[derive(Debug, Default)]
pub(crate) struct LogThrottle {
    last: Mutex<Option<Instant>>,
}

impl LogThrottle {
    const INTERVAL: Duration = Duration::from_secs(60);

    /// True once a minute at most.
    pub(crate) fn is_due(&self) -> bool {
        let mut last = self.last.lock();
        let due = last.is_none_or(|at| at.elapsed() >= Self::INTERVAL);
        if due {
            *last = Some(Instant::now());
        }
        due
    }
}
