//! Lets callers who want the same thing share one run, without anyone getting an older result.
//!
//! A caller takes only the result of a run that began after the caller came. So a read that follows
//! an invalidation or a logout sees it, and any number of callers cost two runs at most.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;

use crate::client::keyspace::KeyName;
use crate::error::Result;

/// Bounded by the callers: a key is forgotten when its last caller leaves.
pub(crate) struct Coalescer<T>(Mutex<HashMap<KeyName, Callers<T>>>);

struct Callers<T> {
    count: usize,
    latest: Run<T>,
}

#[derive(Clone)]
struct Run<T> {
    /// Any caller drives it, so one whose future is not being polled holds up nobody.
    result: Shared<BoxFuture<'static, Result<T>>>,
    has_begun: Arc<AtomicBool>,
}

impl<T> Default for Coalescer<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone + Send + Sync + 'static> Coalescer<T> {
    /// The result of `work`, or of another caller's for the same key. Cancel-safe.
    pub(crate) async fn run(
        &self,
        key: &KeyName,
        work: BoxFuture<'static, Result<T>>,
    ) -> Result<T> {
        let run = self.join(key, work);
        let _caller = Caller(self, key);
        run.result.await
    }

    fn join(&self, key: &KeyName, work: BoxFuture<'static, Result<T>>) -> Run<T> {
        match self.0.lock().entry(key.clone()) {
            Entry::Vacant(vacant) => {
                let latest = Run::after(None, work);
                vacant.insert(Callers { count: 1, latest }).latest.clone()
            }
            Entry::Occupied(occupied) => {
                let Callers { count, latest } = occupied.into_mut();
                *count += 1;
                if latest.has_begun.load(SeqCst) {
                    *latest = Run::after(Some(latest.clone()), work);
                }
                latest.clone()
            }
        }
    }
}

impl<T: Clone + Send + Sync + 'static> Run<T> {
    fn after(earlier: Option<Self>, work: BoxFuture<'static, Result<T>>) -> Self {
        let has_begun = Arc::new(AtomicBool::new(false));
        let begin = Arc::clone(&has_begun);
        let result = async move {
            if let Some(earlier) = earlier {
                drop(earlier.result.await);
            }
            begin.store(true, SeqCst);
            work.await
        };
        Self {
            result: result.boxed().shared(),
            has_begun,
        }
    }
}

struct Caller<'a, T>(&'a Coalescer<T>, &'a KeyName);

impl<T> Drop for Caller<'_, T> {
    fn drop(&mut self) {
        let Self(Coalescer(by_key), key) = self;
        let mut by_key = by_key.lock();
        if let Some(callers) = by_key.get_mut(key) {
            callers.count -= 1;
            if callers.count == 0 {
                by_key.remove(key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;
    use std::time::Duration;

    use futures_util::future::join_all;

    use super::*;
    use crate::runtime::{sleep, timeout};

    const RUN: Duration = Duration::from_millis(100);

    /// Gives the number of the run whose result the caller got.
    async fn read(coalescer: &Coalescer<u32>, runs: &Arc<AtomicU32>, after: Duration) -> u32 {
        sleep(after).await;
        let runs = Arc::clone(runs);
        let work = async move {
            let number = runs.fetch_add(1, SeqCst) + 1;
            sleep(RUN).await;
            Ok(number)
        };
        let key = KeyName::verbatim("key");
        coalescer.run(&key, work.boxed()).await.unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn callers_share_only_a_run_that_began_after_they_came() {
        let (coalescer, runs) = Default::default();
        let arrivals = [0, 10, 50, 90, 110].map(Duration::from_millis);
        let reads = arrivals.map(|after| read(&coalescer, &runs, after));
        assert_eq!(join_all(reads).await, [1, 2, 2, 2, 3]);
        assert!(coalescer.0.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_who_leaves_holds_up_nobody() {
        let (coalescer, runs) = Default::default();
        let leaving = timeout(RUN / 2, read(&coalescer, &runs, Duration::ZERO));
        let (left, stayed) = tokio::join!(leaving, read(&coalescer, &runs, RUN / 4));
        assert_eq!((left.ok(), stayed), (None, 2));
        assert!(coalescer.0.lock().is_empty());
    }
}
