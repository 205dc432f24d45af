//! Quotas made ready for use: checked, with their key names and header text worked out once.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::notation::Period;
use super::quota::{Algorithm, Quota};
use crate::client::KeyName;
use crate::error::{Error, Result};

/// The most quotas in one decision. A full batch of them stays within what Lua can unpack.
const MAX_QUOTAS: usize = 16;
const MAX_LEASE: Duration = Duration::from_secs(1);

/// What a string in a structured header field cannot hold as it is.
const IN_LABEL: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b'%');

/// One quota of one limiter.
#[derive(Debug)]
pub(super) struct Rule {
    pub(super) quota: Quota,
    pub(super) name: String,
    /// The name, quoted for a header.
    pub(super) label: String,
    /// This rule's item in `RateLimit-Policy`.
    pub(super) policy: HeaderValue,
    /// Holds the algorithm and the window, so that a change of either starts a new count.
    counter_segment: String,
    block_segment: Option<String>,
}

impl Rule {
    fn new(name: String, route: &str, quota: Quota) -> Result<Self> {
        let window = Period(quota.window);
        let algorithm = quota.algorithm.letter();
        let label = format!("\"{}\"", utf8_percent_encode(&name, IN_LABEL));
        let mut policy = format!("{label};q={}", quota.limit);
        // The field has no way to state a fraction of a second.
        if quota.window.subsec_nanos() == 0 {
            policy = format!("{policy};w={}", quota.window.as_secs());
        }
        Ok(Self {
            quota,
            name,
            label,
            policy: HeaderValue::try_from(policy)
                .map_err(|_| Error::config("a limiter's name must fit in a header"))?,
            counter_segment: format!("{algorithm}{window}{route}"),
            block_segment: quota.block_for.map(|_| format!("b{window}{route}")),
        })
    }

    /// The counter's key, and then the block's if the quota has one.
    pub(super) fn keys(&self, base: &KeyName) -> impl Iterator<Item = KeyName> {
        let segments = std::iter::once(&self.counter_segment).chain(&self.block_segment);
        segments.map(move |segment| base.child(segment))
    }
}

impl Algorithm {
    /// Stands for the algorithm in key names and in the script.
    pub(super) fn letter(self) -> char {
        match self {
            Self::TokenBucket => 't',
            Self::FixedWindow => 'f',
            Self::SlidingLog => 'l',
            Self::SlidingCounter => 'c',
        }
    }
}

/// The quotas that one key must keep to.
#[derive(Debug)]
pub(super) struct Plan {
    pub(super) rules: Vec<Arc<Rule>>,
    /// The highest cost that fits them all.
    pub(super) capacity: u64,
    /// How long leased units may be spent. Zero where the windows are too short for leasing.
    pub(super) lease: Duration,
}

impl Plan {
    /// `route` gives the plan a budget of its own. It is empty, or starts with a slash.
    pub(super) fn new(limiter: &str, route: &str, quotas: &[Quota]) -> Result<Arc<Self>> {
        if !(1..=MAX_QUOTAS).contains(&quotas.len()) {
            return Err(Error::config(format!(
                "the limiter {limiter:?} needs from 1 to {MAX_QUOTAS} quotas"
            )));
        }
        let mut plan = Self {
            rules: Vec::with_capacity(quotas.len()),
            capacity: u64::MAX,
            lease: MAX_LEASE,
        };
        for quota in quotas {
            let quota = quota.validate()?;
            let window = Period(quota.window);
            if (plan.rules.iter()).any(|rule| rule.quota.window == quota.window) {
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
            plan.rules.push(Arc::new(Rule::new(name, route, quota)?));
        }
        Ok(Arc::new(plan))
    }

    pub(super) fn quotas(&self) -> impl Iterator<Item = Quota> {
        self.rules.iter().map(|rule| rule.quota)
    }
}

pub(super) fn fit_one_decision<'a>(plans: impl Iterator<Item = &'a Arc<Plan>>) -> Result<()> {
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
pub(super) struct Budget {
    pub(super) plan: Arc<Plan>,
    pub(super) key: KeyName,
}

impl Budget {
    pub(super) fn keys(&self) -> impl Iterator<Item = KeyName> {
        self.plan.rules.iter().flat_map(|rule| rule.keys(&self.key))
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
