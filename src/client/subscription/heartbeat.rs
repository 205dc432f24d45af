//! Asks a subscribed connection for a sign of life, since a half-open one looks like a quiet one.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::runtime::{sleep, timeout};

const INTERVAL: Duration = Duration::from_millis(500);

/// Some hosts bill each command, so it slows down when nobody has asked for this long.
const IDLE_AFTER: Duration = Duration::from_secs(10);
const IDLE_INTERVAL: Duration = Duration::from_secs(3);

pub(crate) struct Heartbeat {
    confirmed_at: Mutex<Instant>,
    asked_at: Mutex<Instant>,
    asked: Notify,
}

impl Heartbeat {
    pub(super) fn new() -> Self {
        Self {
            confirmed_at: Mutex::new(Instant::now()),
            asked_at: Mutex::new(Instant::now()),
            asked: Notify::new(),
        }
    }

    /// Everything published on the server before this instant has been delivered.
    pub(super) fn confirmed_at(&self) -> Instant {
        *self.asked_at.lock() = Instant::now();
        self.asked.notify_waiters();
        *self.confirmed_at.lock()
    }

    /// Returns when `ping` gets no answer.
    pub(super) async fn beat<F: Future<Output = bool>>(&self, mut ping: impl FnMut() -> F) {
        loop {
            let sent_at = Instant::now();
            if !ping().await {
                return;
            }
            *self.confirmed_at.lock() = sent_at;
            sleep(INTERVAL).await;
            let asked = self.asked.notified();
            if self.asked_at.lock().elapsed() > IDLE_AFTER {
                let _ = timeout(IDLE_INTERVAL - INTERVAL, asked).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::ready;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_slows_down_while_nobody_asks() {
        let (heartbeat, pings) = (Heartbeat::new(), Cell::new(0));
        let beating = heartbeat.beat(|| {
            pings.set(pings.get() + 1);
            ready(true)
        });
        let asking = async {
            sleep(IDLE_AFTER + INTERVAL / 2).await;
            assert_eq!(pings.take(), 21);
            sleep(10 * IDLE_INTERVAL + 2 * INTERVAL).await;
            assert_eq!(pings.take(), 10);
            assert!(heartbeat.confirmed_at().elapsed() > INTERVAL);
            sleep(INTERVAL / 2).await;
            assert!(heartbeat.confirmed_at().elapsed() < INTERVAL);
        };
        tokio::select! {
            () = beating => panic!("every ping was answered"),
            () = asking => {}
        }
    }
}
