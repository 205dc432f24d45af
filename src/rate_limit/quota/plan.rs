//! Quotas made ready for use: checked, with their key names and header text worked out once.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use http::HeaderValue;
use jiff::tz::TimeZone;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::calendar::Calendar;
use super::definition::{Algorithm, Quota};
use crate::client::KeyName;
use crate::error::{Error, Result};

/// The most quotas in one decision. A full batch of them stays within what Lua can unpack.
const MAX_QUOTAS: usize = 16;
const MAX_LEASE: Duration = Duration::from_secs(1);
/// Timers and schedulers are no more exact than this.
pub(crate) const MIN_LEEWAY: Duration = Duration::from_millis(50);
/// A shorter bucket makes up for a change of plan soon enough by itself.
const LONG_BUCKET: Duration = Duration::from_secs(3600);

/// What a string in a structured header field cannot hold as it is.
const IN_LABEL: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b'%');

/// The keys beside its counter that a call passes for a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    /// A block, in which an upstream's pause may stand too.
    pub(crate) has_block: bool,
    /// The rate at which a long bucket's units were taken, for when its plan changes.
    pub(crate) has_rate: bool,
}

impl Layout {
    const ALL: Self = Self {
        has_block: true,
        has_rate: true,
    };
}

/// One quota of one limiter.
#[derive(Debug)]
pub(crate) struct Rule {
    pub(crate) quota: Quota,
    pub(crate) calendar: Option<Calendar>,
    pub(crate) name: String,
    /// The name, quoted for a header.
    pub(crate) label: String,
    /// This rule's item in `RateLimit-Policy`.
    pub(crate) policy: HeaderValue,
    /// Holds the algorithm and the window, so that a change of either starts a new count.
    counter_segment: String,
    block_segment: String,
    rate_segment: Option<String>,
}

impl Rule {
    fn new(name: String, route: &str, quota: Quota) -> Result<Self> {
        let window = quota.window_name();
        let label = format!("\"{}\"", utf8_percent_encode(&name, IN_LABEL));
        let mut policy = format!("{label};q={}", quota.limit);
        // The field cannot state a fraction of a second, or a length that varies.
        if quota.window.subsec_nanos() == 0 && quota.calendar.is_none() {
            policy = format!("{policy};w={}", quota.window.as_secs());
        }
        let calendar = quota.calendar.map(|unit| {
            let zone = quota.time_zone.and_then(|name| name.look_up());
            Calendar::new(unit, zone.unwrap_or(TimeZone::UTC))
        });
        let is_long_bucket =
            quota.algorithm == Algorithm::TokenBucket && quota.window >= LONG_BUCKET;
        Ok(Self {
            quota,
            calendar: calendar.transpose()?,
            name,
            label,
            policy: HeaderValue::try_from(policy)
                .map_err(|_| Error::config("a limiter's name must fit in a header"))?,
            counter_segment: format!("{}{window}{route}", quota.letter()),
            block_segment: format!("b{window}{route}"),
            rate_segment: is_long_bucket.then(|| format!("r{window}{route}")),
        })
    }

    /// The window, or what is left of a calendar's period at the Unix millisecond `now`.
    pub(crate) fn rest_of_period(&self, now: u64) -> Duration {
        let period = (self.calendar.as_ref()).and_then(|it| it.period(Some(now)).ok());
        period.map_or(self.quota.window, |it| Duration::from_millis(it.end - now))
    }

    /// How late a turn may be used. Later, the call would crowd those whose turns follow.
    pub(crate) fn leeway(&self) -> Duration {
        (self.quota.window / 20).max(MIN_LEEWAY)
    }

    /// What this rule needs in a call that has `wanted` keys.
    pub(crate) fn layout(&self, wanted: Layout) -> Layout {
        Layout {
            has_block: self.quota.block_for.is_some() || wanted.has_block,
            has_rate: self.rate_segment.is_some() && wanted.has_rate,
        }
    }

    pub(crate) fn counter_key(&self, base: &KeyName) -> KeyName {
        base.child(&self.counter_segment)
    }

    pub(crate) fn block_key(&self, base: &KeyName) -> KeyName {
        base.child(&self.block_segment)
    }

    pub(crate) fn keys(&self, base: &KeyName, layout: Layout) -> impl Iterator<Item = KeyName> {
        let block = layout.has_block.then_some(&self.block_segment);
        let rate = self.rate_segment.as_ref().filter(|_| layout.has_rate);
        let segments = std::iter::once(&self.counter_segment).chain(block);
        segments.chain(rate).map(move |segment| base.child(segment))
    }
}

