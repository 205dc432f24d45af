//! Remembers refusals for a moment, so that a flood stays off Redis.

use std::time::{Duration, Instant};

use super::decision::{Usage, Usages};
use super::local_map::{Expiring, LocalMap};
use super::plan::Budget;

/// The time to wait depends on the cost, so each cost is remembered apart.
const MAX_COSTS: usize = 4;

#[derive(Default)]
pub(super) struct Refusals(LocalMap<Vec<Refusal>>);

struct Refusal {
    cost: u64,
    usages: Usages,
    answered: Instant,
    until: Instant,
}

impl Expiring for Vec<Refusal> {
    fn is_spent(&self, now: Instant) -> bool {
        self.iter().all(|refusal| refusal.until <= now)
    }
}

impl Refusals {
    /// How the budget stands, if it is known to refuse `cost`.
    pub(super) fn recall(&self, budget: &Budget, cost: u64) -> Option<Usages> {
        self.0.visit(budget, |refusals| {
            let refusal = refusals.iter().find(|refusal| refusal.cost == cost)?;
            let now = Instant::now();
            let age = now.saturating_duration_since(refusal.answered);
            let aged = refusal.usages.iter().map(|usage| usage.aged(age));
            (now < refusal.until).then(|| aged.collect())
        })?
    }

    /// The memory counts from when Redis was `asked`, so it never outlasts the refusal itself.
    pub(super) fn remember(
        &self,
        budget: &Budget,
        cost: u64,
        usages: &[Usage],
        asked: Instant,
        at_most: Duration,
    ) {
        let Some(wait) = usages.iter().filter_map(Usage::retry_after).max() else {
            return;
        };
        let answered = Instant::now();
        let until = asked.checked_add(wait.min(at_most));
        let Some(until) = until.filter(|until| *until > answered) else {
            return;
        };
        self.0.visit_or_add(budget, answered, Vec::new, |refusals| {
            refusals.retain(|refusal| refusal.cost != cost && refusal.until > answered);
            if refusals.len() < MAX_COSTS {
                refusals.reserve_exact(1);
                refusals.push(Refusal {
                    cost,
                    usages: usages.into(),
                    answered,
                    until,
                });
            }
        });
    }

    pub(super) fn forget(&self, budget: &Budget) {
        self.0.remove(budget);
    }
}
