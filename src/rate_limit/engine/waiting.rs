//! Waits in arrival order.
//!
//! A waiter books the first turn at which its cost fits, pays for it at once, and sleeps until then.
//! Redis hands out the turns, so the order holds across instances at one call for each waiter.

use std::time::Duration;

use tokio::time::Instant;

use super::charge::{Charge, ask, refund_paid, span_of};
use super::request::{Operation, RedisTime, Request};
use super::share::{Payment, Share};
use crate::error::Result;
use crate::rate_limit::decision::{Basis, Decision};
use crate::rate_limit::limiter::RateLimiter;
use crate::rate_limit::local::spare_turns::Turn;
use crate::rate_limit::quota::plan::Budget;
use crate::runtime::{sleep, sleep_until};
use crate::shutdown::Owner;

/// A turn that is further off is not booked. Its caller sleeps, and then asks again.
const MAX_BOOKING: Duration = Duration::from_secs(86_400);

#[derive(Clone, Copy)]
struct Patience {
    start: Instant,
    max_wait: Duration,
}

impl Patience {
    fn left(self) -> Duration {
        self.max_wait.saturating_sub(self.start.elapsed())
    }
}

impl Charge {
    pub(crate) async fn wait(&mut self, max_wait: Duration) -> Result<Decision> {
        let span = span_of(&self.shares, "wait");
        span.run_labelled(self.wait_for_turns(max_wait)).await
    }

    async fn wait_for_turns(&mut self, max_wait: Duration) -> Result<Decision> {
        let start = Instant::now();
        let patience = Patience { start, max_wait };
        self.settle_doubts().await;
        loop {
            let basis = self.take_turns(patience).await?;
            let Some(wait) = self.wait_within(patience) else {
                return Ok(self.conclude(basis, true));
            };
            self.shares.iter_mut().for_each(Share::undecide);
            sleep(wait).await;
        }
    }

    /// The time until a refused charge fits, if it ever does and that is soon enough.
    fn wait_within(&self, patience: Patience) -> Option<Duration> {
        let usages = self.shares.iter().flat_map(|share| &share.usages);
        let wait = usages.filter_map(|usage| usage.retry_after()).max()?;
        (wait <= patience.left() && self.shares.iter().all(Share::can_ever_fit)).then_some(wait)
    }

    async fn take_turns(&mut self, patience: Patience) -> Result<Basis> {
        let mut basis = self.local_basis();
        let is_one_line = self.shares.chunk_by(Share::has_same_key).count() == 1;
        if basis.is_none() && (!is_one_line || self.shares.iter().any(Share::is_decided)) {
            basis = Some(self.consult(Operation::Book(Duration::ZERO)).await?);
        }
        if let Some(basis) = basis {
            if basis == Basis::Fallback || self.wait_within(patience).is_none() {
                return Ok(basis);
            }
            self.shares.iter_mut().for_each(Share::undecide);
        }

        let outcome = loop {
            match take_each_turn(&mut self.shares, patience).await {
                // The turn fell into a pause that began after it was booked.
                Ok(true) if self.shares[0].is_paused().await => {}
                outcome => break outcome,
            }
            self.shares.iter_mut().for_each(Share::undecide);
        };
        let basis = match outcome {
            Ok(_) => Basis::Redis,
            Err(error) => self.fall_back(error, true)?,
        };
        if self.shares.iter().any(Share::refuses) {
            refund_paid(&mut self.shares).await;
        }
        Ok(basis)
    }
}

/// True if the shares were admitted after a wait.
///
/// Different keys are waited for one after the other. Were they booked for one moment, a user's long
/// wait would hold up everyone who shares a global quota with that user.
async fn take_each_turn(shares: &mut [Share], patience: Patience) -> Result<bool> {
    let mut has_waited = false;
    for line in shares.chunk_by_mut(Share::has_same_key) {
        has_waited |= take_turn(line, patience).await?;
        if line.iter().any(Share::refuses) {
            return Ok(false);
        }
    }
    Ok(has_waited)
}

/// Leaves the shares of one key refused, or paid for and due. True if it has waited.
async fn take_turn(line: &mut [Share], patience: Patience) -> Result<bool> {
    let (limiter, budget) = (line[0].limiter.clone(), line[0].budget.clone());
    let suits = |turn: &Turn| {
        turn.due
            .saturating_duration_since(std::time::Instant::now())
            <= patience.left()
            && turn.items.iter().cloned().eq(line.iter().map(Share::item))
    };
    let turn = match limiter.0.shared.spare_turns.take(&budget, suits) {
        Some(spare) => spare,
        None => {
            let delay = ask(line, Operation::Book(patience.left().min(MAX_BOOKING))).await?;
            match line[0].payment {
                Payment::Redis(at) if !delay.is_zero() => turn_of(line, at, delay),
                _ => return Ok(false),
            }
        }
    };
    let due = turn.due;
    let mut guard = TurnGuard {
        limiter,
        budget,
        turn: Some(turn),
    };
    sleep_until(due.into()).await;
    if let Some(turn) = guard.turn.take() {
        for (share, usages) in line.iter_mut().zip(turn.usages) {
            (share.usages, share.payment) = (usages, Payment::Redis(turn.at));
        }
    }
    Ok(true)
}

fn turn_of(line: &[Share], at: RedisTime, delay: Duration) -> Turn {
    let at_turn = |share: &Share| share.usages.iter().map(|usage| usage.aged(delay)).collect();
    Turn {
        items: line.iter().map(Share::item).collect(),
        usages: line.iter().map(at_turn).collect(),
        at,
        due: (Instant::now() + delay).into_std(),
    }
}

/// Passes a turn on if its caller stops waiting.
struct TurnGuard {
    limiter: RateLimiter,
    budget: Budget,
    turn: Option<Turn>,
}

impl Drop for TurnGuard {
    fn drop(&mut self) {
        let spares = &self.limiter.0.shared.spare_turns;
        if (self.turn.take()).is_some_and(|turn| spares.add(&self.budget, turn)) {
            let returning = return_turns(self.limiter.clone(), self.budget.clone());
            self.limiter.redis().spawn(Owner::RateLimit, returning);
        }
    }
}

async fn return_turns(limiter: RateLimiter, budget: Budget) {
    let (shared, mut declined) = (&limiter.0.shared, None);
    while let Some(turn) = shared.spare_turns.next_to_return(&budget, declined.take()) {
        let request = Request::new(Operation::Unbook(turn.at), turn.items.iter().cloned());
        match limiter.submit(request).await {
            Ok(answer) if answer.count > 0 => shared.refusals.forget(&budget),
            // Redis may have taken the turn back, so nobody may use it.
            Err(error) if error.may_have_run() => {}
            _ => declined = Some(turn),
        }
    }
}
