//! The keys in Redis, and the script that changes them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::PROBE_LEASE;
use crate::breaker::rules::Rules;
use crate::client::{KeyName, Keyspace, Redis, Script, millis};
use crate::error::{Error, ErrorKind, Result};

static UPDATE: Script = Script::new(lua!("breaker/lua/update.lua"));

/// The most records in one call. With their arguments they stay out of the bulk lane.
pub(super) const BATCH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Closed,
    Open,
    Probing,
    ForcedOpen,
    ForcedClosed,
}

/// A record as an operation left it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    pub(crate) phase: Phase,
    /// Another after each change of phase. 0 for a key that has had none lately.
    pub(super) epoch: u64,
    /// Of the open period, or of the probe's lease.
    pub(crate) left: Duration,
    pub(crate) streak: u32,
    /// Whether the operation changed the phase.
    pub(super) has_moved: bool,
}

/// `update.lua` says what each does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Report,
    Probe,
    Renew,
    Close,
    Reopen(Duration),
    ForceOpen,
    ForceClosed,
    Reset,
}

/// The outcomes of an instance's calls since its last report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Report {
    pub(super) calls: u32,
    pub(super) failures: u32,
    pub(super) last_success: Option<Instant>,
    /// The failures after that.
    pub(super) in_a_row: u32,
}

pub(super) struct Order {
    pub(super) key: KeyName,
    pub(super) operation: Operation,
    /// The one in which the calls were made.
    pub(super) epoch: u64,
    pub(super) report: Report,
    pub(super) rules: Rules,
}

impl Order {
    pub(super) fn new(key: &KeyName, operation: Operation, epoch: u64) -> Self {
        Self {
            key: key.clone(),
            operation,
            epoch,
            report: Report::default(),
            rules: Rules::default(),
        }
    }

    fn text(&self, clock: Option<Sighting>, now: Instant) -> String {
        let Self { report, rules, .. } = self;
        let (name, period) = match self.operation {
            Operation::Report => ("report", millis(rules.open_for)),
            Operation::Probe => ("probe", millis(PROBE_LEASE)),
            Operation::Renew => ("renew", millis(PROBE_LEASE)),
            Operation::Close => ("close", millis(rules.open_for)),
            Operation::Reopen(Duration::ZERO) => ("reopen", 0),
            Operation::Reopen(period) => ("reopen", millis(period)),
            Operation::ForceOpen => ("force_open", 0),
            Operation::ForceClosed => ("force_closed", 0),
            Operation::Reset => ("reset", 0),
        };
        let (share, min_calls, window) = (rules.rate).map_or((0.0, 0, 0), |rate| {
            (rate.share, rate.min_calls, millis(rate.window))
        });
        let (success_at, success_age) = report.last_success.map_or((0, 0), |at| {
            let on_redis = clock.map_or(i64::MAX, |clock| clock.micros_at(at));
            (on_redis, (now - at).as_micros())
        });
        format!(
            "{name} {} {period} {} {} {success_at} {success_age} {} {} {share:e} {min_calls} {window}",
            self.epoch,
            report.calls,
            report.failures,
            report.in_a_row,
            rules.in_a_row.unwrap_or(0),
        )
    }
}

/// At `seen`, the clock of Redis had reached `micros`. By this a success is put in its place among the
/// failures of other instances, however long its report takes to arrive.
#[derive(Clone, Copy)]
struct Sighting {
    seen: Instant,
    micros: i64,
}

impl Sighting {
    fn micros_at(self, at: Instant) -> i64 {
        let (later, earlier) = ((at - self.seen).as_micros(), (self.seen - at).as_micros());
        (self.micros).saturating_add(later as i64 - earlier as i64)
    }
}

pub(crate) struct Records {
    pub(crate) redis: Redis,
    pub(crate) name: Arc<str>,
    /// Names the records that say more than a missing one would. All are in its slot.
    pub(crate) list: KeyName,
    pub(super) channel: KeyName,
    clock: Mutex<Option<Sighting>>,
}

impl Records {
    pub(super) fn new(redis: &Redis, keyspace: &Keyspace, name: &str) -> Self {
        Self {
            redis: redis.clone(),
            name: name.into(),
            list: keyspace.key(name),
            channel: keyspace.root(),
            clock: Mutex::default(),
        }
    }

    pub(crate) fn key(&self, key: &[u8]) -> KeyName {
        self.list.child(key)
    }

    /// The record that the list or an announcement names. `None` for what could not be such a name.
    pub(crate) fn listed_key(&self, member: &[u8]) -> Option<KeyName> {
        let is_name = (1..=96).contains(&member.len()) && member.iter().all(u8::is_ascii_graphic);
        is_name.then(|| self.list.with_suffix(b":").with_suffix(member))
    }

    /// Some of the listed records, and the cursor of the next, which is 0 at the end.
    pub(super) async fn page(&self, cursor: u64) -> Result<(u64, Vec<KeyName>)> {
        if cursor == 0 {
            // This trims the list, and reads the clock.
            self.run(&[]).await?;
        }
        let scan = self.redis.command("ZSCAN", &self.list);
        let (next, found): (u64, Vec<Vec<u8>>) = scan.arg((cursor, "COUNT", BATCH)).run().await?;
        let members = found.iter().step_by(2);
        Ok((next, members.filter_map(|it| self.listed_key(it)).collect()))
    }

    pub(crate) async fn run_one(&self, key: &KeyName, operation: Operation) -> Result<Reading> {
        let mut readings = self.run(&[Order::new(key, operation, 0)]).await?;
        readings.pop().ok_or_else(Error::unexpected_reply)?
    }

    pub(super) async fn run(&self, orders: &[Order]) -> Result<Vec<Result<Reading>>> {
        let keys = std::iter::once(&self.list).chain(orders.iter().map(|order| &order.key));
        let call = self.redis.script(&UPDATE, keys).arg(&self.channel);
        let (clock, sent) = (*self.clock.lock(), Instant::now());
        let call = call.arg(Vec::from_iter(orders.iter().map(|it| it.text(clock, sent))));
        let (micros, replies): (i64, Vec<Reply>) = call.run().await?;
        // An older sighting that fits this one came by a quicker reply.
        let seen = Instant::now();
        if !clock.is_some_and(|it| (it.micros_at(sent)..=it.micros_at(seen)).contains(&micros)) {
            *self.clock.lock() = Some(Sighting { seen, micros });
        }
        if replies.len() != orders.len() {
            return Err(Error::unexpected_reply());
        }
        let readings = replies
            .into_iter()
            .map(|(phase, epoch, left, streak, has_moved)| {
                Ok(Reading {
                    phase: phase_of(&phase)?,
                    epoch,
                    left: Duration::from_millis(left.min(u32::MAX.into())),
                    streak,
                    has_moved,
                })
            });
        Ok(readings.collect())
    }
}

/// As `update.lua` describes it.
type Reply = (String, u64, u64, u32, bool);

fn phase_of(stored: &str) -> Result<Phase> {
    Ok(match stored {
        "closed" => Phase::Closed,
        "open" => Phase::Open,
        "probing" => Phase::Probing,
        "forced_open" => Phase::ForcedOpen,
        "forced_closed" => Phase::ForcedClosed,
        _ => {
            let message = "a breaker's key holds something else; check that nothing else writes under this key prefix";
            return Err(Error::new(ErrorKind::UnknownFormat, message));
        }
    })
}
