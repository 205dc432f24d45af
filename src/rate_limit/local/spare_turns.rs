//! Turns that were booked by callers who stopped waiting.
//!
//! Redis takes back only the latest turn of a line. The others go to this instance's next callers.
//! Otherwise callers who give up and try again would fill the line with turns that nobody uses.

use std::collections::VecDeque;
use std::time::Instant;

use super::map::{Expiring, LocalMap};
use crate::rate_limit::engine::request::{Item, RedisTime};
use crate::rate_limit::quota::plan::Budget;
use crate::rate_limit::usage::Usages;

const MAX_PER_BUDGET: usize = 4096;

/// Units that are paid for, and may be used from a certain time.
pub(crate) struct Turn {
    pub(crate) items: Vec<Item>,
    /// For each item, as of the turn.
    pub(crate) usages: Vec<Usages>,
    pub(crate) at: RedisTime,
    pub(crate) due: Instant,
}

/// By the budget of each turn's first item.
#[derive(Default)]
pub(crate) struct SpareTurns(LocalMap<Spares>);

#[derive(Default)]
struct Spares {
    /// The earliest first.
    turns: VecDeque<Turn>,
    /// A task is offering the turns to Redis.
    is_returning: bool,
}

impl Expiring for Spares {
    fn is_spent(&self, now: Instant) -> bool {
        !self.is_returning && self.turns.back().is_none_or(|turn| turn.due <= now)
    }
}

impl Spares {
    fn drop_past(&mut self, now: Instant) {
        let past = self.turns.partition_point(|turn| turn.due <= now);
        self.turns.drain(..past);
    }

    fn insert(&mut self, turn: Turn) {
        if self.turns.len() < MAX_PER_BUDGET {
            let earlier = self.turns.partition_point(|other| other.due <= turn.due);
            self.turns.insert(earlier, turn);
        }
    }
}

impl SpareTurns {
    /// True for the one caller who must then [return](Self::next_to_return) turns to Redis.
    pub(crate) fn add(&self, budget: &Budget, turn: Turn) -> bool {
        let now = Instant::now();
        let added = self.0.visit_or_add(budget, now, Spares::default, |spares| {
            spares.drop_past(now);
            spares.insert(turn);
            !std::mem::replace(&mut spares.is_returning, true)
        });
        added.unwrap_or(false)
    }

    /// The earliest turn that `suits`.
    pub(crate) fn take(&self, budget: &Budget, suits: impl Fn(&Turn) -> bool) -> Option<Turn> {
        self.0.visit(budget, |spares| {
            spares.drop_past(Instant::now());
            let position = spares.turns.iter().position(suits)?;
            spares.turns.remove(position)
        })?
    }

    /// The latest turn, unless Redis has just `declined` to take back one that is no earlier.
    pub(crate) fn next_to_return(&self, budget: &Budget, declined: Option<Turn>) -> Option<Turn> {
        self.0.visit(budget, |spares| {
            spares.drop_past(Instant::now());
            let latest = spares.turns.back().map(|turn| turn.due);
            spares.is_returning = latest > declined.as_ref().map(|turn| turn.due);
            declined.into_iter().for_each(|turn| spares.insert(turn));
            spares.is_returning.then(|| spares.turns.pop_back())?
        })?
    }

    pub(crate) fn forget(&self, budget: &Budget) {
        self.0.remove(budget);
    }
}
