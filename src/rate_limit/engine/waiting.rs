//! Waits in arrival order.
//!
//! A waiter books the first turn at which its cost fits, pays for it at once, and sleeps until then.
//! Redis hands out the turns, so the order holds across instances at one call for each waiter.
//!
//! A call that left late would crowd those after it. So a waiter does not wait for Redis once it has
//! its turn, and an outbound call that has missed its turn all the same books another.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::charge::{Charge, ask, refund_paid, span_of};
use super::request::{Operation, RedisTime, Request};
use super::share::{Payment, Share};
use crate::error::Result;
use crate::rate_limit::decision::{Basis, Decision};
use crate::rate_limit::limiter::RateLimiter;
use crate::rate_limit::local::spare_turns::Turn;
use crate::rate_limit::quota::plan::{Budget, MIN_LEEWAY};
use crate::runtime::{sleep, sleep_until, timeout};
use crate::shutdown::Owner;

/// A turn that is further off is not booked. Its caller sleeps, and then asks again.
const MAX_BOOKING: Duration = Duration::from_secs(86_400);

/// After that the waiter goes, or a process that is always late would let nothing through.
const MAX_MISSED_TURNS: usize = 2;

/// The usual time for a booking, in microseconds. All turns are late by some of it, which crowds none.
#[derive(Default)]
pub(crate) struct RoundTrip(AtomicU64);

impl RoundTrip {
    fn allowance(&self) -> Duration {
        2 * Duration::from_micros(self.0.load(Relaxed))
    }

    /// A stall, which delays many bookings at once, must not pass for the usual.
    fn note(&self, took: Duration) {
        let usual = self.0.load(Relaxed);
        let took = (took.as_micros() as u64).min(usual + MIN_LEEWAY.as_micros() as u64);
        self.0.store((15 * usual + took) / 16, Relaxed);
    }
}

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
        let mut late = Duration::ZERO;
        if basis.is_none() && (!is_one_line || self.shares.iter().any(Share::is_decided)) {
            let (asked, allowance) = (Instant::now(), round_trip(&self.shares[0]).allowance());
            basis = Some(self.consult(Operation::Book(Duration::ZERO)).await?);
            round_trip(&self.shares[0]).note(asked.elapsed());
            late = asked.elapsed().saturating_sub(allowance);
        }
        let is_admitted = basis == Some(Basis::Redis) && !self.shares.iter().any(Share::refuses);
        let missed = (is_admitted && has_missed(&self.shares, late)).then_some(late);
        if let Some(basis) = basis.filter(|_| missed.is_none()) {
            if basis == Basis::Fallback || self.wait_within(patience).is_none() {
                return Ok(basis);
            }
            self.shares.iter_mut().for_each(Share::undecide);
        }

        let outcome = take_each_turn(&mut self.shares, patience, missed).await;
        if let Err(error) = outcome {
            return self.fall_back(error, true).await;
        }
        if self.shares.iter().any(Share::refuses) {
            refund_paid(&mut self.shares).await;
        }
        Ok(Basis::Redis)
    }
}

fn round_trip(share: &Share) -> &RoundTrip {
    &share.limiter.0.shared.round_trip
}

fn has_missed(shares: &[Share], late: Duration) -> bool {
    let paced =
        (shares.iter()).filter(|it| it.keeps_pace && matches!(it.payment, Payment::Redis(_)));
    (paced.flat_map(|share| &share.budget.plan.rules)).any(|rule| late > rule.leeway())
}