impl Quota {
    /// Stands for the way of counting in key names and in the script.
    pub(crate) fn letter(&self) -> char {
        match self.algorithm {
            Algorithm::TokenBucket => 't',
            Algorithm::FixedWindow if self.calendar.is_some() => 'k',
            Algorithm::FixedWindow => 'f',
            Algorithm::SlidingLog => 'l',
            Algorithm::SlidingCounter => 'c',
        }
    }
}

/// The quotas that one key must keep to.
#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) rules: Vec<Arc<Rule>>,
    /// The highest cost that fits them all.
    pub(crate) capacity: u64,
    /// A higher cost is the caller's mistake. One that a calendar quota or a limit of 0 has no room
    /// for is only refused, since the plan is what is too small.
    pub(crate) max_cost: u64,
    /// How long leased units may be spent. Zero where the windows are too short for leasing.
    pub(crate) lease: Duration,
    /// When the statistics last took note of its quotas.
    pub(crate) noted_in: AtomicU64,
}

impl Plan {
    /// `route` gives the plan a budget of its own. It is empty, or starts with a slash.
    pub(crate) fn new(limiter: &str, route: &str, quotas: &[Quota]) -> Result<Arc<Self>> {
        if !(1..=MAX_QUOTAS).contains(&quotas.len()) {
            return Err(Error::config(format!(
                "the limiter {limiter:?} needs from 1 to {MAX_QUOTAS} quotas"
            )));
        }
        let mut plan = Self {
            rules: Vec::with_capacity(quotas.len()),
            capacity: u64::MAX,
            max_cost: u64::MAX,
            lease: MAX_LEASE,
            noted_in: AtomicU64::new(0),
        };
        for quota in quotas {
            let quota = quota.validate()?;
            let window = quota.window_name();
            if plan.quotas().any(|other| other.window_name() == window) {
                return Err(Error::config(format!(
                    "the limiter {limiter:?} has two quotas with the window {window}"
                )));
            }
            let name = match quotas {
                [_] => limiter.to_owned(),
                _ => format!("{limiter}-{window}"),
            };
            let tenth_millis = quota.refill_nanos().min(quota.window.as_nanos()) / 10_000_000;
            plan.lease = plan.lease.min(Duration::from_millis(tenth_millis as u64));
            plan.capacity = plan.capacity.min(quota.capacity());
            if quota.calendar.is_none() {
                plan.max_cost = plan.max_cost.min(quota.capacity());
            }
            let rule = Rule::new(name, route, quota)?;
            plan.rules.push(Arc::new(rule));
        }
        if plan.refuses_all() {
            plan.max_cost = u64::MAX;
        }
        Ok(Arc::new(plan))
    }

    pub(crate) fn quotas(&self) -> impl Iterator<Item = Quota> {
        self.rules.iter().map(|rule| rule.quota)
    }

    /// Whether both count the same quotas in the same counters.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let [own, others] =
            [self, other].map(|plan| plan.rules.iter().map(|it| (it.quota, &it.counter_segment)));
        own.eq(others)
    }

    /// Whether it has a limit of 0.
    pub(crate) fn refuses_all(&self) -> bool {
        self.capacity == 0
    }
}

pub(crate) fn fit_one_decision<'a>(plans: impl Iterator<Item = &'a Arc<Plan>>) -> Result<()> {
    match plans.map(|plan| plan.rules.len()).sum() {
        ..=MAX_QUOTAS => Ok(()),
        quotas => Err(Error::config(format!(
            "one decision covers at most {MAX_QUOTAS} quotas, not {quotas}"
        ))),
    }
}

/// One key under one plan.
///
/// Plans are compared by identity, so nothing remembered under a replaced plan applies to the new.
#[derive(Clone, Debug)]
pub(crate) struct Budget {
    pub(crate) plan: Arc<Plan>,
    pub(crate) key: KeyName,
}

impl Budget {
    pub(crate) fn keys(&self) -> impl Iterator<Item = KeyName> {
        (self.plan.rules.iter()).flat_map(|rule| rule.keys(&self.key, rule.layout(Layout::ALL)))
    }
}

impl PartialEq for Budget {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.plan, &other.plan) && self.key == other.key
    }
}

impl Eq for Budget {}

impl Hash for Budget {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(Arc::as_ptr(&self.plan), state);
        state.write(self.key.as_ref());
    }
}
