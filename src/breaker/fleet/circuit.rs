//! What this instance knows of one key, and what it decides by itself while Redis fails.
//!
//! ```text
//! closed --failures--> open --time--> probing --success--> closed
//!                       ^---failure, or the probe is dropped---'
//! ```

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::records::{Operation, Order, Phase, Reading, Report};
use super::{Answered, PROBE_LEASE};
use crate::breaker::rules::Rules;
use crate::client::KeyName;

/// For how long a healthy key's last success is kept, in case a failure elsewhere came just before it.
const HEALTHY_MEMORY: Duration = Duration::from_secs(10);

pub(crate) struct Circuit {
    pub(super) key: KeyName,
    pub(crate) view: Mutex<View>,
    pub(crate) changed: Notify,
}

/// What becomes of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gate {
    Pass,
    /// It may ask to be the probe.
    Probe,
    Wait(Duration),
    /// Until an operator says otherwise.
    Shut,
}

/// What Redis said to the wish for a probe.
#[derive(Clone, Copy)]
pub(crate) enum Grant {
    Given { epoch: u64 },
    Refused,
    Unknown,
}

#[derive(Clone, Copy)]
pub(crate) struct Probe {
    pub(crate) generation: u64,
    /// `None` if Redis knows nothing of it.
    pub(super) epoch: Option<u64>,
}

pub(crate) struct View {
    phase: Phase,
    /// When the open period or the probe's lease ends.
    until: Instant,
    /// Counts the changes of phase here, to tell late results.
    generation: u64,
    /// Whether this instance chose the phase without Redis.
    is_own: bool,
    /// As Redis last told them.
    epoch: u64,
    streak: u32,
    pub(super) heard_at: Instant,

    /// Those of the latest call.
    rules: Rules,
    used_at: Instant,
    unsent: Report,
    /// The streak in Redis, with the outcomes here since.
    in_a_row: u32,
    /// This instance's calls, by tenths of the rate's window.
    recent: VecDeque<Tenth>,

    pub(crate) is_asking: bool,
    /// A report is in the queue.
    pub(super) queued: Option<Answered>,
    /// A report will be queued at the next tick.
    pub(super) is_deferred: bool,
}

struct Tenth {
    start: Instant,
    calls: u64,
    failures: u64,
}

impl Circuit {
    pub(super) fn new(key: KeyName) -> Self {
        Self {
            key,
            view: Mutex::new(View::new(Instant::now())),
            changed: Notify::new(),
        }
    }
}

impl View {
    fn new(now: Instant) -> Self {
        Self {
            phase: Phase::Closed,
            until: now,
            generation: 0,
            is_own: false,
            epoch: 0,
            streak: 0,
            heard_at: now,
            rules: Rules::default(),
            used_at: now,
            unsent: Report::default(),
            in_a_row: 0,
            recent: VecDeque::new(),
            is_asking: false,
            queued: None,
            is_deferred: false,
        }
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation
    }

    pub(crate) fn gate(&self, now: Instant) -> Gate {
        match self.phase {
            Phase::Closed | Phase::ForcedClosed => Gate::Pass,
            Phase::ForcedOpen => Gate::Shut,
            _ if now < self.until => Gate::Wait(self.until - now),
            _ if self.is_asking => Gate::Wait(PROBE_LEASE),
            _ => Gate::Probe,
        }
    }

    /// Whether it says more than a new view would.
    pub(super) fn is_notable(&self) -> bool {
        self.phase != Phase::Closed || self.epoch != 0 || self.streak > 0 || self.in_a_row > 0
    }

    pub(super) fn is_idle(&self, now: Instant) -> bool {
        let window = self.rules.rate.map_or(Duration::ZERO, |rate| rate.window);
        !self.is_notable() && self.used_at + window.max(HEALTHY_MEMORY) <= now
    }

    pub(super) fn has_streak_to_end(&self) -> bool {
        self.streak > 0 && self.unsent.last_success.is_some()
    }

