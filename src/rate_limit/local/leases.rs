//! Units that this process has taken from Redis, to spend without asking.

use std::time::Instant;

use super::map::{Expiring, LocalMap};
use crate::rate_limit::engine::request::{Answer, RedisTime};
use crate::rate_limit::quota::plan::Budget;
use crate::rate_limit::usage::Usages;

#[derive(Default)]
pub(crate) struct Leases(LocalMap<Holding>);

struct Holding {
    lease: Option<Lease>,
    /// The units asked for in this period, which is as long as a lease. No larger lease is taken,
    /// so a quiet key wastes nothing.
    demand: u64,
    period_ends: Instant,
    renewal: Renewal,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Renewal {
    Possible,
    UnderWay,
    /// Redis had nothing to spare, or failed. It is asked again in the next period.
    Denied,
}

struct Lease {
    units: u64,
    taken_at: RedisTime,
    /// How the budget stood in Redis without this lease.
    usages: Usages,
    answered: Instant,
    expires: Instant,
}

impl Expiring for Holding {
    fn is_spent(&self, now: Instant) -> bool {
        self.renewal != Renewal::UnderWay
            && self.period_ends <= now
            && self.lease.as_ref().is_none_or(|lease| lease.expires <= now)
    }
}

pub(crate) enum Spending {
    Spent {
        usages: Usages,
        taken_at: RedisTime,
    },
    /// The caller must ask Redis for a lease of this size, and report to [`Leases::end_renewal`].
    Renew(u64),
    Nothing,
}

impl Leases {
    pub(crate) fn spend(&self, budget: &Budget, cost: u64, max_units: u64) -> Spending {
        let now = Instant::now();
        let new = || Holding {
            lease: None,
            demand: 0,
            period_ends: now,
            renewal: Renewal::Possible,
        };
        let spending = self.0.visit_or_add(budget, now, new, |holding| {
            if holding.period_ends <= now {
                holding.demand = 0;
                holding.period_ends = now + budget.plan.lease;
                if holding.renewal == Renewal::Denied {
                    holding.renewal = Renewal::Possible;
                }
            }
            let wanted = holding.demand.min(max_units);
            holding.demand = holding.demand.saturating_add(cost);
            match &mut holding.lease {
                Some(lease) if now < lease.expires && cost <= lease.units => lease.spend(cost, now),
                _ if holding.renewal == Renewal::Possible && wanted > cost => {
                    holding.renewal = Renewal::UnderWay;
                    Spending::Renew(wanted)
                }
                _ => Spending::Nothing,
            }
        });
        spending.unwrap_or(Spending::Nothing)
    }

    /// Ends a renewal. The lease counts from when Redis was `asked`, so it ends here first.
    pub(crate) fn end_renewal(&self, budget: &Budget, asked: Instant, answer: Option<Answer>) {
        self.0.visit(budget, |holding| {
            holding.renewal = Renewal::Denied;
            if let Some(answer) = answer.filter(|answer| answer.count > 0) {
                holding.renewal = Renewal::Possible;
                holding.lease = Some(Lease {
                    units: answer.count,
                    taken_at: answer.at,
                    usages: answer.usages,
                    answered: Instant::now(),
                    expires: asked + answer.period,
                });
            }
        });
    }

    /// Puts back what a refused request spent, if its lease is still held.
    pub(crate) fn put_back(&self, budget: &Budget, cost: u64, taken_at: RedisTime) {
        self.0.visit(budget, |holding| {
            if let Some(lease) = (holding.lease.as_mut()).filter(|held| held.taken_at == taken_at) {
                lease.units += cost;
            }
        });
    }

    pub(crate) fn forget(&self, budget: &Budget) {
        self.0.remove(budget);
    }
}

impl Lease {
    fn spend(&mut self, cost: u64, now: Instant) -> Spending {
        self.units -= cost;
        let age = now.saturating_duration_since(self.answered);
        let usages = self.usages.iter().map(|usage| {
            let mut usage = usage.aged(age);
            usage.give_back(self.units);
            usage
        });
        Spending::Spent {
            usages: usages.collect(),
            taken_at: self.taken_at,
        }
    }
}
