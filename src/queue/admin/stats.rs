//! A group's figures.

use std::time::Duration;

/// What [`Group::stats`](crate::queue::Group::stats) found.
#[derive(Clone, Debug)]
pub struct GroupStats {
    waiting: u64,
    running: u64,
    retrying: u64,
    delayed: u64,
    dead: u64,
    lag: Duration,
    exists: bool,
    is_paused: bool,
}

/// The reply of `stats.lua`.
pub(super) type Figures = (u64, u64, u64, u64, u64, u64, bool, bool);

impl GroupStats {
    pub(super) fn new(figures: Figures) -> Self {
        let (waiting, running, retrying, delayed, dead, lag, exists, is_paused) = figures;
        Self {
            waiting,
            running,
            retrying,
            delayed,
            dead,
            lag: Duration::from_millis(lag),
            exists,
            is_paused,
        }
    }

    /// Whether the group exists. If not, the figures are those that it would start with.
    pub fn exists(&self) -> bool {
        self.exists
    }

    /// Whether the group is [paused](crate::queue::Group::pause).
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Jobs that are due and that no worker has taken yet.
    pub fn waiting(&self) -> u64 {
        self.waiting
    }

    /// Jobs that workers hold, including workers whose death is not yet noticed.
    pub fn running(&self) -> u64 {
        self.running
    }

    /// Jobs that wait for another attempt.
    pub fn retrying(&self) -> u64 {
        self.retrying
    }

    /// Delayed jobs that workers have not yet found to be due, and follow-up jobs that wait for
    /// their batches.
    pub fn delayed(&self) -> u64 {
        self.delayed
    }

    /// Dead letters.
    pub fn dead(&self) -> u64 {
        self.dead
    }

    /// Jobs that the group has yet to finish: waiting, running, retrying and delayed.
    pub fn depth(&self) -> u64 {
        self.waiting + self.running + self.retrying + self.delayed
    }

    /// How long the oldest job that is due has waited, also behind its ordering key or behind higher
    /// priorities, or zero if none waits.
    ///
    /// Of tracked jobs it reads the next few of each priority, and the lines of 256 keys that run
    /// or retry. With more keys than that, it can be too low.
    pub fn lag(&self) -> Duration {
        self.lag
    }
}
