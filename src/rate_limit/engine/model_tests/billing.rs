//! Calendar quotas, changes of plan, and estimates that are settled late, twice or with a lost reply.

use std::time::{Duration, SystemTime};

use proptest::prelude::*;

use super::calendar::{DAY, HOUR, ZONES, day_number, end_of, period_of, sunday_from};
use super::{Rig, START, for_all};
use crate::rate_limit::quota::calendar::CalendarUnit;
use crate::rate_limit::{Algorithm, Decision, Quota, RateLimiter, Usage};
use crate::runtime::sleep;

#[derive(Clone, Debug)]
enum Step {
    /// In thousandths of the window.
    Pass(u64),
    /// Moves to the last millisecond of the period, or to the first or second of the next.
    ToBoundary(u64),
    ChangeLimit(u64),
    Check(u64),
    Estimate(u64),
    Settle {
        which: prop::sample::Index,
        cost: u64,
        loses_reply: bool,
    },
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let settle = (
        any::<prop::sample::Index>(),
        0..900_u64,
        prop::bool::weighted(0.05),
    );
    let step = prop_oneof![
        2 => prop_oneof![4 => 0..400_u64, 1 => 0..2500_u64].prop_map(Step::Pass),
        2 => (0..3_u64).prop_map(Step::ToBoundary),
        1 => prop::sample::select(&[0, 500, 1000, 1000, 100_000]).prop_map(Step::ChangeLimit),
        2 => (1..400_u64).prop_map(Step::Check),
        4 => (0..500_u64).prop_map(Step::Estimate),
        5 => settle.prop_map(|(which, cost, loses_reply)| Step::Settle { which, cost, loses_reply }),
    ];
    prop::collection::vec(step, 1..40)
}

/// One admitted request in the model's books.
struct Admission {
    at: u64,
    units: u64,
    /// Present while and after the units are an estimate.
    decision: Option<Decision>,
    is_settled: bool,
}

trait Model {
    fn quota(&self, limit: u64) -> Quota;

    fn next_boundary(&self, now: u64, books: &[Admission]) -> u64;

    fn used(&self, now: u64, books: &[Admission]) -> u64;

    fn verify(&self, _now: u64, _books: &[Admission], _usage: &Usage) {}

    fn note_admission(&mut self, _now: u64, _quota: Quota, _units: u64) {}

    fn note_settlement(&mut self, _now: u64, _entry: &Admission, _cost: u64) {}
}

fn settle(rig: &Rig, decision: &Decision, cost: u64, loses_reply: bool) {
    if loses_reply {
        rig.run(redis::cmd("SET").arg("lose").arg(1));
    }
    rig.runtime.block_on(async {
        while let Err(error) = decision.settle(cost).await {
            assert!(loses_reply && error.is_outage(), "{error}");
            sleep(Duration::from_millis(5)).await;
        }
    });
    rig.run(redis::cmd("DEL").arg("lose"));
}

/// Times are Unix milliseconds.
fn agrees(rig: &Rig, mut model: impl Model, mut now: u64, steps: Vec<Step>) {
    let (mut quota, mut books) = (model.quota(1000), Vec::<Admission>::new());
    let limiter: RateLimiter = rig.limiter(quota);
    rig.set_clock(now * 1000);
    for step in steps {
        let (attempt, before) = (limiter.attempt("key").quotas(quota), now);
        match step {
            Step::Pass(thousandths) => now += quota.window.as_millis() as u64 * thousandths / 1000,
            Step::ToBoundary(offset) => now = model.next_boundary(now, &books) - 1 + offset,
            Step::ChangeLimit(limit) => quota = model.quota(limit),
            Step::Check(cost) | Step::Estimate(cost) => {
                let is_estimate = matches!(step, Step::Estimate(_));
                let attempt = if is_estimate {
                    attempt.estimate(cost)
                } else {
                    attempt.cost(cost)
                };
                let decision = rig.runtime.block_on(attempt.check()).unwrap();
                let units = cost.max(1);
                let fits = model.used(now, &books) + units <= quota.limit;
                assert_eq!(decision.is_allowed(), fits);
                if fits {
                    model.note_admission(now, quota, units);
                    let decision = is_estimate.then_some(decision);
                    books.push(Admission {
                        at: now,
                        units,
                        decision,
                        is_settled: false,
                    });
                }
            }
            Step::Settle {
                which,
                cost,
                loses_reply,
            } if !books.is_empty() => {
                let position = which.index(books.len());
                let entry = &mut books[position];
                if let Some(decision) = &entry.decision {
                    settle(rig, decision, cost, loses_reply);
                    if !std::mem::replace(&mut entry.is_settled, true) {
                        model.note_settlement(now, entry, cost);
                        entry.units = cost;
                    }
                }
            }
            Step::Settle { .. } => {}
        }
        if now != before {
            rig.set_clock(now * 1000);
        }
        let peeked = limiter.attempt("key").quotas(quota).peek();
        let peeked = rig.runtime.block_on(peeked).unwrap();
        let (usage, used) = (peeked.tightest().unwrap(), model.used(now, &books));
        assert_eq!(
            (usage.used(), usage.remaining()),
            (used, quota.limit.saturating_sub(used))
        );
        assert_eq!(peeked.is_allowed(), used < quota.limit);
        model.verify(now, &books, usage);
    }
}

