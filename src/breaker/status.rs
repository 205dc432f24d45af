//! How a key stands, for operators.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fleet::{Phase, Reading};

/// Whether a key's calls go through. serde writes it as `closed`, `open` or `half_open`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BreakerState {
    /// Calls go through.
    Closed,
    /// Calls are refused.
    Open,
    /// One call may go as a probe, or is under way.
    HalfOpen,
}

/// How a key stands in Redis. Given by [`Breaker::status`](super::Breaker::status).
#[derive(Clone, Copy, Debug)]
pub struct BreakerStatus(pub(super) Reading);

impl BreakerStatus {
    /// Whether calls go through.
    pub fn state(&self) -> BreakerState {
        match self.0.phase {
            Phase::Closed | Phase::ForcedClosed => BreakerState::Closed,
            Phase::Open if self.0.left.is_zero() => BreakerState::HalfOpen,
            Phase::Open | Phase::ForcedOpen => BreakerState::Open,
            Phase::Probing => BreakerState::HalfOpen,
        }
    }

    /// Whether an operator has forced this state.
    pub fn is_forced(&self) -> bool {
        matches!(self.0.phase, Phase::ForcedOpen | Phase::ForcedClosed)
    }

    /// The time until a probe may go, for a key that failures have opened.
    pub fn time_left(&self) -> Option<Duration> {
        Some(self.0.left).filter(|left| self.0.phase == Phase::Open && !left.is_zero())
    }

    /// The failures since the last success, while the key is closed.
    pub fn failures_in_a_row(&self) -> u32 {
        self.0.streak
    }
}
