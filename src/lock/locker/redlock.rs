//! A lock on a majority of independent servers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use tokio::time::Instant;

use super::handle::LOCK;
use crate::client::{Script, millis};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::held::{FOREVER, Grant, Holding};
use crate::lease::line::{Action, Answer, Lines, TicketGuard};
use crate::runtime::sleep_until;
use crate::shutdown::Owner;

static FENCE: Script = Script::new(lua!("lock/lua/fence.lua"));

/// Once the highest fence is forgotten, clocks that differ by less than this have all passed it.
const FENCE_TTL: Duration = Duration::from_secs(24 * 60 * 60);

const FIRST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(64);

/// A ticket on each server, of which a majority hold the lock.
pub(super) struct Majority(Vec<TicketGuard>);

/// Independent servers cannot agree on an order of waiters, so waiters try again at random.
pub(super) async fn acquire(
    stores: &[Arc<Lines>],
    enter: impl Fn(&Arc<Lines>) -> TicketGuard,
    lease: Duration,
    wait: Duration,
) -> Result<(Grant, Majority)> {
    let deadline = Instant::now() + wait.min(FOREVER);
    let mut pause = FIRST_PAUSE;
    loop {
        // Each server gets its own token, so one that is listed twice does not vote twice.
        let tickets = stores.iter().map(&enter).collect();
        if let Some(granted) = try_once(stores, tickets, lease).await? {
            return Ok(granted);
        }
        let next_try = Instant::now() + pause.mul_f64(0.5 + fastrand::f64());
        sleep_until(next_try.min(deadline)).await;
        if next_try >= deadline {
            return Err(LOCK.busy());
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

async fn try_once(
    stores: &[Arc<Lines>],
    mut tickets: Vec<TicketGuard>,
    lease: Duration,
) -> Result<Option<(Grant, Majority)>> {
    let requested_at = Instant::now();
    let votes: FuturesUnordered<_> = tickets.iter_mut().map(vote).collect();
    let fences = majority(votes).await;
    tickets.iter_mut().for_each(TicketGuard::detach);
    let fence = match fences {
        Ok(Some(fences)) => agree_on_fence(stores, highest(&fences)).await.map(Some),
        refused => refused.map(|_| None),
    };
    if let Ok(Some(fence)) = fence {
        let grant = Grant::new(fence, requested_at, lease);
        return Ok(Some((grant, Majority(tickets))));
    }
    // Servers that have not answered yet are left in the background.
    tickets.retain(TicketGuard::is_in_redis);
    join_all(tickets.into_iter().map(TicketGuard::leave)).await;
    fence.map(|_| None)
}

async fn vote(ticket: &mut TicketGuard) -> Result<Option<u64>> {
    ticket.store.refuse_eviction().await?;
    match ticket.enter(Action::Try).await? {
        Answer::Held { fence } => Ok(Some(fence)),
        Answer::NotHeld | Answer::Waiting(_) => Ok(None),
        Answer::Refused(error) => Err(error),
    }
}

/// The servers' clocks differ, so a fence counts only once a majority remembers it. Any later
/// majority has a server in common with that one, which pushes the next fence above it.
async fn agree_on_fence(stores: &[Arc<Lines>], proposal: u64) -> Result<u64> {
    let remembered = propose(stores, proposal).await?;
    let fence = highest(&remembered);
    if remembered.iter().any(|&other| other < fence) {
        propose(stores, fence).await?;
    }
    Ok(fence)
}

async fn propose(stores: &[Arc<Lines>], fence: u64) -> Result<Vec<u64>> {
    let votes = FuturesUnordered::new();
    for store in stores {
        let call = store.redis().script(&FENCE, [&store.keyspace.root()]);
        votes.push(call.arg(fence).arg(millis(FENCE_TTL)).run());
    }
    majority(votes).await?.ok_or_else(Error::unexpected_reply)
}

fn highest(fences: &[u64]) -> u64 {
    fences.iter().copied().max().unwrap_or_default()
}

impl Holding for Majority {
    fn renew(&self) -> BoxFuture<'static, Result<bool>> {
        // Spawned, so that servers slower than the majority are renewed too.
        let spawn = |ticket: &TicketGuard| ticket.store.redis().spawn(Owner::Lock, ticket.renew());
        let renewals: Vec<_> = self.0.iter().map(spawn).collect();
        let answers = (renewals.into_iter()).map(|task| async { task.await? });
        Box::pin(is_held_by_majority(answers))
    }

    /// Servers slower than the majority are left in the background.
    fn release(self: Box<Self>) -> BoxFuture<'static, Result<bool>> {
        Box::pin(is_held_by_majority(
            self.0.into_iter().map(TicketGuard::leave),
        ))
    }
}

fn is_held_by_majority<F: Future<Output = Result<bool>>>(
    answers: impl Iterator<Item = F>,
) -> impl Future<Output = Result<bool>> {
    let votes = answers.map(|is_held| async { Ok(is_held.await?.then_some(())) });
    let votes: FuturesUnordered<_> = votes.collect();
    async { Ok(tally(votes, Doubt::Fails).await?.is_some()) }
}

async fn majority<T>(
    votes: FuturesUnordered<impl Future<Output = Result<Option<T>>>>,
) -> Result<Option<Vec<T>>> {
    tally(votes, Doubt::Refuses).await
}

/// What it means when neither the noes nor the failures alone rule out a majority, but both do.
#[derive(Clone, Copy, PartialEq)]
enum Doubt {
    /// Someone else has part of the lock, so it is busy.
    Refuses,
    /// The silent servers may still hold the lock for us.
    Fails,
}

/// The votes in favour as soon as they are a majority, or `None` as soon as they cannot become one.
async fn tally<T>(
    mut votes: FuturesUnordered<impl Future<Output = Result<Option<T>>>>,
    doubt: Doubt,
) -> Result<Option<Vec<T>>> {
    let servers = votes.len();
    let needed = servers / 2 + 1;
    let spare = servers.saturating_sub(needed);
    let (mut ayes, mut noes, mut failures) = (Vec::new(), 0, Vec::new());
    while let Some(vote) = votes.next().await {
        match vote {
            Ok(Some(aye)) => ayes.push(aye),
            Ok(None) => noes += 1,
            Err(error) => failures.push(error),
        }
        if ayes.len() >= needed {
            return Ok(Some(ayes));
        }
        if failures.len() > spare {
            break;
        }
        if noes > spare || (doubt == Doubt::Refuses && noes + failures.len() > spare) {
            return Ok(None);
        }
    }
    let failed = failures.len();
    let cause = failures.pop().unwrap_or_else(Error::unexpected_reply);
    let kind = if cause.is_outage() {
        ErrorKind::Unavailable
    } else {
        cause.kind()
    };
    let message = format!("{failed} of {servers} servers failed, and a lock needs {needed}");
    Err(Error::caused_by(kind, message, cause))
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use futures_util::FutureExt;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// `None` is a server that failed.
        #[test]
        fn only_a_majority_decides_whether_a_lock_is_held(
            votes in prop::collection::vec(any::<Option<bool>>(), 3..8),
        ) {
            let down = || Error::new(ErrorKind::TimedOut, "down");
            let answers = votes.iter().map(|vote| ready(vote.ok_or_else(down)));
            let verdict = is_held_by_majority(answers).now_or_never().unwrap();
            let count = |vote| votes.iter().filter(|&&other| other == vote).count();
            match verdict {
                Ok(true) => prop_assert!(2 * count(Some(true)) > votes.len()),
                Ok(false) => prop_assert!(2 * count(Some(false)) >= votes.len()),
                Err(error) => {
                    prop_assert_eq!(error.kind(), ErrorKind::Unavailable);
                    prop_assert!(2 * count(Some(true)) <= votes.len() && count(None) > 0);
                }
            }
        }
    }
}
