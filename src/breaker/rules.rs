//! When a key opens, and for how long.

use std::time::Duration;

use crate::error::{Error, Result};

/// Redis keeps the time of each.
const MAX_IN_A_ROW: u32 = 1000;
const DAY: Duration = Duration::from_secs(86_400);
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub(super) in_a_row: Option<u32>,
    pub(super) rate: Option<FailureRate>,
    pub(super) open_for: Duration,
    pub(super) probe_timeout: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct FailureRate {
    pub(super) share: f64,
    pub(super) min_calls: u32,
    pub(super) window: Duration,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            in_a_row: Some(5),
            rate: None,
            open_for: Duration::from_secs(10),
            probe_timeout: Duration::from_secs(60),
        }
    }
}

impl Rules {
    pub(super) fn check(&self) -> Result<()> {
        let is_wrong_rate = |is_right: fn(FailureRate) -> bool| !self.rate.is_none_or(is_right);
        let fix = if self.in_a_row.is_none() && self.rate.is_none() {
            "a breaker needs `failures_in_a_row` or a `failure_rate`, or it never opens"
        } else if !(self.in_a_row).is_none_or(|count| (1..=MAX_IN_A_ROW).contains(&count)) {
            "`failures_in_a_row` is from 1 to 1,000, or `None`"
        } else if is_wrong_rate(|rate| rate.share > 0.0 && rate.share <= 1.0) {
            "a `failure_rate` is above 0 and at most 1, such as 0.5 for half of the calls"
        } else if is_wrong_rate(|rate| rate.min_calls > 0) {
            "a `failure_rate` needs a minimum of at least 1 call"
        } else if is_wrong_rate(|rate| (Duration::from_secs(1)..=HOUR).contains(&rate.window)) {
            "the window of a `failure_rate` is from 1 second to 1 hour"
        } else if !(Duration::from_millis(1)..=DAY).contains(&self.open_for) {
            "`open_for` is from 1 ms to 1 day"
        } else if !(super::fleet::PROBE_LEASE..=DAY).contains(&self.probe_timeout) {
            "`probe_timeout` is from 3 seconds to 1 day"
        } else {
            return Ok(());
        };
        Err(Error::config(fix))
    }
}
