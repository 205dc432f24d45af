//! Decides a request against the budgets of one or more limiters, all or nothing.

use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{join, join_all};

use super::names::{self, Doubt};
use super::request::{Operation, Request};
use super::reservation::Reservation;
use super::share::{CostKind, Payment, Share, Shares};
use crate::client::Evicts;
use crate::error::{Error, Result};
use crate::rate_limit::decision::{Basis, Charged, Decision};
use crate::rate_limit::quota::plan;
use crate::rate_limit::usage::{Usage, Usages, keep_tighter};
use crate::shutdown::Owner;
use crate::statistics::{Event, QuotaInUse};
use crate::telemetry::{self, Labelled, OperationSpan};

pub(crate) const DECISIONS: &str = "redis_layers_rate_limit_decisions_total";

pub(crate) struct Charge {
    pub(crate) shares: Shares,
    doubts: Vec<Doubt>,
    while_down: WhileDown,
}

/// What becomes of a share whose limiter was given no fallback, while Redis fails.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WhileDown {
    Fail,
    /// It goes unchecked, and the others are decided as far as they can be.
    Allow,
    LimitLocally,
}

impl Charge {
    /// `cost` is for the shares that have none of their own.
    pub(crate) fn new(shares: Shares, cost: u64, while_down: WhileDown) -> Result<Self> {
        let mut shares = Share::complete(shares, cost);
        let distinct = shares.iter().filter(|share| !share.is_repeat);
        plan::fit_one_decision(distinct.map(|share| &share.budget.plan))?;
        for share in &shares {
            let plan = &share.budget.plan;
            if share.cost > plan.max_cost {
                return Err(Error::invalid_input(format!(
                    "a cost of {} can never fit the rate limit {:?}, which allows {} at once",
                    share.cost,
                    share.limiter.name(),
                    plan.capacity,
                )));
            }
        }
        Ok(Self {
            doubts: names::add_known(&mut shares),
            shares,
            while_down,
        })
    }

    /// Finds out which twins count, before anything is taken.
    pub(crate) async fn settle_doubts(&mut self) {
        if !self.doubts.is_empty() {
            let seen = Box::pin(names::look_at(take(&mut self.doubts))).await;
            names::add_seen(&mut self.shares, seen);
        }
    }

    /// Looks at the twins meanwhile, since they hardly ever count.
    async fn consult_in_doubt(&mut self, operation: Operation) -> Result<Basis> {
        let looking = names::look_at(take(&mut self.doubts));
        let (basis, seen) = join(self.consult(operation), looking).await;
        let is_refused = self.shares.iter().any(Share::refuses);
        if basis.is_err() || is_refused || !names::add_seen(&mut self.shares, seen) {
            return basis;
        }
        let basis = self.consult(operation).await;
        if self.shares.iter().any(Share::refuses) {
            refund_paid(&mut self.shares).await;
        }
        basis
    }

    /// The decision, if leases and recent refusals are enough to make it.
    pub(crate) fn decide_locally(&mut self) -> Option<Decision> {
        let basis = self.local_basis()?;
        let decision = self.conclude(basis, true);
        span_of(&self.shares, "check").end(decision.label());
        Some(decision)
    }

    /// Asks Redis about the shares that are still undecided.
    pub(crate) fn decide(
        &mut self,
        operation: Operation,
    ) -> impl Future<Output = Result<Decision>> {
        let takes = operation.takes();
        let span = span_of(&self.shares, if takes { "check" } else { "peek" });
        let deciding = async move {
            let basis = match self.doubts.is_empty() {
                true => self.consult(operation).await?,
                false => Box::pin(self.consult_in_doubt(operation)).await?,
            };
            Ok(self.conclude(basis, takes))
        };
        span.run_labelled(deciding)
    }

    pub(crate) async fn check(&mut self) -> Result<Decision> {
        match self.decide_locally() {
            Some(decision) => Ok(decision),
            None => self.decide(Operation::Check).await,
        }
    }

    pub(crate) fn local_basis(&mut self) -> Option<Basis> {
        self.shares.iter_mut().for_each(Share::decide_locally);
        if self.shares.iter().any(Share::refuses) {
            Some(Basis::RecentRefusal)
        } else {
            let is_decided = self.doubts.is_empty() && self.shares.iter().all(Share::is_decided);
            is_decided.then_some(Basis::Lease)
        }
    }

