//! Keeps a lease in Redis alive, and notices its loss in time.

use std::time::Duration;

use tokio::time::Instant;

use crate::client::{Backoff, millis, urgently};
use crate::error::Result;
use crate::runtime::{sleep_until, timeout_at};

/// How long a lease can be relied on, given when the request that won or renewed it was sent.
///
/// The last tenth allows for clock drift and for timers that fire late.
pub(crate) fn trusted_until(requested_at: Instant, lease: Duration) -> Instant {
    let lease = Duration::from_millis(millis(lease));
    requested_at + (lease - lease / 10)
}

/// Renews a lease until it is lost, and returns then: always before Redis can have expired it.
///
/// `requested_at` is when the request that won the lease was sent. `renew` says whether the lease
/// was still ours. A renewal that fails is tried again for as long as the lease lasts.
pub(crate) async fn keep_alive<F>(
    requested_at: Instant,
    lease: Duration,
    mut renew: impl FnMut() -> F,
) where
    F: Future<Output = Result<bool>>,
{
    let lease = Duration::from_millis(millis(lease));
    let mut deadline = trusted_until(requested_at, lease);
    let mut next_renewal = requested_at + lease / 3;
    let mut backoff = Backoff::new();
    loop {
        sleep_until(next_renewal.min(deadline)).await;
        let sent_at = Instant::now();
        if sent_at >= deadline {
            return;
        }
        match timeout_at(deadline, urgently(renew())).await {
            Ok(Ok(true)) => {
                (deadline, next_renewal) = (trusted_until(sent_at, lease), sent_at + lease / 3);
                backoff = Backoff::new();
            }
            Ok(Err(_)) => next_renewal = Instant::now() + backoff.next_pause().min(lease / 20),
            Ok(Ok(false)) | Err(_) => return,
        }
    }
}
