//! Turns a batch of requests into one script call, and its reply into answers.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::clock::{RedisClock, Sightings};
use super::plain_buckets;
use super::request::{
    Answer, Fold, Operation, RedisTime, Request, Seat, fold, number, push_numbers,
};
use crate::client::{Batch, KeyName, Redis, Script};
use crate::error::{Error, ErrorKind, Result};
use crate::rate_limit::quota::Algorithm;
use crate::rate_limit::quota::plan::{Layout, Rule};
use crate::rate_limit::usage::Usage;

pub(crate) const SOURCE: &str = lua!("rate_limit/lua/decide.lua");

/// The clock of Redis can leave a calendar's period once more between two calls, at midnight.
const MAX_CALLS: usize = 3;

static DECIDE: Script = Script::new(SOURCE);
static PLAIN_BUCKETS: Script = Script::new(plain_buckets::SOURCE);

pub(crate) struct Decider {
    pub(crate) redis: Redis,
    pub(crate) script: &'static Script,
    pub(crate) plain_script: &'static Script,
    pub(crate) clock: RedisClock,
}

impl Decider {
    pub(crate) fn new(redis: &Redis) -> Self {
        Self {
            redis: redis.clone(),
            script: &DECIDE,
            plain_script: &PLAIN_BUCKETS,
            clock: RedisClock::default(),
        }
    }
}

impl Batch for Decider {
    type Request = Request;
    type Reply = Result<Answer>;

    const MAX_SIZE: usize = 128;

    /// A batch has 128 counters at most, or 64 logs.
    fn size(request: &Request) -> usize {
        let size = |(rule, _): (&Arc<Rule>, _)| match rule.quota.algorithm {
            Algorithm::SlidingLog => 1024,
            _ => 512,
        };
        request.rules().map(size).sum()
    }

    async fn run(&self, requests: &mut [Request]) -> Result<Vec<Result<Answer>>> {
        let known = self.clock.sightings();
        let answers = self.decide(requests, known).await?;
        if let Some(answer) = answers.iter().flatten().next() {
            self.clock.note(answer.at, known);
        }
        Ok(answers)
    }
}

impl Decider {
    async fn decide(&self, requests: &[Request], known: Sightings) -> Result<Vec<Result<Answer>>> {
        let ((folds, seats), [seen, ..]) = (fold(requests), known.times());
        let plain = plain_buckets::decide(&self.redis, self.plain_script, &folds, &seats, seen);
        if let Some(answers) = plain.await? {
            return Ok(answers);
        }
        let mut redis_time = None;
        for _ in 0..MAX_CALLS {
            let encoded = Encoded::new(&folds, redis_time)?;
            let call = self.redis.script(self.script, &encoded.keys);
            let times = (known.times()).map(|time| (time as f64).to_le_bytes());
            let call = call.arg(&encoded.rules[..]).arg(&encoded.requests[..]);
            let mut call = call.arg(times.as_flattened());
            if let Some(current) = &encoded.current {
                call = call.arg(current.start).arg(current.end);
            }
            let reply: Vec<u8> = call.run().await?;
            match reply[..].try_into() {
                Ok(only_the_time) => redis_time = Some(number(only_the_time)),
                Err(_) => {
                    return decode(&reply, &folds, &seats).ok_or_else(Error::unexpected_reply);
                }
            }
        }
        Err(Error::unexpected_reply())
    }
}

/// The script's arguments, as `decide.lua` describes them.
struct Encoded {
    keys: Vec<KeyName>,
    rules: Vec<u8>,
    requests: Vec<u8>,
    /// When the periods of all calendar quotas are current, if there are any.
    current: Option<Range<RedisTime>>,
}

impl Encoded {
    const RULE_BYTES: usize = 35;
    const USUAL_REQUEST_BYTES: usize = 21;