    pub(crate) async fn consult(&mut self, operation: Operation) -> Result<Basis> {
        let mut open = self.shares.iter().filter(|share| !share.is_decided());
        let first = open.next();
        let asked = if first.is_none_or(|first| open.all(|share| first.can_join(share))) {
            Some(ask(&mut self.shares, operation).await.map(drop))
        } else {
            None
        };
        let asked = match asked.filter(|asked| !asked.as_ref().is_err_and(Error::is_cross_slot)) {
            Some(asked) => asked,
            None => Box::pin(self.ask_apart(operation)).await,
        };
        match asked {
            // A refusal stands, whatever the server that failed would have said.
            Err(error) if !self.shares.iter().any(Share::refuses) => {
                Box::pin(self.fall_back(error, operation.takes())).await
            }
            _ => Ok(Basis::Redis),
        }
    }

    /// Runs as a task, so that a caller who goes away leaves no refused request charged.
    async fn ask_apart(&mut self, operation: Operation) -> Result<()> {
        let Some(redis) = self.shares.first().map(|share| share.limiter.redis()) else {
            return Ok(());
        };
        let task = redis.spawn(
            Owner::RateLimit,
            ask_each_group(self.shares.clone(), operation),
        );
        let (shares, asked) = task.await?;
        self.shares = shares;
        asked
    }

    /// Decides the shares that Redis has not. If the request then stops, no other stays charged.
    pub(crate) async fn fall_back(&mut self, error: Error, takes: bool) -> Result<Basis> {
        let may_pass = self.while_down == WhileDown::Allow && error.is_tolerable();
        let basis = self.decide_without_redis(error, takes, may_pass);
        if self.shares.iter().any(Share::refuses) || (basis.is_err() && !may_pass) {
            self.shares.iter_mut().for_each(Share::put_back);
            let paid = (self.shares.iter()).find(|it| matches!(it.payment, Payment::Redis(_)));
            if let Some(redis) = paid.map(|share| share.limiter.redis()) {
                let mut shares = self.shares.clone();
                let refunding = async move {
                    refund_paid(&mut shares).await;
                    shares
                };
                self.shares = redis.spawn(Owner::RateLimit, refunding).await?;
            }
        }
        basis
    }

    fn decide_without_redis(&mut self, error: Error, takes: bool, may_pass: bool) -> Result<Basis> {
        if takes {
            for share in self.shares.iter_mut().filter(|share| !share.is_decided()) {
                share.refuse_if_known();
            }
            if self.shares.iter().any(Share::refuses) {
                return Ok(Basis::RecentRefusal);
            }
        }
        let mut has_fallen_back = false;
        let limits_all = self.while_down == WhileDown::LimitLocally && error.is_tolerable();
        for share in self.shares.iter_mut().filter(|share| !share.is_decided()) {
            if limits_all || (error.is_outage() && share.limiter.has_fallback()) {
                // The handle logs an outage once, for all layers.
                if !error.is_outage() && share.limiter.0.shared.log.is_due() {
                    tracing::error!(layer = %share.limiter.name(), %error, "going on without Redis");
                }
                share.decide_by_fallback(takes);
                has_fallen_back = true;
            }
        }
        let is_decided =
            self.shares.iter().all(Share::is_decided) || self.shares.iter().any(Share::refuses);
        if has_fallen_back && (is_decided || may_pass) {
            return Ok(Basis::Fallback);
        }
        if takes {
            self.count("failed");
        }
        Err(error)
    }

    pub(crate) fn conclude(&mut self, basis: Basis, is_counted: bool) -> Decision {
        let is_allowed = !self.shares.iter().any(Share::refuses);
        if is_counted {
            record(&self.shares, is_allowed);
        }
        let (mut usages, mut reservations) = (Usages::new(), Vec::new());
        let mut is_uncharged = !is_allowed;
        for share in &mut self.shares {
            if !is_allowed {
                share.put_back();
            } else if share.cost_kind == CostKind::Estimate && share.payment != Payment::None {
                reservations.push(Arc::new(Reservation::new(share.clone())));
            }
            is_uncharged |= !share.is_decided();
            if usages.is_empty() {
                std::mem::swap(&mut usages, &mut share.usages);
            } else if share.is_repeat {
                keep_tighter(&mut usages, take(&mut share.usages));
            } else {
                usages.append(&mut share.usages);
            }
        }
        let decision = Decision {
            usages,
            basis,
            reservations,
            is_uncharged,
            charged: Charged::default(),
        };
        if is_counted {
            self.count(decision.label());
        }
        decision
    }

    fn count(&self, outcome: &'static str) {
        if let Some(share) = self.shares.first() {
            telemetry::count(DECISIONS, share.limiter.name(), outcome);
        }
    }

