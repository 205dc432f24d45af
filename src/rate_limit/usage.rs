//! How one quota stands.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use smallvec::SmallVec;

use super::quota::Quota;
use super::quota::plan::Rule;

/// How one quota stands after a decision.
#[derive(Clone)]
pub struct Usage {
    pub(super) rule: Arc<Rule>,
    pub(super) used: u64,
    pub(super) remaining: u64,
    /// For a calendar quota, in Unix milliseconds.
    pub(super) period_end: Option<NonZeroU64>,
    pub(super) reset_after: Duration,
    /// Zero unless this quota refuses.
    pub(super) retry_after: Duration,
}

/// Most decisions have one quota, which then needs no allocation.
pub(super) type Usages = SmallVec<[Usage; 1]>;

impl Usage {
    pub(super) fn new(rule: &Arc<Rule>, used: u64) -> Self {
        Self {
            rule: Arc::clone(rule),
            used,
            remaining: rule.quota.capacity().saturating_sub(used),
            period_end: None,
            reset_after: Duration::ZERO,
            retry_after: Duration::ZERO,
        }
    }

    /// The same counts, seen `age` later.
    pub(super) fn aged(&self, age: Duration) -> Self {
        Self {
            reset_after: self.reset_after.saturating_sub(age),
            retry_after: self.retry_after.saturating_sub(age),
            ..self.clone()
        }
    }

    /// Counts `units` as available again.
    pub(super) fn give_back(&mut self, units: u64) {
        self.used = self.used.saturating_sub(units);
        self.remaining = self.remaining.saturating_add(units);
    }

    pub(super) fn refuses(&self) -> bool {
        !self.retry_after.is_zero()
    }

    /// The limiter's name. Where it has several quotas the window is added, as in `api-1s`
    /// or `api-month`.
    pub fn name(&self) -> &str {
        &self.rule.name
    }

    /// The quota that was applied.
    pub fn quota(&self) -> Quota {
        self.rule.quota
    }

    /// The units that can be used now.
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// The units in use. After an overrun or a change to a smaller plan they can exceed the limit.
    pub fn used(&self) -> u64 {
        self.used
    }

    /// The time until more units are available, which is zero if none are in use. For a calendar
    /// quota, the time until its period ends.
    pub fn reset_after(&self) -> Duration {
        self.reset_after
    }

    /// When the period of a calendar quota ends. `None` for other quotas.
    pub fn resets_at(&self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(self.period_end?.get()))
    }

    /// If this quota refused, the time until it has room for the request.
    pub fn retry_after(&self) -> Option<Duration> {
        self.refuses().then_some(self.retry_after)
    }
}

/// The one with the fewest units left, and among equals the one that has more latest.
pub(super) fn tightest(usages: &[Usage]) -> Option<&Usage> {
    let slack = |usage: &&Usage| (usage.remaining, std::cmp::Reverse(usage.reset_after));
    usages.iter().min_by_key(slack)
}

/// Adds `more`. Of two that tell of one quota, the one that leaves less stays.
pub(super) fn keep_tighter(usages: &mut Usages, more: Usages) {
    for new in more {
        match (usages.iter_mut()).rfind(|it| Arc::ptr_eq(&it.rule, &new.rule)) {
            Some(old) if (old.retry_after, old.used) >= (new.retry_after, new.used) => {}
            Some(old) => *old = new,
            None => usages.push(new),
        }
    }
}

debug_fields!(Usage, |it|
    name: it.name(),
    quota: it.quota().to_string(),
    used: it.used,
    remaining: it.remaining,
    reset_after: it.reset_after,
    retry_after: it.retry_after(),
);
