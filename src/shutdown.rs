//! Counts the work that a handle has under way, so that a process can wait for it before it exits.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Declares [`Owner`], and the name that a report has for each.
macro_rules! owners {
    ($($owner:ident: $name:literal,)*) => {
        /// The pattern that a piece of work belongs to.
        #[derive(Clone, Copy)]
        #[allow(dead_code, reason = "each belongs to a feature")]
        pub(crate) enum Owner { $($owner),* }

        const NAMES: &[&str] = &[$($name),*];
    };
}

owners! {
    Bloom: "bloom",
    Breaker: "breaker",
    Cache: "cache",
    HttpCache: "http_cache",
    Idempotency: "idempotency",
    Lock: "lock",
    Presence: "presence",
    Queue: "queue",
    RateLimit: "rate_limit",
    Session: "session",
    Statistics: "statistics",
}

/// What [`Redis::shutdown`](crate::Redis::shutdown) could not finish. It displays as a line for
/// the log.
#[derive(Clone, Debug)]
#[must_use = "the report says whether work was left unfinished"]
pub struct ShutdownReport {
    unfinished: BTreeMap<&'static str, usize>,
}

impl ShutdownReport {
    /// Whether everything was finished in time.
    pub fn is_complete(&self) -> bool {
        self.unfinished.is_empty()
    }

    /// The module of each pattern that has work left, such as `lock`, with the number of pieces.
    pub fn unfinished(&self) -> impl Iterator<Item = (&str, usize)> {
        self.unfinished.iter().map(|(name, count)| (*name, *count))
    }
}

impl fmt::Display for ShutdownReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_complete() {
            return f.write_str("all background work is finished");
        }
        let mut separator = "background work is unfinished: ";
        for (pattern, count) in self.unfinished() {
            write!(f, "{separator}{pattern} ({count})")?;
            separator = ", ";
        }
        Ok(())
    }
}

/// Something that puts work off, and does it now when a shutdown asks.
pub(crate) trait Flush: Send + Sync {
    fn is_flushed(&self) -> bool;

    fn flush(self: Arc<Self>) -> BoxFuture<'static, ()>;
}

#[derive(Default)]
pub(crate) struct Tracker {
    under_way: [AtomicUsize; NAMES.len()],
    /// How many wait in `finish`. Without any, work that ends need not tell anyone.
    finishing: AtomicUsize,
    ended: Notify,
    flushes: Mutex<Vec<(Owner, Weak<dyn Flush>)>>,
}

/// A shutdown waits until this is dropped.
#[must_use]
pub(crate) struct Work {
    tracker: Arc<Tracker>,
    owner: Owner,
}

impl Tracker {
    pub(crate) fn begin(self: &Arc<Self>, owner: Owner) -> Work {
        self.under_way[owner as usize].fetch_add(1, SeqCst);
        Work {
            tracker: Arc::clone(self),
            owner,
        }
    }

    pub(crate) fn add_flush(&self, owner: Owner, flush: Weak<dyn Flush>) {
        let mut flushes = self.flushes.lock();
        flushes.retain(|(_, flush)| flush.strong_count() > 0);
        flushes.push((owner, flush));
    }

    pub(crate) async fn finish(&self, timeout: Duration) -> ShutdownReport {
        self.finishing.fetch_add(1, SeqCst);
        let finishing = async {
            // Requests that the server has just dropped may yet have to start their clean-up.
            tokio::task::yield_now().await;
            // Work that hangs must not keep a flush from starting, and work that ends may add to it.
            tokio::join!(self.until_idle(), self.flush());
            self.flush().await;
            self.until_idle().await;
        };
        let mut left = match crate::runtime::timeout(timeout, finishing).await {
            Ok(()) => [0; NAMES.len()],
            Err(_) => self.counts(),
        };
        self.finishing.fetch_sub(1, SeqCst);
        for (owner, _) in self.unflushed() {
            left[owner as usize] += 1;
        }
        let named = NAMES.iter().copied().zip(left);
        ShutdownReport {
            unfinished: named.filter(|(_, count)| *count > 0).collect(),
        }
    }

    fn counts(&self) -> [usize; NAMES.len()] {
        self.under_way.each_ref().map(|count| count.load(SeqCst))
    }

    async fn until_idle(&self) {
        loop {
            let ended = self.ended.notified();
            // Twice, since work may hand over to an owner who has been counted already.
            if [self.counts(), self.counts()] == [[0; NAMES.len()]; 2] {
                return;
            }
            ended.await;
        }
    }

    async fn flush(&self) {
        join_all(self.unflushed().into_iter().map(|(_, it)| it.flush())).await;
    }

    fn unflushed(&self) -> Vec<(Owner, Arc<dyn Flush>)> {
        let flushes = self.flushes.lock().clone().into_iter();
        let alive = flushes.filter_map(|(owner, flush)| Some((owner, flush.upgrade()?)));
        alive.filter(|(_, flush)| !flush.is_flushed()).collect()
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        let was_last = self.tracker.under_way[self.owner as usize].fetch_sub(1, SeqCst) == 1;
        if was_last && self.tracker.finishing.load(SeqCst) > 0 {
            self.tracker.ended.notify_waiters();
        }
    }
}
