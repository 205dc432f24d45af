//! The configuration of write-behind, and its defaults.

use std::time::Duration;

use crate::error::{Error, Result};

#[derive(Debug)]
pub(super) struct Config {
    pub(super) interval: Duration,
    pub(super) batch_size: usize,
    pub(super) max_backlog: usize,
    pub(super) max_wait: Duration,
    pub(super) retry_delay: Duration,
    pub(super) write_timeout: Duration,
    pub(super) lease: Duration,
    pub(super) drops_unknown_fields: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            interval: Duration::from_millis(200),
            batch_size: 100,
            max_backlog: 10_000,
            max_wait: Duration::from_secs(1),
            retry_delay: Duration::from_secs(1),
            write_timeout: Duration::from_secs(30),
            lease: Duration::from_secs(10),
            drops_unknown_fields: false,
        }
    }
}

impl Config {
    pub(super) fn check(&self) -> Result<()> {
        let fault = if !(1..=1000).contains(&self.batch_size) {
            "batch_size must be from 1 to 1,000"
        } else if self.max_backlog == 0 {
            "max_backlog must not be zero"
        } else if self.lease < Duration::from_millis(100) {
            "lease must be at least 100 ms"
        } else if self.interval.is_zero() {
            "interval must not be zero"
        } else if self.retry_delay.is_zero() {
            "retry_delay must not be zero"
        } else if self.write_timeout.is_zero() {
            "write_timeout must not be zero"
        } else {
            return Ok(());
        };
        Err(Error::config(format!("write-behind: {fault}")))
    }
}