    fn new(folds: &[Fold<'_>], redis_time: Option<RedisTime>) -> Result<Self> {
        let mut encoded = Self {
            keys: Vec::with_capacity(folds.len()),
            rules: Vec::with_capacity(Self::RULE_BYTES),
            requests: Vec::with_capacity(folds.len() * Self::USUAL_REQUEST_BYTES),
            current: None,
        };
        let mut distinct: Vec<(&Arc<Rule>, Layout)> = Vec::new();
        for &Fold { request, copies } in folds {
            let (letter, parameter) = match request.operation {
                Operation::Check => (b'c', copies),
                Operation::Peek => (b'p', copies),
                Operation::Book(longest) | Operation::Rebook { longest, .. } => {
                    (b'w', longest.as_millis() as u64)
                }
                Operation::Unbook(turn) => (b'u', turn),
                Operation::Refund { taken_at } => (b'r', taken_at.unwrap_or(0)),
                Operation::Settle {
                    taken_at,
                    is_overrun,
                } => (if is_overrun { b'O' } else { b'R' }, taken_at),
                Operation::Lease(lease) => (b'l', lease.as_millis() as u64),
                Operation::Block(period) => (b'b', period.as_millis() as u64),
            };
            let requests = &mut encoded.requests;
            requests.push(letter);
            push_numbers(requests, [parameter]);
            requests.extend((request.rules().count() as u16).to_le_bytes());
            for (rule, item) in request.rules() {
                let mut layout = rule.layout(item.layout);
                // While a Cluster moves a slot, a call that names a missing key fails.
                layout.has_block &= rule.quota.block_for.is_some() || !request.operation.corrects();
                let known =
                    (distinct.iter()).position(|it| Arc::ptr_eq(it.0, rule) && it.1 == layout);
                let index = known.unwrap_or_else(|| {
                    distinct.push((rule, layout));
                    distinct.len() - 1
                });
                requests.extend((index as u16).to_le_bytes());
                push_numbers(requests, [request.operation.units_for(rule, item.units)]);
                let keys = rule.keys(&item.budget.key, layout);
                encoded.keys.extend(keys);
            }
            encoded.keys.extend(request.receipt.as_deref().cloned());
        }
        for (rule, layout) in distinct {
            encoded.push_rule(rule, layout, redis_time)?;
        }
        Ok(encoded)
    }

    fn push_rule(&mut self, rule: &Rule, layout: Layout, at: Option<RedisTime>) -> Result<()> {
        let quota = &rule.quota;
        let (window, interval_or_end) = match &rule.calendar {
            Some(calendar) => {
                let period = calendar.period(at)?;
                let all = self.current.get_or_insert(0..RedisTime::MAX);
                *all = all.start.max(period.start)..all.end.min(period.end);
                (period.end - period.start, period.end)
            }
            None => (
                quota.window.as_millis() as u64,
                quota.interval_nanos() as u64,
            ),
        };
        let block_for = quota.block_for.unwrap_or_default().as_millis() as u64;
        self.rules.push(quota.letter() as u8);
        push_numbers(
            &mut self.rules,
            [quota.capacity(), window, interval_or_end, block_for],
        );
        self.rules
            .extend([layout.has_block, layout.has_rate].map(u8::from));
        Ok(())
    }
}

/// What the script said of one fold.
struct FoldReply<'a> {
    granted: u64,
    period: Duration,
    /// Four numbers for each rule.
    counters: &'a [[u8; 8]],
}

fn period(packed: [u8; 8]) -> Duration {
    Duration::from_millis(number(packed))
}

fn decode(reply: &[u8], folds: &[Fold<'_>], seats: &[Seat]) -> Option<Vec<Result<Answer>>> {
    let mut numbers: &[[u8; 8]] = reply.as_chunks().0;
    let at = number(*numbers.split_off_first()?);
    let mut outcomes = Vec::with_capacity(folds.len());
    for fold in folds {
        let granted = *numbers.split_off_first()?;
        outcomes.push(if f64::from_le_bytes(granted) < 0.0 {
            None
        } else {
            Some(FoldReply {
                granted: number(granted),
                period: Duration::from_micros(number(*numbers.split_off_first()?)),
                counters: numbers.split_off(..4 * fold.request.rules().count())?,
            })
        });
    }
    let answers = seats.iter().map(|seat| match &outcomes[seat.fold] {
        Some(outcome) => Ok(outcome.answer(folds[seat.fold].request, seat.ahead, at)),
        None => Err(Error::new(
            ErrorKind::UnknownFormat,
            "a rate limit's key holds something else, and is made to expire; check that nothing else writes under this key prefix",
        )),
    });
    Some(answers.collect())
}

impl FoldReply<'_> {
    fn answer(&self, request: &Request, ahead: u64, at: RedisTime) -> Answer {
        let is_decision = request.operation.takes() || request.operation == Operation::Peek;
        let is_admitted = is_decision && ahead < self.granted;
        // The counters are as the whole fold left them.
        let admitted_after = if is_admitted {
            self.granted - ahead - 1
        } else {
            0
        };
        let counters = request.rules().zip(self.counters.as_chunks().0);
        let usages = counters.map(|((rule, item), &[room, more_in, fits_in, blocked_for])| {
            let used = (rule.quota.capacity() as f64 - f64::from_le_bytes(room)) as u64;
            let taken_after = admitted_after.saturating_mul(item.units);
            let mut usage = Usage::new(rule, used.saturating_sub(taken_after));
            usage.reset_after = period(more_in);
            if rule.calendar.is_some() {
                usage.period_end = NonZeroU64::new(at.saturating_add(number(more_in)));
            }
            if is_admitted {
                return usage;
            }
            let blocked_for = period(blocked_for);
            if !blocked_for.is_zero() {
                if usage.remaining > 0 || usage.reset_after < blocked_for {
                    usage.reset_after = blocked_for;
                }
                usage.remaining = 0;
            }
            if is_decision {
                usage.retry_after = blocked_for.max(period(fits_in));
            }
            usage
        });
        Answer {
            at,
            usages: usages.collect(),
            count: self.granted,
            period: self.period,
        }
    }
}
