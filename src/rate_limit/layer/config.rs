//! A layer's options, and the mistakes that they can hold.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::response;
use http_body::Frame;

use super::headers::HeaderFormat;
use super::policy::{Cost, FromRequest, Policy, Quotas};
use super::routes::Routes;
use crate::error::{Error, Result};
use crate::middleware::{OnFailure, Options};
use crate::rate_limit::engine::charge::WhileDown;
use crate::rate_limit::quota::plan::fit_one_decision;
use crate::telemetry::LogThrottle;

type FromResponse<T> = Arc<dyn Fn(&response::Parts) -> T + Send + Sync>;
type FromFrame = Arc<dyn Fn(&Frame<Bytes>) -> Option<u64> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Config {
    pub(super) options: Options,
    pub(super) first: Policy,
    pub(super) others: Vec<Policy>,
    /// Plans that replace the first policy's.
    pub(super) routes: Arc<ArcSwap<Routes>>,
    pub(super) cost_from: Option<FromRequest<u64>>,
    /// What `cost_from` gives, where that is the same for all requests.
    pub(super) fixed_cost: Option<u64>,
    pub(super) refund_if: Vec<FromResponse<bool>>,
    pub(super) settle_from: Vec<FromResponse<Option<u64>>>,
    pub(super) settle_from_body: Vec<FromFrame>,
    /// The policy whose cost is settled, if none has an estimate.
    pub(super) settled: Option<usize>,
    pub(super) max_wait: Option<Duration>,
    pub(super) headers: Option<HeaderFormat>,
    pub(super) is_outbound: bool,
    pub(super) is_shadow: bool,
    pub(super) shadow_log: Arc<LogThrottle>,
}

impl Config {
    pub(super) fn new(first: Policy) -> Self {
        Self {
            options: Options::new(first.limiter.name(), None),
            first,
            others: Vec::new(),
            routes: Arc::default(),
            cost_from: None,
            fixed_cost: None,
            refund_if: Vec::new(),
            settle_from: Vec::new(),
            settle_from_body: Vec::new(),
            settled: None,
            max_wait: None,
            headers: None,
            is_outbound: false,
            is_shadow: false,
            shadow_log: Arc::default(),
        }
    }

    pub(super) fn policies(&self) -> impl Iterator<Item = &Policy> {
        std::iter::once(&self.first).chain(&self.others)
    }

    pub(super) fn has_estimates(&self) -> bool {
        (self.policies()).any(|policy| matches!(policy.cost, Cost::Estimate(_)))
    }

    pub(super) fn settles(&self) -> bool {
        self.settled.is_some() || self.has_estimates()
    }

    pub(super) fn header_format(&self) -> HeaderFormat {
        let usual = (!self.is_outbound).then(HeaderFormat::default);
        self.headers.or(usual).unwrap_or(HeaderFormat::None)
    }

    pub(super) fn while_down(&self) -> WhileDown {
        match self.options.on_failure {
            None => WhileDown::LimitLocally,
            Some(OnFailure::Allow) => WhileDown::Allow,
            Some(_) => WhileDown::Fail,
        }
    }

    /// Whether the layer has more to do with a response than to append its headers.
    pub(super) fn needs_response(&self) -> bool {
        !self.refund_if.is_empty()
            || self.settles()
            || self.is_outbound
            || !self.header_format().only_appends()
    }

    pub(super) fn check(&self) -> Result<()> {
        self.options.check(|| {
            self.policies().try_for_each(|policy| policy.key.check())?;
            let plans = self.policies().map(|policy| policy.limiter.plan_for(&[]));
            fit_one_decision(plans.collect::<Result<Vec<_>>>()?.iter())?;
            self.check_effect()
        })
    }

    /// Fails for an option that can never take effect, or that no request can get past.
    fn check_effect(&self) -> Result<()> {
        let has_routes = !self.routes.load().is_empty();
        for policy in self.policies() {
            let (limiter, name) = (&policy.limiter, policy.limiter.name());
            let (plan, lease) = (limiter.plan_for(&[])?, limiter.0.max_lease);
            let has_one_plan = matches!(policy.quotas, Quotas::OfLimiter) && !has_routes;
            let must_fit = has_one_plan && !plan.refuses_all();
            let cost = self.fixed_cost_of(policy).unwrap_or(1);
            let fix = if must_fit && cost > plan.capacity {
                format!("a `cost` of {cost} can never fit the quotas of the limiter {name:?}")
            } else if lease.is_some_and(|units| units <= cost) {
                format!("the limiter {name:?} needs more `leased` units than the `cost` of {cost}")
            } else if must_fit && lease.is_some() && plan.lease.is_zero() {
                format!("the limiter {name:?} refills in under 10 ms, too soon to be `leased`")
            } else {
                continue;
            };
            return Err(Error::config(fix));
        }
        if self.cost_from.is_some() && !self.policies().any(|it| matches!(it.cost, Cost::OfLayer)) {
            let fix = "the layer's `cost` applies to no limiter, as each has its own; leave it out";
            return Err(Error::config(fix));
        }
        Ok(())
    }

    pub(super) fn fixed_cost_of(&self, policy: &Policy) -> Option<u64> {
        self.fixed_cost
            .filter(|_| matches!(policy.cost, Cost::OfLayer))
    }
}
