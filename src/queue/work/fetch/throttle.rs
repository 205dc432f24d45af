//! Keeps a worker within the quota of a shared rate limiter.
//!
//! A worker looks at the quota before it takes jobs, and each job takes its unit just before it
//! starts. So an idle worker hoards no units, and a job that loses the race for one goes back.

use std::sync::Arc;
use std::time::Duration;

use crate::client::Backoff;
use crate::error::{ErrorKind, Result};
use crate::rate_limit::RateLimiter;
use crate::runtime::sleep;

/// A refund, a reset or a new quota is noticed within this time.
const MAX_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Throttle {
    limiter: RateLimiter,
    key: Arc<[u8]>,
}

impl Throttle {
    pub(crate) fn new(limiter: &RateLimiter, key: &[u8]) -> Self {
        Self {
            limiter: limiter.clone(),
            key: key.into(),
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.limiter.clone().validate().map(drop)
    }

    /// Waits for the worker's own `room`, and then until the quota has some too.
    pub(super) async fn room(&self, room: impl Future<Output = usize> + Send) -> Result<usize> {
        let (room, mut backoff) = (room.await, Backoff::new());
        loop {
            match self.limiter.peek(&self.key).await {
                Ok(decision) if decision.is_allowed() => {
                    return Ok(decision.remaining().max(1).min(room as u64) as usize);
                }
                Ok(decision) => {
                    let pause = decision.retry_after().unwrap_or(MAX_PAUSE).min(MAX_PAUSE);
                    // Workers that wake together would each take a job for the one unit.
                    sleep(pause + Duration::from_millis(fastrand::u64(1..5))).await;
                }
                Err(error) if error.kind() == ErrorKind::Config => return Err(error),
                Err(_) => backoff.pause().await,
            }
        }
    }

    /// Takes a unit, if there is one within `max_wait`.
    pub(crate) async fn take(&self, max_wait: Duration) -> bool {
        let decision = self.limiter.wait(&self.key, max_wait).await;
        decision.is_ok_and(|decision| decision.is_allowed())
    }
}

// The key may be a customer's secret.
debug_fields!(Throttle, |it| limiter: it.limiter);
