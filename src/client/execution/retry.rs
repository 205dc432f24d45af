//! Tries again after a failure. The pauses grow and are jittered, so that instances that failed
//! together do not come back together.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::error::{Error, Result};
use crate::runtime::sleep;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// Before jitter, which adds up to as much again. While a breaker is open, a try sends nothing.
const LONGEST_PAUSE: Duration = Duration::from_millis(125);

/// The pauses of a loop that does more than repeat one call. After a success, begin a new one.
pub(crate) struct Backoff(ExponentialBackoff);

impl Backoff {
    pub(crate) fn new() -> Self {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE)
            .with_max_delay(LONGEST_PAUSE)
            .with_jitter()
            .without_max_times();
        Self(pauses.build())
    }

    pub(crate) fn next_pause(&mut self) -> Duration {
        self.0.next().unwrap_or(LONGEST_PAUSE)
    }

    pub(crate) async fn pause(&mut self) {
        sleep(self.next_pause()).await;
    }
}

/// Repeats `operation` until it succeeds, or `should_retry` declines its error.
///
/// The operation must be safe to repeat, since a failed try may have run.
pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(
    mut operation: impl FnMut() -> F,
    mut should_retry: impl FnMut(&Error) -> bool,
) -> Result<T> {
    let mut backoff = Backoff::new();
    loop {
        match operation().await {
            Err(error) if should_retry(&error) => {}
            outcome => return outcome,
        }
        backoff.pause().await;
    }
}
