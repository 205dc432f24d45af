//! The pauses of a loop that asks Redis, which grow while nothing happens: some hosts bill each command.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::time::{sleep, timeout};

const IDLE_AFTER: Duration = Duration::from_secs(10);
const IDLE_PAUSE: Duration = Duration::from_secs(3);

pub(crate) struct Pace {
    active_at: Mutex<Instant>,
    woken: Notify,
}

impl Pace {
    pub(crate) fn new() -> Self {
        Self {
            active_at: Mutex::new(Instant::now()),
            woken: Notify::new(),
        }
    }

    /// Ends an idle pause, and keeps the pauses short for a while.
    pub(crate) fn note_activity(&self) {
        let last = std::mem::replace(&mut *self.active_at.lock(), Instant::now());
        if last.elapsed() > IDLE_AFTER {
            self.woken.notify_waiters();
        }
    }

    /// Waits for `usual`, and when idle for longer.
    pub(crate) async fn pause(&self, usual: Duration) {
        sleep(usual).await;
        let woken = self.woken.notified();
        if self.active_at.lock().elapsed() > IDLE_AFTER {
            let _ = timeout(IDLE_PAUSE.saturating_sub(usual), woken).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USUAL: Duration = Duration::from_millis(500);

    async fn time_of(pause: impl Future) -> Duration {
        let start = Instant::now();
        pause.await;
        start.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn pauses_grow_while_nothing_happens() {
        let pace = Pace::new();
        assert_eq!(time_of(pace.pause(USUAL)).await, USUAL);
        sleep(IDLE_AFTER).await;
        assert_eq!(time_of(pace.pause(USUAL)).await, IDLE_PAUSE);

        let waking = async {
            sleep(2 * USUAL).await;
            pace.note_activity();
        };
        assert_eq!(
            tokio::join!(time_of(pace.pause(USUAL)), waking).0,
            2 * USUAL
        );
        assert_eq!(time_of(pace.pause(USUAL)).await, USUAL);
    }
}