    /// Gives back what an allowed request paid, but for its estimates, which are settled instead.
    /// Says how the budgets stand for which that worked.
    pub(crate) async fn refund(&self) -> Usages {
        let paid = (self.shares.iter()).filter(|share| {
            share.payment != Payment::None && share.cost_kind != CostKind::Estimate
        });
        let refunds = join_all(paid.map(Share::refund)).await;
        let mut usages = Usages::new();
        (refunds.into_iter().flatten()).for_each(|refund| keep_tighter(&mut usages, refund));
        usages
    }
}

/// The span goes by the first limiter's name, as the metrics do.
pub(crate) fn span_of(shares: &[Share], operation: &'static str) -> OperationSpan {
    let name = shares.first().map_or("", |share| share.limiter.name());
    OperationSpan::new("rate_limit", operation, name)
}

/// Decides the undecided `shares` in one script call, and gives the time until a booked turn.
pub(crate) async fn ask(shares: &mut [Share], operation: Operation) -> Result<Duration> {
    let open = || shares.iter().filter(|share| !share.is_decided());
    let Some(first) = open().next() else {
        return Ok(Duration::ZERO);
    };
    (first
        .limiter
        .redis()
        .refuse_eviction(Evicts::ExpiringKeys, "rate limits' counts"))
    .await?;
    let (asked, items) = (Instant::now(), open().map(Share::item));
    let answer = first.limiter.submit(Request::new(operation, items)).await?;
    let is_allowed = !answer.usages.iter().any(Usage::refuses);
    let mut usages = answer.usages.into_iter();
    for share in shares.iter_mut().filter(|share| !share.is_decided()) {
        share.usages = usages
            .by_ref()
            .take(share.budget.plan.rules.len())
            .collect();
        match (operation.takes(), is_allowed) {
            (true, true) => {
                share.payment = Payment::Redis(answer.at + answer.period.as_millis() as u64);
                share.note_admission();
            }
            (true, false) => share.remember_refusal(asked),
            (false, _) => {}
        }
    }
    Ok(answer.period)
}

/// Charges every slot at once, and refunds the others if one refuses.
async fn ask_each_group(shares: Shares, operation: Operation) -> (Shares, Result<()>) {
    let mut groups: Vec<(Vec<usize>, Vec<Share>)> = Vec::new();
    for (position, share) in shares.into_iter().enumerate() {
        match (groups.iter_mut()).find(|(_, members)| members[0].can_join(&share)) {
            Some((positions, members)) => {
                positions.push(position);
                members.push(share);
            }
            None => groups.push((vec![position], vec![share])),
        }
    }
    let asking = (groups.iter_mut()).map(|(_, members)| ask(members, operation));
    let asked = join_all(asking)
        .await
        .into_iter()
        .try_for_each(|it| it.map(drop));

    let placed = groups.into_iter();
    let mut placed = Vec::from_iter(placed.flat_map(|(at, members)| at.into_iter().zip(members)));
    placed.sort_by_key(|(position, _)| *position);
    let mut shares = Shares::from_iter(placed.into_iter().map(|(_, share)| share));

    if shares.iter().any(Share::refuses) {
        refund_paid(&mut shares).await;
    }
    (shares, asked)
}

/// Refunds what a refused request has paid in Redis.
pub(crate) async fn refund_paid(shares: &mut [Share]) {
    let paid = (shares.iter_mut()).filter(|share| matches!(share.payment, Payment::Redis(_)));
    join_all(paid.map(|share| async move {
        // If this fails the units stay taken, which errs on the side of the limit.
        if let Ok(usages) = share.refund().await {
            (share.usages, share.payment) = (usages, Payment::None);
        }
    }))
    .await;
}

/// Counts for the dashboard. A refusal counts only for the limiters that refused.
/// A look at no cost is no request.
fn record(shares: &[Share], is_allowed: bool) {
    let mut counted = None;
    for share in shares {
        let (tally, plan) = (&share.limiter.0.shared.tally, &share.budget.plan);
        // One key can be counted under several names.
        let is_counted = share.is_repeat && counted.is_some_and(|it| Arc::ptr_eq(it, tally));
        if !tally.is_on() || is_counted || share.cost == 0 || !(is_allowed || share.refuses()) {
            continue;
        }
        let quotas = plan.rules.iter().map(|rule| {
            let (base, counter) = (&share.budget.key, rule.counter_key(&share.budget.key));
            QuotaInUse {
                segment: counter.as_str()[base.as_str().len() + 1..].to_owned(),
                limit: rule.quota.limit,
                capacity: rule.quota.capacity(),
            }
        });
        tally.note_quotas(&plan.noted_in, quotas);
        match is_allowed {
            true => tally.count(Event::Allowed),
            false => tally.count_refusal(&share.budget.key),
        }
        counted = Some(tally);
    }
}
