//! Tells of a server that answers, but not the commands that block, as some proxies do.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use crate::error::Error;
use crate::telemetry::LogThrottle;

/// Bounds how long a dead connection goes unnoticed. Each read is a command that a host may bill.
pub(super) const MAX_BLOCK: Duration = Duration::from_secs(5);

/// Fewer can come from a restart or a failover.
const FAILURES_TO_WARN: u32 = 3;

#[derive(Default)]
pub(super) struct BlockingFailures {
    in_a_row: AtomicU32,
    log: LogThrottle,
}

impl BlockingFailures {
    /// To be read before the command is sent, so that calls that fail together count once.
    pub(super) fn count(&self) -> u32 {
        self.in_a_row.load(Relaxed)
    }

    pub(super) fn reset(&self) {
        self.in_a_row.store(0, Relaxed);
    }

    /// Notes that `command` failed on a server that had just answered another.
    pub(super) fn add(&self, count_before: u32, queue: &str, command: &str, error: &Error) {
        let count = count_before.saturating_add(1);
        self.in_a_row.fetch_max(count, Relaxed);
        if count >= FAILURES_TO_WARN && self.log.is_due() {
            tracing::warn!(
                queue,
                %error,
                "Redis answers other commands but not {command}, which this queue needs to wait \
                 for jobs; check for a proxy that lacks it, such as twemproxy"
            );
        }
    }
}
