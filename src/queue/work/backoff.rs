//! The pause before a retry, where the application has chosen it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::client::millis;
use crate::error::{BoxError, Error, Result};
use crate::queue::limits::YEAR;

const MAX_DELAYS: usize = 100;

type Choose = dyn Fn(u32, &BoxError) -> Duration + Send + Sync;

#[derive(Clone)]
pub(super) enum RetryPauses {
    /// Between the worker's first and longest back-off.
    Doubling,
    Listed(Arc<[Duration]>),
    Chosen(Arc<Choose>),
}

impl RetryPauses {
    /// Takes one delay too many at most, so that an endless iterator is an error.
    pub(super) fn listed(delays: impl IntoIterator<Item = Duration>) -> Self {
        Self::Listed(delays.into_iter().take(MAX_DELAYS + 1).collect())
    }

    pub(super) fn check(&self) -> Result<()> {
        match self {
            Self::Listed(delays)
                if !(1..=MAX_DELAYS).contains(&delays.len())
                    || delays.iter().any(|delay| *delay > YEAR) =>
            {
                Err(Error::config(
                    "backoff_delays needs 1 to 100 delays, each of a year at most",
                ))
            }
            _ => Ok(()),
        }
    }

    /// The list as `shared/worker.lua` takes it. Redis also needs it for the jobs of dead workers.
    pub(super) fn list(&self) -> String {
        let Self::Listed(delays) = self else {
            return String::new();
        };
        Vec::from_iter(delays.iter().map(|delay| millis(*delay).to_string())).join(" ")
    }

    /// In ms, if the application's function decides.
    pub(super) fn after(&self, attempt: u32, error: &BoxError) -> Option<u64> {
        let Self::Chosen(choose) = self else {
            return None;
        };
        Some(millis(choose(attempt, error).min(YEAR)))
    }
}

impl fmt::Debug for RetryPauses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Doubling => f.write_str("doubling"),
            Self::Listed(delays) => delays.fmt(f),
            Self::Chosen(_) => f.write_str("chosen"),
        }
    }
}