/// With `missed`, the shares have paid for a turn that is that long past.
///
/// Different keys are waited for one after the other. Were they booked for one moment, a user's long
/// wait would hold up everyone who shares a global quota with that user.
async fn take_each_turn(
    shares: &mut [Share],
    patience: Patience,
    missed: Option<Duration>,
) -> Result<()> {
    // An upstream pauses the first limiter's key.
    let first = shares[0].clone();
    for line in shares.chunk_by_mut(Share::has_same_key) {
        let (mut missed, mut misses) = (missed, 0);
        while missed.is_none_or(|late| misses < MAX_MISSED_TURNS && has_missed(line, late)) {
            misses += usize::from(missed.is_some());
            missed = take_turn(line, &first, patience, missed).await?;
            if line.iter().any(Share::refuses) {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// Leaves the shares of one key refused, or paid for and due. Gives how late the turn may be by now, or
/// `None` if it fell into a pause that began after it was booked.
async fn take_turn(
    line: &mut [Share],
    first: &Share,
    patience: Patience,
    missed: Option<Duration>,
) -> Result<Option<Duration>> {
    let (limiter, budget) = (line[0].limiter.clone(), line[0].budget.clone());
    let (shared, asked) = (&limiter.0.shared, Instant::now());
    let (allowance, longest) = (shared.round_trip.allowance(), patience.left());
    line.iter_mut().for_each(Share::undecide);
    let suits = |turn: &Turn| {
        turn.due.saturating_duration_since(asked.into_std()) <= longest
            && turn.items.iter().cloned().eq(line.iter().map(Share::item))
    };
    let spare = missed
        .is_none()
        .then(|| shared.spare_turns.take(&budget, suits));
    let mut guard = TurnGuard {
        limiter: limiter.clone(),
        budget: budget.clone(),
        booking: None,
        turn: None,
    };
    let turn = match spare.flatten() {
        Some(spare) => spare,
        None => {
            let longest = longest.min(MAX_BOOKING);
            let operation = missed.map_or(Operation::Book(longest), |late| Operation::Rebook {
                longest,
                late,
            });
            let mut booking = book(line.to_vec(), operation).boxed();
            let booked = match missed {
                None => guard.booking.insert(booking).await,
                Some(_) => booking.as_mut().await,
            };
            guard.booking = None;
            let (shares, turn) = booked?;
            line.clone_from_slice(&shares);
            shared.round_trip.note(asked.elapsed());
            let Some(turn) = turn else {
                return Ok(Some(asked.elapsed().saturating_sub(allowance)));
            };
            turn
        }
    };
    // Redis may have answered at once, and its reply have been held up.
    let (due, reply_took) = (Instant::from_std(turn.due), asked.elapsed());
    let (at, usages) = (turn.at, turn.usages.clone());
    // A second booking has not paid under every rule, so it must not be given back.
    guard.turn = missed.is_none().then_some(turn);
    let is_paused = sleep_for_turn(first, due, MIN_LEEWAY + allowance).await;
    guard.turn = None;
    for (share, usages) in line.iter_mut().zip(usages) {
        (share.usages, share.payment) = (usages, Payment::Redis(at));
    }
    Ok((!is_paused).then(|| (reply_took + due.elapsed()).saturating_sub(allowance)))
}

/// Says whether a pause has begun. Redis is asked `lead` ahead, and has that long to answer.
async fn sleep_for_turn(first: &Share, due: Instant, lead: Duration) -> bool {
    let mut is_paused = false;
    if let Some(ask_at) = due.checked_sub(lead).filter(|at| *at > Instant::now()) {
        sleep_until(ask_at).await;
        is_paused = timeout(lead, first.is_paused()).await.unwrap_or(false);
    }
    sleep_until(due).await;
    // What this instance was told may have been lifted since.
    is_paused || (first.limiter.0.fallback.is_blocked(&first.budget) && first.is_paused().await)
}

/// The shares as Redis left them, and their turn if it is yet to come.
type Booked = Result<(Vec<Share>, Option<Turn>)>;

async fn book(mut line: Vec<Share>, operation: Operation) -> Booked {
    let delay = ask(&mut line, operation).await?;
    let turn = match line[0].payment {
        Payment::Redis(at) if !delay.is_zero() => Some(turn_of(&line, at, delay)),
        _ => None,
    };
    Ok((line, turn))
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
    /// Until Redis has answered.
    booking: Option<BoxFuture<'static, Booked>>,
    turn: Option<Turn>,
}

impl Drop for TurnGuard {
    fn drop(&mut self) {
        if let Some(turn) = self.turn.take() {
            pass_on(&self.limiter, &self.budget, turn);
        }
        if let Some(booking) = self.booking.take() {
            let (limiter, budget) = (self.limiter.clone(), self.budget.clone());
            self.limiter.redis().spawn(Owner::RateLimit, async move {
                if let Ok((_, Some(turn))) = booking.await {
                    pass_on(&limiter, &budget, turn);
                }
            });
        }
    }
}

fn pass_on(limiter: &RateLimiter, budget: &Budget, turn: Turn) {
    if limiter.0.shared.spare_turns.add(budget, turn) {
        let returning = return_turns(limiter.clone(), budget.clone());
        limiter.redis().spawn(Owner::RateLimit, returning);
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
