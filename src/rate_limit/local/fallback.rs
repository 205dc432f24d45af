//! The limit that each process applies by itself while Redis fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::{SmallVec, smallvec};

use super::map::{Expiring, LocalMap};
use crate::error::{Error, Result};
use crate::rate_limit::quota::calendar::local_time;
use crate::rate_limit::quota::plan::{Budget, Plan, Rule};
use crate::rate_limit::quota::{Algorithm, Quota};
use crate::rate_limit::usage::{Usage, Usages};

#[derive(Default)]
pub(crate) struct Fallback {
    /// In place of each budget's own.
    plan: Option<Arc<Plan>>,
    counts: LocalMap<Counts>,
}

struct Counts {
    /// One for each rule.
    counters: SmallVec<[Counter; 1]>,
    blocked_until: Instant,
    /// When the latest refusal ends.
    refuses_until: Instant,
}

/// A token bucket, or for any other algorithm a fixed window.
#[derive(Clone, Copy)]
struct Counter {
    /// When all units are back.
    ends: Instant,
    /// In a window.
    used: u64,
}

impl Expiring for Counts {
    fn is_spent(&self, now: Instant) -> bool {
        self.blocked_until <= now && self.counters.iter().all(|counter| counter.ends <= now)
    }

    fn is_dispensable(&self, now: Instant) -> bool {
        self.refuses_until.max(self.blocked_until) <= now
    }
}

impl Fallback {
    pub(crate) fn new(limiter: &str, quota: Quota) -> Result<Self> {
        if quota.limit == 0 {
            let fix = "in a `fallback` a limit is at least 1; `OnFailure::Refuse` refuses all";
            return Err(Error::config(fix));
        }
        Ok(Self {
            plan: Some(Plan::new(limiter, "", &[quota])?),
            counts: LocalMap::default(),
        })
    }

    pub(crate) fn is_chosen(&self) -> bool {
        self.plan.is_some()
    }

    /// Says whether `cost` fits, and takes it if it does and `takes` is set.
    pub(crate) fn check(&self, budget: &Budget, cost: u64, takes: bool) -> Usages {
        self.visit(budget, |rules, counts, now| {
            let waits = rules.iter().zip(&counts.counters);
            let waits = waits.map(|(rule, counter)| counter.time_until_room(rule, cost, now));
            let waits = SmallVec::<[Duration; 4]>::from_iter(waits);
            let was_blocked = counts.blocked_until > now;
            let fits = !was_blocked && waits.iter().all(Duration::is_zero);
            for ((rule, counter), wait) in rules.iter().zip(&mut counts.counters).zip(&waits) {
                if takes && fits {
                    counter.take(rule, cost, now);
                } else if takes && !was_blocked && !wait.is_zero() {
                    let block = rule.quota.block_for.unwrap_or_default();
                    counts.blocked_until = counts.blocked_until.max(now + block);
                    counts.refuses_until = now + *wait;
                }
            }
            let blocked_for = counts.blocked_until.saturating_duration_since(now);
            let usage = |((rule, counter), wait): ((_, &Counter), Duration)| {
                let mut usage = counter.usage(rule, now);
                usage.retry_after = wait.max(blocked_for);
                if !blocked_for.is_zero() {
                    (usage.remaining, usage.reset_after) = (0, usage.retry_after);
                }
                usage
            };
            (rules.iter().zip(&counts.counters).zip(waits).map(usage)).collect()
        })
    }

    pub(crate) fn refund(&self, budget: &Budget, units: u64) {
        self.visit(budget, |rules, counts, now| {
            for (rule, counter) in rules.iter().zip(&mut counts.counters) {
                counter.give(rule, units, now);
            }
        });
    }

    /// Takes `units` whether or not they fit.
    pub(crate) fn overrun(&self, budget: &Budget, units: u64) {
        self.visit(budget, |rules, counts, now| {
            for (rule, counter) in rules.iter().zip(&mut counts.counters) {
                counter.take(rule, units, now);
            }
        });
    }

    pub(crate) fn block(&self, budget: &Budget, period: Duration) {
        self.visit(budget, |_, counts, now| {
            counts.blocked_until = counts.blocked_until.max(now + period);
        });
    }

    pub(crate) fn is_blocked(&self, budget: &Budget) -> bool {
        let blocked_until = self.counts.visit(budget, |counts| counts.blocked_until);
        blocked_until.is_some_and(|end| end > Instant::now())
    }

    pub(crate) fn forget(&self, budget: &Budget) {
        self.counts.remove(budget);
    }

    fn visit<T>(
        &self,
        budget: &Budget,
        visit: impl Fn(&[Arc<Rule>], &mut Counts, Instant) -> T,
    ) -> T {
        let (rules, now) = (
            &self.plan.as_ref().unwrap_or(&budget.plan).rules,
            Instant::now(),
        );
        let unused = || Counts {
            counters: smallvec![Counter { ends: now, used: 0 }; rules.len()],
            blocked_until: now,
            refuses_until: now,
        };
        let visit = |counts: &mut Counts| visit(rules, counts, now);
        (self.counts.visit_or_add(budget, now, unused, visit))
            .unwrap_or_else(|| visit(&mut unused()))
    }
}

impl Counter {
    fn left(self, now: Instant) -> Duration {
        self.ends.saturating_duration_since(now)
    }

    fn used(self, rule: &Rule, now: Instant) -> u64 {
        match self.left(now) {
            Duration::ZERO => 0,
            debt if is_bucket(rule) => debt.as_nanos().div_ceil(rule.quota.interval_nanos()) as u64,
            _ => self.used,
        }
    }

    fn time_until_room(self, rule: &Rule, cost: u64, now: Instant) -> Duration {
        let capacity = rule.quota.capacity();
        match capacity.checked_sub(cost) {
            None => rule.quota.window,
            Some(_) if cost == 0 => Duration::ZERO,
            Some(others) if is_bucket(rule) => self.left(now).saturating_sub(refill(rule, others)),
            Some(others) if self.used(rule, now) > others => self.left(now),
            Some(_) => Duration::ZERO,
        }
    }

    fn take(&mut self, rule: &Rule, units: u64, now: Instant) {
        if is_bucket(rule) {
            self.ends = now + (self.left(now) + refill(rule, units)).min(MAX_DEBT);
            return;
        }
        if self.ends <= now {
            (self.ends, self.used) = (now + rule.rest_of_period(local_time()), 0);
        }
        self.used = self.used.saturating_add(units);
    }

    fn give(&mut self, rule: &Rule, units: u64, now: Instant) {
        if is_bucket(rule) {
            self.ends = now + self.left(now).saturating_sub(refill(rule, units));
        }
        self.used = self.used.saturating_sub(units);
    }

    fn usage(self, rule: &Arc<Rule>, now: Instant) -> Usage {
        let used = self.used(rule, now);
        let later = match is_bucket(rule) {
            true => refill(rule, used.min(rule.quota.capacity()).saturating_sub(1)),
            false => Duration::ZERO,
        };
        Usage {
            reset_after: self.left(now).saturating_sub(later),
            ..Usage::new(rule, used)
        }
    }
}

/// As in Redis.
const MAX_DEBT: Duration = Duration::from_secs(102 * 86_400);

fn is_bucket(rule: &Rule) -> bool {
    rule.quota.algorithm == Algorithm::TokenBucket
}

/// The time in which a bucket gains `units`.
fn refill(rule: &Rule, units: u64) -> Duration {
    Duration::from_nanos(units.saturating_mul(rule.quota.interval_nanos() as u64))
}
