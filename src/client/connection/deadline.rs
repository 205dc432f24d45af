//! A timeout that counts only the time in which Redis was silent and this process was listening.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use crate::runtime::timeout_at;

/// The wait is cut into this many steps. A pause of the runtime, however long, uses up only one.
const STEPS: u32 = 8;

/// Timers fire up to this late on a runtime that has nothing else to do.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// The slowest link, in bytes a second, on which a large transfer is still waited for.
const MIN_RATE: u64 = 256 * 1024;

/// The output of `work`, or `None` after `limit` of silence.
///
/// `heard_at` says when the connection last delivered something. Replies come in order, so any
/// reply means that the wait is moving on.
pub(crate) async fn unless_silent<T>(
    limit: Duration,
    heard_at: impl Fn() -> Option<Instant>,
    mut work: Pin<&mut impl Future<Output = T>>,
) -> Option<T> {
    let mut now = Instant::now();
    let mut silent_since = now;
    loop {
        let due = (now + limit / STEPS).min(silent_since + limit);
        if let Ok(output) = timeout_at(due, &mut work).await {
            return Some(output);
        }
        // The connection's task may be far back in the runtime's queue, though this one is on time.
        tokio::select! {
            biased;
            output = &mut work => return Some(output),
            _ = tokio::spawn(tokio::task::yield_now()) => {}
        }
        now = Instant::now();
        silent_since += now.duration_since(due + TIMER_SLACK);
        silent_since = heard_at().map_or(silent_since, |heard_at| heard_at.max(silent_since));
        if now >= silent_since + limit {
            return None;
        }
    }
}

/// How long `bytes` may take to cross the link. A connection shows no progress within one reply.
pub(crate) fn transfer_time(bytes: usize) -> Duration {
    let bytes = u64::try_from(bytes).unwrap_or(u64::MAX).min(1 << 40);
    Duration::from_millis(bytes * 1000 / MIN_RATE)
}

/// When Redis was last heard from, for several threads to share.
pub(crate) struct Timestamp {
    origin: Instant,
    micros_later: AtomicU64,
}

impl Timestamp {
    pub(crate) fn now() -> Self {
        Self {
            origin: Instant::now(),
            micros_later: AtomicU64::new(0),
        }
    }

    pub(crate) fn get(&self) -> Instant {
        self.origin + Duration::from_micros(self.micros_later.load(Relaxed))
    }

    pub(crate) fn set_to_now(&self) {
        let micros = u64::try_from(self.origin.elapsed().as_micros()).unwrap_or(u64::MAX);
        self.micros_later.store(micros, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::pin::pin;

    use super::*;
    use crate::runtime::sleep;

    const LIMIT: Duration = Duration::from_millis(800);

    async fn time_to_give_up(heard_at: impl Fn() -> Option<Instant>) -> Duration {
        let start = Instant::now();
        assert!(
            unless_silent(LIMIT, heard_at, pin!(pending::<()>()))
                .await
                .is_none()
        );
        start.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn silence_ends_the_wait_at_the_limit() {
        assert_eq!(time_to_give_up(|| None).await, LIMIT);
        assert!(
            unless_silent(LIMIT, || None, pin!(sleep(LIMIT)))
                .await
                .is_some()
        );
    }

    #[tokio::test(start_paused = true)]
    async fn replies_to_others_are_no_silence() {
        let last_reply = Instant::now() + 5 * LIMIT;
        let took = time_to_give_up(|| Some(last_reply.min(Instant::now()))).await;
        assert_eq!(took, 6 * LIMIT);
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_of_the_process_uses_up_one_step() {
        let (took, ()) = tokio::join!(time_to_give_up(|| None), tokio::time::advance(9 * LIMIT));
        assert_eq!(took, 10 * LIMIT - LIMIT / STEPS - TIMER_SLACK);
    }
}
