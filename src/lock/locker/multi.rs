//! Several locks at once.

use std::collections::{BTreeMap, BTreeSet};
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::Instant;

use super::guard::LockGuard;
use super::handle::{Locker, main_name};
use super::token::Mode;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::held::LeaseGuard;
use crate::naming::Names;

const MAX_KEYS: usize = 1000;

const TIME_TO_GIVE_WAY: Duration = Duration::from_millis(100);

/// Holds several locks, and keeps them renewed, until it is released or dropped.
///
/// It counts as lost as soon as one of them is.
#[must_use = "dropping the guard releases the locks"]
pub struct MultiLockGuard(BTreeMap<Vec<u8>, LockGuard>);

impl Locker {
    /// Takes the locks of all `keys`, or none, and waits for `wait` at most in all.
    ///
    /// The keys may come in any order, repeat, and be on different shards. They are waited for in
    /// the order of their bytes, so that calls never wait for each other in a circle. If all are
    /// free, any number takes two round trips. With a `wait` under 100 ms each takes one, so that
    /// one of several calls always wins.
    ///
    /// ```no_run
    /// # async fn example(locker: redis_layers::lock::Locker) -> redis_layers::Result<()> {
    /// let accounts = locker.lock_all(["bob", "ada"], std::time::Duration::from_secs(5)).await?;
    /// let fences = (accounts.fence("bob"), accounts.fence("ada"));
    /// accounts.run(async { println!("moving money with {fences:?}") }).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As [`lock`](Self::lock). Also [`TooLarge`](ErrorKind::TooLarge) for over 1,000 keys, and
    /// [`Lost`](ErrorKind::Lost) if one lock was lost during the wait for another.
    pub async fn lock_all(
        &self,
        keys: impl IntoIterator<Item: AsRef<[u8]>>,
        wait: Duration,
    ) -> Result<MultiLockGuard> {
        let start = Instant::now();
        let mut taken = MultiLockGuard(BTreeMap::new());
        let taking = async {
            let mut left = sorted_names(self, keys)?;
            while let Some(name) = left.pop_first() {
                let wait = wait.saturating_sub(start.elapsed());
                let inner = self.take_one(&name, Mode::Exclusive, wait).await?;
                taken.0.insert(name, LockGuard { inner });
                // Calls for the same keys meet at the first. Others may get a share each, and then need
                // time for one of them to give way.
                if taken.0.len() == 1 && left.len() > 1 && wait >= TIME_TO_GIVE_WAY {
                    Box::pin(self.take_free(&mut left, &mut taken)).await?;
                }
            }
            taken.loss().map_or(Ok(()), Err)
        };
        let Err(error) = taking.await else {
            return Ok(taken);
        };
        // In an outage the guards are only dropped, since waiting would take a second deadline.
        if !error.is_outage() {
            let _ = taken.release().await;
        }
        Err(error)
    }

    /// Tries all that are `left` at once, and keeps those before the first that it did not get.
    async fn take_free(
        &self,
        left: &mut BTreeSet<Vec<u8>>,
        taken: &mut MultiLockGuard,
    ) -> Result<()> {
        let try_one = |name| self.take_one(name, Mode::Exclusive, Duration::ZERO);
        let tries = Vec::from_iter(left.iter().map(Vec::as_slice).map(try_one));
        let mut outcomes = join_all(tries).await.into_iter();
        while let Some(outcome) = outcomes.next() {
            match outcome {
                Ok(inner) => taken
                    .0
                    .extend(left.pop_first().zip(Some(LockGuard { inner }))),
                Err(error) if error.kind() != ErrorKind::Busy => return Err(error),
                Err(_) => {
                    // One that is not released now is released in the background.
                    let releases = Vec::from_iter(outcomes.flatten().map(LeaseGuard::release));
                    join_all(releases).await;
                    break;
                }
            }
        }
        Ok(())
    }
}

fn sorted_names(
    locker: &Locker,
    keys: impl IntoIterator<Item: AsRef<[u8]>>,
) -> Result<BTreeSet<Vec<u8>>> {
    let keys = keys.into_iter().take(MAX_KEYS + 1);
    let keys: Vec<Names> = keys.map(|key| locker.names(key.as_ref())).collect();
    if keys.len() > MAX_KEYS {
        let message = format!("`lock_all` takes {MAX_KEYS} keys at most");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(keys.into_iter().flatten().collect())
}

impl MultiLockGuard {
    /// The [fence](crate::lock::HeldLock::fence) of one of the keys. Each lock has its own.
    pub fn fence(&self, key: impl AsRef<[u8]>) -> Option<u64> {
        self.0.get(&main_name(key.as_ref())).map(LockGuard::fence)
    }

    /// Whether any of the locks can no longer be relied on.
    pub fn is_lost(&self) -> bool {
        self.loss().is_some()
    }

    /// Waits until [`is_lost`](Self::is_lost) is true.
    pub async fn lost(&self) {
        let mut losses: FuturesUnordered<_> = self.0.values().map(LockGuard::lost).collect();
        if losses.next().await.is_none() {
            pending().await
        }
    }

    /// Releases all the locks, and waits until Redis has done so.
    ///
    /// # Errors
    ///
    /// As [`LockGuard::release`]. A loss is reported before any other error.
    pub async fn release(self) -> Result<()> {
        let outcomes = join_all(self.0.into_values().map(LockGuard::release)).await;
        let errors = outcomes.into_iter().filter_map(Result::err);
        let worst = errors.max_by_key(|error| error.kind() == ErrorKind::Lost);
        worst.map_or(Ok(()), Err)
    }

    /// Runs `work`, and then releases the locks. If one is lost, `work` is cancelled.
    ///
    /// # Errors
    ///
    /// As [`LockGuard::run`].
    pub async fn run<F: IntoFuture>(self, work: F) -> Result<F::Output> {
        let output = self.while_held(work.into_future()).await;
        match self.release().await {
            Err(error) if error.kind() == ErrorKind::Lost => Err(error),
            _ => output,
        }
    }

    fn loss(&self) -> Option<Error> {
        let lost = self.0.values().find(|guard| guard.is_lost());
        lost.map(|guard| guard.inner.lease().loss())
    }

    /// Runs `work`, which is not polled again once a lock is lost.
    async fn while_held<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let (mut work, mut lost) = (pin!(work), pin!(self.lost()));
        poll_fn(|cx| {
            // This asks to be woken. The check after it also reads the clock.
            let _ = lost.as_mut().poll(cx);
            match self.loss() {
                Some(loss) => Poll::Ready(Err(loss)),
                None => work.as_mut().poll(cx).map(Ok),
            }
        })
        .await
    }
}

debug_fields!(MultiLockGuard, |it| locks: it.0.len(), is_lost: it.is_lost());
