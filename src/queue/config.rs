//! A worker's options.

use std::time::Duration;

use super::limits::check_name;
#[cfg(feature = "rate-limit")]
use super::throttle::Throttle;
use super::trace::TraceContext;
use crate::error::{Error, Result};

const MAX_CONCURRENCY: usize = 10_000;
const MIN_LEASE: Duration = Duration::from_millis(100);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Debug)]
pub(super) struct Config {
    pub(super) name: String,
    pub(super) lease: Duration,
    pub(super) max_attempts: u32,
    pub(super) first_backoff: Duration,
    pub(super) max_backoff: Duration,
    pub(super) poll_interval: Duration,
    pub(super) retries_undecodable: bool,
    /// The service is a closure, so there is no readiness to ask about.
    pub(super) is_always_ready: bool,
    pub(super) concurrency: usize,
    pub(super) shutdown_timeout: Duration,
    pub(super) trace_context: Option<TraceContext>,
    #[cfg(feature = "rate-limit")]
    pub(super) rate_limit: Option<Throttle>,
}

impl Config {
    pub(super) fn check(&self) -> Result<()> {
        check_name("worker", &self.name)?;
        #[cfg(feature = "rate-limit")]
        self.rate_limit.as_ref().map_or(Ok(()), Throttle::check)?;
        let mistake = if !(1..=MAX_CONCURRENCY).contains(&self.concurrency) {
            "concurrency must be from 1 to 10,000"
        } else if !(MIN_LEASE..=DAY).contains(&self.lease) {
            "lease must be from 100 ms to a day"
        } else if self.max_attempts == 0 {
            "max_attempts must be at least 1"
        } else if self.first_backoff > self.max_backoff || self.max_backoff > 365 * DAY {
            "backoff needs a first pause no longer than its longest, and that a year at most"
        } else if !(Duration::from_millis(1)..=DAY).contains(&self.poll_interval) {
            "poll_interval must be from 1 ms to a day"
        } else {
            return Ok(());
        };
        Err(Error::config(mistake))
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: "worker".into(),
            lease: Duration::from_secs(30),
            max_attempts: 10,
            first_backoff: Duration::from_secs(1),
            max_backoff: Duration::from_secs(5 * 60),
            poll_interval: Duration::from_millis(250),
            retries_undecodable: true,
            is_always_ready: false,
            concurrency: 16,
            shutdown_timeout: Duration::from_secs(25),
            trace_context: None,
            #[cfg(feature = "rate-limit")]
            rate_limit: None,
        }
    }
}