struct CalendarModel(CalendarUnit, &'static str);

impl Model for CalendarModel {
    fn quota(&self, limit: u64) -> Quota {
        Quota::per_calendar(limit, self.0).time_zone(self.1)
    }

    fn next_boundary(&self, now: u64, _: &[Admission]) -> u64 {
        end_of(self.0, self.1, now)
    }

    fn used(&self, now: u64, books: &[Admission]) -> u64 {
        let period = period_of(self.0, self.1, now);
        let current = (books.iter()).filter(|entry| period_of(self.0, self.1, entry.at) == period);
        current.map(|entry| entry.units).sum()
    }

    fn verify(&self, now: u64, _: &[Admission], usage: &Usage) {
        let reset_after = usage.reset_after();
        let end = now + reset_after.as_millis() as u64;
        let [current, last, next] = [now, end - 1, end].map(|at| period_of(self.0, self.1, at));
        assert_eq!((last, next), (current, current + 1));
        let resets_at = SystemTime::UNIX_EPOCH + Duration::from_millis(end);
        assert_eq!(usage.resets_at(), Some(resets_at));
        assert!(usage.retry_after().is_none_or(|wait| wait == reset_after));
    }
}

#[test]
fn calendar_quotas_agree_with_their_model() {
    // 2096 and 2104 are leap years, and 2100 is not.
    let start = (2095..2105_u64, 0..7_usize, 0..2 * DAY).prop_map(|(year, event, early)| {
        let events = [
            day_number(year / 4 * 4, 3, 1) * DAY,
            day_number(year, 1, 1) * DAY,
            day_number(year, 5, 1) * DAY,
            sunday_from(year, 3, 8),
            sunday_from(year, 3, 25),
            sunday_from(year, 10, 25),
            sunday_from(year, 11, 1),
        ];
        events[event] - early
    });
    let unit = prop_oneof![
        Just(CalendarUnit::Day),
        prop::sample::select(&CalendarUnit::ALL)
    ];
    let inputs = (unit, prop::sample::select(&ZONES), start, steps());
    for_all(128, inputs, |rig, (unit, zone, start, steps)| {
        agrees(rig, CalendarModel(unit, zone), start, steps);
    });
}

/// A window opens with a request that finds nothing in use.
#[derive(Default)]
struct FixedWindowModel {
    opened: u64,
    count: u64,
}

impl Model for FixedWindowModel {
    fn quota(&self, limit: u64) -> Quota {
        Quota::per_hour(limit).algorithm(Algorithm::FixedWindow)
    }

    fn next_boundary(&self, now: u64, _: &[Admission]) -> u64 {
        (self.opened + HOUR).max(now + 1)
    }

    fn used(&self, now: u64, books: &[Admission]) -> u64 {
        let is_current = |entry: &&Admission| entry.at >= self.opened && now < self.opened + HOUR;
        books
            .iter()
            .filter(is_current)
            .map(|entry| entry.units)
            .sum()
    }

    fn note_admission(&mut self, now: u64, _: Quota, units: u64) {
        if self.count == 0 || now >= self.opened + HOUR {
            (self.opened, self.count) = (now, 0);
        }
        self.count += units;
    }

    fn note_settlement(&mut self, _: u64, entry: &Admission, cost: u64) {
        if entry.at >= self.opened {
            self.count = self.count + cost - entry.units;
        }
    }
}

#[test]
fn a_fixed_window_settles_as_its_model_does() {
    for_all(48, steps(), |rig, steps| {
        agrees(rig, FixedWindowModel::default(), START / 1000, steps);
    });
}

/// The units in use drain at the rate of the plan under which the last were admitted.
#[derive(Default)]
struct BucketModel {
    /// In units times `HOUR`, so that a millisecond drains a whole number of them.
    level: u64,
    limit: u64,
    as_of: u64,
}

impl BucketModel {
    fn level_at(&self, now: u64) -> u64 {
        self.level.saturating_sub((now - self.as_of) * self.limit)
    }
}

impl Model for BucketModel {
    fn quota(&self, limit: u64) -> Quota {
        Quota::per_hour(limit)
    }

    fn next_boundary(&self, now: u64, _: &[Admission]) -> u64 {
        now + 1
    }

    fn used(&self, now: u64, _: &[Admission]) -> u64 {
        self.level_at(now).div_ceil(HOUR)
    }

    fn note_admission(&mut self, now: u64, quota: Quota, units: u64) {
        (self.level, self.limit, self.as_of) =
            (self.level_at(now) + units * HOUR, quota.limit, now);
    }

    fn note_settlement(&mut self, now: u64, entry: &Admission, cost: u64) {
        (self.level, self.as_of) = (self.level_at(now), now);
        if let (0, Some(decision)) = (self.level, &entry.decision) {
            self.limit = decision.usages()[0].quota().limit;
        }
        if cost > entry.units || now - entry.at <= HOUR {
            self.level = (self.level + cost * HOUR).saturating_sub(entry.units * HOUR);
        }
    }
}

#[test]
fn a_token_bucket_keeps_its_units_and_its_debt_through_changes_of_plan() {
    for_all(48, steps(), |rig, steps| {
        agrees(rig, BucketModel::default(), START / 1000, steps);
    });
}
