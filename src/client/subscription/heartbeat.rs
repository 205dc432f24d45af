//! Asks a subscribed connection for a sign of life, since a half-open one looks like a quiet one.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::runtime::Pace;

const INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Heartbeat {
    confirmed_at: Mutex<Instant>,
    pace: Pace,
}

impl Heartbeat {
    pub(super) fn new() -> Self {
        Self {
            confirmed_at: Mutex::new(Instant::now()),
            pace: Pace::new(),
        }
    }

    /// Everything published on the server before this instant has been delivered.
    pub(super) fn confirmed_at(&self) -> Instant {
        self.pace.note_activity();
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
            self.pace.pause(INTERVAL).await;
        }
    }
}
