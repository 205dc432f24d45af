//! Remembers refusals: for a moment, so that a flood stays off Redis, and until they end, for when
//! Redis cannot be asked.

use std::time::{Duration, Instant};

use super::map::{Expiring, LocalMap};
use crate::rate_limit::quota::plan::Budget;
use crate::rate_limit::usage::{Usage, Usages};

/// The time to wait depends on the cost, so each cost is remembered apart.
const MAX_COSTS: usize = 4;

#[derive(Default)]
pub(crate) struct Refusals(LocalMap<Vec<Refusal>>);

struct Refusal {
    cost: u64,
    usages: Usages,
    answered: Instant,
    /// Redis is not asked again until then.
    recent_until: Instant,
    ends: Instant,
}

impl Refusal {
    fn usages_at(&self, now: Instant) -> Usages {
        let age = now.saturating_duration_since(self.answered);
        self.usages.iter().map(|usage| usage.aged(age)).collect()
    }
}

impl Expiring for Vec<Refusal> {
    fn is_spent(&self, now: Instant) -> bool {
        self.iter().all(|refusal| refusal.ends <= now)
    }

    fn is_dispensable(&self, now: Instant) -> bool {
        self.iter().all(|refusal| refusal.recent_until <= now)
    }
}

impl Refusals {
    /// How the budget stands, if it has just refused `cost`. That is empty if it has refused
    /// something else or longer ago, and `None` if it has not.
    pub(crate) fn recall(&self, budget: &Budget, cost: u64) -> Option<Usages> {
        self.0.visit(budget, |refusals| {
            let now = Instant::now();
            let recent = (refusals.iter()).find(|it| it.cost == cost && now < it.recent_until);
            recent.map_or_else(Usages::new, |refusal| refusal.usages_at(now))
        })
    }

    /// How the budget stands, if a refusal of `cost` or less has not ended.
    pub(crate) fn standing(&self, budget: &Budget, cost: u64) -> Option<Usages> {
        self.0.visit(budget, |refusals| {
            let now = Instant::now();
            let standing = (refusals.iter()).filter(|it| it.cost <= cost && now < it.ends);
            Some(standing.max_by_key(|refusal| refusal.ends)?.usages_at(now))
        })?
    }

    /// It is recent for `ttl` from when Redis was `asked`, and never for longer than it lasts.
    pub(crate) fn remember(
        &self,
        budget: &Budget,
        cost: u64,
        usages: &[Usage],
        asked: Instant,
        ttl: Duration,
    ) {
        let answered = Instant::now();
        let wait = usages.iter().filter_map(Usage::retry_after).max();
        let Some((wait, ends)) = wait.and_then(|wait| Some((wait, answered.checked_add(wait)?)))
        else {
            return;
        };
        self.0.visit_or_add(budget, answered, Vec::new, |refusals| {
            refusals.retain(|refusal| refusal.cost != cost && refusal.ends > answered);
            refusals.reserve_exact(1);
            refusals.push(Refusal {
                cost,
                usages: usages.into(),
                answered,
                recent_until: asked + wait.min(ttl),
                ends,
            });
            // A refusal of a low cost also stands for the higher ones.
            refusals.sort_by_key(|refusal| refusal.cost);
            refusals.truncate(MAX_COSTS);
        });
    }

    /// Forgets the refusals that no longer hold, now that `cost` has been allowed.
    pub(crate) fn lift(&self, budget: &Budget, cost: u64) {
        self.0.visit(budget, |refusals| {
            refusals.retain(|refusal| refusal.cost > cost);
        });
    }

    pub(crate) fn forget(&self, budget: &Budget) {
        self.0.remove(budget);
    }
}
