//! Decides the usual batch with a small script, which costs Redis half of what the general one does.

use std::sync::Arc;
use std::time::Duration;

use smallvec::smallvec;

use super::request::{Answer, Fold, Operation, RedisTime, Seat, number, push_numbers};
use crate::client::{Redis, Script};
use crate::error::{Error, Result};
use crate::rate_limit::quota::Algorithm;
use crate::rate_limit::quota::plan::{Layout, Rule};
use crate::rate_limit::usage::Usage;

pub(crate) const SOURCE: &str = lua!("rate_limit/lua/plain_buckets.lua");

/// `None` leaves the batch to the general script, with nothing done.
pub(crate) async fn decide(
    redis: &Redis,
    script: &'static Script,
    folds: &[Fold<'_>],
    seats: &[Seat],
    seen: RedisTime,
) -> Result<Option<Vec<Result<Answer>>>> {
    let Some((rule, layout, cost)) = common_rule(folds) else {
        return Ok(None);
    };
    let (capacity, interval) = (rule.quota.capacity(), rule.quota.interval_nanos() as u64);
    let mut packed = Vec::with_capacity(8 * (5 + folds.len()));
    let window = rule.quota.window.as_millis() as u64;
    push_numbers(&mut packed, [capacity, window, interval, cost, seen]);
    for fold in folds {
        push_numbers(&mut packed, [fold.copies]);
    }
    let budgets = folds.iter().map(|fold| &fold.request.items[0].budget);
    let mut keys = Vec::from_iter(budgets.clone().map(|it| rule.counter_key(&it.key)));
    if layout.has_block {
        keys.extend(budgets.map(|budget| rule.block_key(&budget.key)));
    }
    let call = redis.script(script, &keys).arg(&*packed);
    let Some(reply) = call.run::<Option<Vec<u8>>>().await? else {
        return Ok(None);
    };
    let (debts, &[at]) = reply
        .as_chunks()
        .0
        .split_at_checked(folds.len())
        .unwrap_or_default()
    else {
        return Err(Error::unexpected_reply());
    };

    let answer = |seat: &Seat| {
        let stored = number(debts[seat.fold]);
        let used = stored.div_ceil(interval);
        let room = capacity.saturating_sub(used);
        let admitted = (room / cost).min(folds[seat.fold].copies);
        let debt = stored.saturating_add(admitted * cost * interval);
        let room_for = |units: u64| {
            let excess = debt.saturating_sub((capacity - units) * interval);
            Duration::from_millis(excess.div_ceil(1_000_000))
        };
        let mut usage = Usage::new(rule, used + admitted.min(seat.ahead + 1) * cost);
        usage.reset_after = room_for((room - admitted * cost + 1).min(capacity));
        if seat.ahead >= admitted {
            usage.retry_after = room_for(cost).max(Duration::from_millis(1));
        }
        Ok(Answer {
            at: number(at),
            usages: smallvec![usage],
            count: 0,
            period: Duration::ZERO,
        })
    };
    Ok(Some(seats.iter().map(answer).collect()))
}

/// The token bucket and the cost that every request checks, if there is nothing else to do. Checks
/// of one plan and cost are folded by key, so no key appears twice.
fn common_rule<'a>(folds: &[Fold<'a>]) -> Option<(&'a Arc<Rule>, Layout, u64)> {
    let first = folds.first()?.request.items.first()?;
    let plan = &first.budget.plan;
    let [rule] = &plan.rules[..] else {
        return None;
    };
    let layout = rule.layout(first.layout);
    let is_plain = rule.quota.algorithm == Algorithm::TokenBucket
        && rule.quota.block_for.is_none()
        && !layout.has_rate
        && (1..=rule.quota.capacity()).contains(&first.units)
        && folds.iter().all(|Fold { request, .. }| {
            request.operation == Operation::Check
                && matches!(&request.items[..], [only]
                    if (only.units, only.layout) == (first.units, first.layout)
                        && Arc::ptr_eq(&only.budget.plan, plan))
        });
    is_plain.then_some((rule, layout, first.units))
}