    /// False if the outcome does not count.
    pub(super) fn record(
        &mut self,
        generation: u64,
        rules: &Rules,
        has_failed: bool,
        now: Instant,
    ) -> bool {
        if generation != self.generation || self.phase != Phase::Closed {
            return false;
        }
        (self.rules, self.used_at) = (*rules, now);
        if has_failed {
            self.in_a_row = self.in_a_row.saturating_add(1);
            self.unsent.in_a_row = self.unsent.in_a_row.saturating_add(1);
            self.unsent.failures = self.unsent.failures.saturating_add(1);
        } else {
            (
                self.in_a_row,
                self.unsent.in_a_row,
                self.unsent.last_success,
            ) = (0, 0, Some(now));
        }
        if let Some(rate) = rules.rate {
            self.unsent.calls = self.unsent.calls.saturating_add(1);
            match self.recent.back_mut() {
                Some(tenth) if now < tenth.start + rate.window / 10 => {
                    tenth.calls += 1;
                    tenth.failures += u64::from(has_failed);
                }
                _ => {
                    self.recent.retain(|tenth| now < tenth.start + rate.window);
                    self.recent.push_back(Tenth {
                        start: now,
                        calls: 1,
                        failures: has_failed.into(),
                    });
                }
            }
        }
        true
    }

    /// Takes out what Redis has yet to be told.
    pub(super) fn take_report(&mut self, key: &KeyName) -> Order {
        let has_recovered = self.is_own && self.phase == Phase::Closed;
        let operation = match has_recovered {
            true => Operation::Close,
            false => Operation::Report,
        };
        Order {
            report: std::mem::take(&mut self.unsent),
            rules: self.rules,
            ..Order::new(key, operation, self.epoch)
        }
    }

    pub(super) fn adopt(&mut self, reading: Reading, now: Instant) {
        let is_news = reading.epoch != self.epoch;
        (self.epoch, self.streak, self.heard_at) = (reading.epoch, reading.streak, now);
        // What this instance opened by itself stays open, unless Redis knows better.
        if self.is_own && self.phase != Phase::Closed && !is_news && reading.left.is_zero() {
            return;
        }
        if is_news || reading.phase != self.phase {
            self.enter(reading.phase);
        }
        (self.until, self.is_own) = (now + reading.left, false);
        if self.unsent.last_success.is_none() {
            self.in_a_row = reading.streak.saturating_add(self.unsent.in_a_row);
        }
    }

    /// Applies the rules to what this instance has seen. True if that opens the key.
    pub(super) fn judge_alone(&mut self, now: Instant) -> bool {
        let is_streak = (self.rules.in_a_row).is_some_and(|limit| self.in_a_row >= limit);
        let is_over_rate = self.rules.rate.is_some_and(|rate| {
            let recent = (self.recent.iter()).filter(|tenth| now < tenth.start + rate.window);
            let (calls, failures) =
                recent.fold((0, 0), |sum, it| (sum.0 + it.calls, sum.1 + it.failures));
            calls >= u64::from(rate.min_calls) && failures as f64 / calls as f64 >= rate.share
        });
        let opens = self.phase == Phase::Closed && (is_streak || is_over_rate);
        if opens {
            self.enter_alone(Phase::Open, now + self.rules.open_for);
        }
        opens
    }

    /// Ends the asking. Redis has no say over a key that only this instance has opened.
    pub(crate) fn begin_probe(&mut self, grant: Grant, now: Instant) -> Option<Probe> {
        self.is_asking = false;
        let epoch = match grant {
            Grant::Given { epoch } if epoch == self.epoch => Some(epoch),
            Grant::Given { .. } => return None,
            Grant::Refused if !self.is_own => return None,
            _ if self.gate(now) != Gate::Probe => return None,
            _ => {
                self.enter_alone(Phase::Probing, now + PROBE_LEASE);
                None
            }
        };
        let generation = self.generation;
        Some(Probe { generation, epoch })
    }

    pub(super) fn renew_probe(&mut self, probe: Probe, now: Instant) -> bool {
        let is_current = probe.generation == self.generation;
        if is_current {
            self.until = now + PROBE_LEASE;
        }
        is_current
    }

    /// Goes ahead of Redis, which may not answer.
    pub(super) fn end_probe(&mut self, probe: Probe, verdict: Operation, now: Instant) {
        match verdict {
            _ if probe.generation != self.generation => {}
            Operation::Reopen(period) => self.enter_alone(Phase::Open, now + period),
            _ => self.enter_alone(Phase::Closed, now),
        }
    }

    fn enter_alone(&mut self, phase: Phase, until: Instant) {
        self.enter(phase);
        (self.until, self.is_own) = (until, true);
    }

    fn enter(&mut self, phase: Phase) {
        (self.phase, self.generation) = (phase, self.generation + 1);
        (self.unsent, self.in_a_row) = (Report::default(), 0);
        self.recent.clear();
    }
}
