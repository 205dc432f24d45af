//! The four algorithms: checks, leases, refunds and the turns of waiters.

use std::time::Duration;

use proptest::prelude::*;

use super::{Rig, START, for_all, request};
use crate::client::Batch;
use crate::rate_limit::engine::request::Operation;
use crate::rate_limit::{Algorithm, Quota};

/// Keeps every admission, and works out each answer from that history alone.
struct Model {
    quota: Quota,
    /// Microseconds and units.
    admitted: Vec<(u64, u64)>,
}

impl Model {
    fn new(quota: Quota) -> Self {
        let admitted = Vec::new();
        Self { quota, admitted }
    }

    fn room(&self, now: u64) -> u64 {
        let (limit, window) = (self.quota.limit, self.quota.window.as_millis() as u64);
        match self.quota.algorithm {
            Algorithm::TokenBucket => {
                let unit = (window * 1_000_000).div_ceil(limit);
                let full = self.quota.capacity() * unit;
                let (mut missing, mut filled_at) = (0_u64, START);
                for &(at, units) in self.admitted.iter().chain(&[(now, 0)]) {
                    missing = missing.saturating_sub((at - filled_at) * 1000) + units * unit;
                    filled_at = at;
                }
                full.saturating_sub(missing) / unit
            }
            Algorithm::SlidingLog => {
                let recent = (self.admitted.iter()).filter(|(at, _)| now - at < window * 1000);
                limit - recent.map(|(_, units)| units).sum::<u64>()
            }
            Algorithm::FixedWindow | Algorithm::SlidingCounter => {
                let slides = self.quota.algorithm == Algorithm::SlidingCounter;
                let (mut start, mut count, mut previous) = (0, 0, 0);
                for &(at, units) in self.admitted.iter().chain(&[(now, 0)]) {
                    match (at / 1000 - start) / window {
                        0 => {}
                        1 if slides => (start, count, previous) = (start + window, 0, count),
                        _ => (start, count, previous) = (at / 1000, 0, 0),
                    }
                    count += units;
                }
                let overlap = start + window - now / 1000;
                limit.saturating_sub(count + (previous * overlap).div_ceil(window))
            }
        }
    }

    /// The first whole millisecond at which `units` fit, by bisection.
    fn wait(&self, now: u64, units: u64) -> Duration {
        let (mut low, mut high) = (0, 4 * self.quota.window.as_millis() as u64 + 1);
        while low < high {
            let middle = (low + high) / 2;
            if self.room(now + middle * 1000) >= units {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        Duration::from_millis(low)
    }
}

#[derive(Clone, Debug)]
struct Step {
    /// In millionths of the window.
    pause: u64,
    /// In thousandths of the capacity.
    cost: u64,
    copies: usize,
    is_peek: bool,
}

impl Step {
    fn micros(&self, quota: Quota) -> u64 {
        self.pause * quota.window.as_millis() as u64 / 1000
    }

    fn units(&self, quota: Quota) -> u64 {
        (quota.capacity() * self.cost).div_ceil(1000)
    }
}

fn for_all_histories(algorithm: Algorithm, test: impl Fn(&Rig, Quota, Vec<Step>)) {
    let limit = prop_oneof![1..30u64, 30..1_000_000u64];
    let window = prop_oneof![1..20u64, 20..100_000u64, Just(31 * 86_400_000)];
    let quota = (limit, window, 1..30u64).prop_map(move |(limit, window, tenths)| {
        let quota = Quota::new(limit, Duration::from_millis(window)).algorithm(algorithm);
        match algorithm {
            Algorithm::TokenBucket => quota.burst((limit * tenths).div_ceil(10)),
            _ => quota,
        }
    });
    let pause =
        prop_oneof![3 => Just(0), 8 => 0..100_000u64, 1 => Just(1_000_000), 1 => 0..2_500_000u64];
    let cost = prop_oneof![1..100u64, 1..=1000u64];
    let step = (pause, cost, 1..4usize, prop::bool::weighted(0.2));
    let step = step.prop_map(|(pause, cost, copies, is_peek)| Step {
        pause,
        cost,
        copies,
        is_peek,
    });
    let histories = (quota, prop::collection::vec(step, 1..50));
    for_all(48, histories, |rig, (quota, steps)| test(rig, quota, steps));
}

fn agrees_with_its_model(rig: &Rig, quota: Quota, steps: Vec<Step>) {
    let (limiter, decider) = (rig.limiter(quota), rig.decider());
    let (mut model, mut now) = (Model::new(quota), START);
    for step in steps {
        now += step.micros(quota);
        rig.set_clock(now);
        let cost = step.units(quota);
        let operation = [Operation::Check, Operation::Peek][usize::from(step.is_peek)];
        let batch = (0..step.copies).map(|_| request(&limiter, operation, cost));
        let answers = rig
            .runtime
            .block_on(decider.run(&mut Vec::from_iter(batch)))
            .unwrap();
        let mut reset_after = Duration::MAX;
        for answer in answers {
            let usage = answer.unwrap().usages.remove(0);
            assert_eq!(usage.retry_after, model.wait(now, cost));
            if model.room(now) >= cost && !step.is_peek {
                model.admitted.push((now, cost));
            }
            assert_eq!(usage.remaining, model.room(now));
            reset_after = usage.reset_after;
        }
        let one_more = quota.capacity().min(model.room(now) + 1);
        assert_eq!(reset_after, model.wait(now, one_more));
    }
}

#[test]
fn the_token_bucket_agrees_with_its_model() {
    for_all_histories(Algorithm::TokenBucket, agrees_with_its_model);
}

#[test]
fn the_fixed_window_agrees_with_its_model() {
    for_all_histories(Algorithm::FixedWindow, agrees_with_its_model);
}

#[test]
fn the_sliding_log_agrees_with_its_model() {
    for_all_histories(Algorithm::SlidingLog, agrees_with_its_model);
}

#[test]
fn the_sliding_counter_agrees_with_its_model() {
    for_all_histories(Algorithm::SlidingCounter, agrees_with_its_model);
}

#[test]
fn leased_units_fit_the_quota_however_late_they_are_spent() {
    let test = |rig: &Rig, quota: Quota, steps: Vec<Step>| {
        let limiter = rig.limiter(quota);
        let lease = quota.window / 10 + Duration::from_millis(1);
        let (mut spent, mut now) = (Vec::new(), START);
        for step in steps {
            now += step.micros(quota);
            rig.set_clock(now);
            let units = step.units(quota);
            let operation = [Operation::Check, Operation::Lease(lease)][step.copies % 2];
            let answer = limiter.submit(request(&limiter, operation, units));
            let answer = rig.runtime.block_on(answer).unwrap();
            if operation == Operation::Check && !answer.usages[0].refuses() {
                spent.push((now, units));
            }
            let delay = answer.period.as_micros() as u64 * u64::from(step.copies == 1);
            if operation != Operation::Check {
                spent.push((now + delay, answer.count));
            }
        }
        spent.sort_unstable();
        let mut model = Model::new(quota);
        for (at, units) in spent {
            assert!(model.room(at) >= units);
            model.admitted.push((at, units));
        }
    };
    for_all_histories(Algorithm::TokenBucket, test);
    for_all_histories(Algorithm::SlidingLog, test);
}

#[test]
fn each_waiter_gets_the_first_turn_that_fits_after_those_before_it() {
    let test = |rig: &Rig, quota: Quota, steps: Vec<Step>| {
        let (limiter, decider) = (rig.limiter(quota), rig.decider());
        let (mut model, mut now, mut last_turn) = (Model::new(quota), START, START);
        for step in steps {
            // Whole milliseconds, in which the windows count.
            now += step.micros(quota) / 1000 * 1000;
            rig.set_clock(now);
            let (cost, book) = (
                step.units(quota),
                Operation::Book(Duration::from_secs(86_400)),
            );
            let mut batch = Vec::from_iter((0..step.copies).map(|_| request(&limiter, book, cost)));
            for answer in rig.runtime.block_on(decider.run(&mut batch)).unwrap() {
                let answer = answer.unwrap();
                let from = now.max(last_turn);
                let earliest = from + model.wait(from, cost).as_micros() as u64;
                if answer.usages[0].refuses() {
                    assert!(earliest - now > 86_399_000_000);
                    continue;
                }
                let turn = now + answer.period.as_micros() as u64;
                assert!(
                    turn >= last_turn && turn.abs_diff(earliest) <= 1000,
                    "{turn} {earliest}"
                );
                // A turn is rounded up to a microsecond, so the next may come that much sooner.
                assert!(model.room(turn + 1) >= cost);
                last_turn = turn;
                model.admitted.push((turn, cost));
            }
        }
    };
    for algorithm in Algorithm::ALL {
        for_all_histories(algorithm, test);
    }
}

#[test]
fn only_the_clock_of_redis_counts() {
    let rig = Rig::new();
    for algorithm in Algorithm::ALL {
        // Many such windows pass on the instances' clock, which is also decades behind.
        let quota = Quota::new(10, Duration::from_millis(1)).algorithm(algorithm);
        let instances = [rig.limiter(quota), rig.limiter(quota)];
        let admitted_at = |now: u64| {
            rig.set_clock(now);
            let checks = instances.iter().cycle().take(100);
            let decisions = checks.map(|instance| rig.runtime.block_on(instance.check("key")));
            (decisions.map(Result::unwrap))
                .filter(|decision| decision.is_allowed())
                .count()
        };
        assert_eq!(admitted_at(START), 10);
        assert_eq!(admitted_at(START + 2000), 10);
    }
}

#[test]
fn a_late_refund_frees_nothing_that_others_took_since() {
    let rig = Rig::new();
    for algorithm in Algorithm::ALL {
        let limiter = rig.limiter(Quota::per_second(5).algorithm(algorithm));
        let run = |now: u64, operation: Operation, units: u64| {
            rig.set_clock(now);
            let answer = limiter.submit(request(&limiter, operation, units));
            rig.runtime.block_on(answer).unwrap()
        };
        let refund = |at: u64| Operation::Refund { taken_at: Some(at) };
        let early = run(START, Operation::Check, 2).at;
        let later = START + 2_500_000;
        let late = run(later, Operation::Check, 5).at;
        assert_eq!(run(later, refund(early), 2).usages[0].remaining, 0);
        assert_eq!(run(later, refund(late), 2).usages[0].remaining, 2);
    }
}

#[test]
fn a_lease_ends_with_its_window() {
    let rig = Rig::new();
    for algorithm in [Algorithm::FixedWindow, Algorithm::SlidingCounter] {
        let limiter = rig.limiter(Quota::per_second(100).algorithm(algorithm));
        let lease_at = |now: u64| {
            rig.set_clock(now);
            let lease = request(&limiter, Operation::Lease(Duration::from_millis(100)), 10);
            let answer = rig.runtime.block_on(limiter.submit(lease)).unwrap();
            (answer.count, answer.period.as_millis())
        };
        assert_eq!(lease_at(START), (10, 100));
        assert_eq!(lease_at(START + 960_500), (10, 39));
        assert_eq!(lease_at(START + 999_000), (0, 0));
    }
}
