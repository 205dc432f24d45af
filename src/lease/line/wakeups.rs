//! One subscription for all the waiters of a store.

use crate::client::Redis;
use crate::waiters::{Waiter, Waiters};

/// A waiter's subject is the serial of its entry. Its news is the latest fence with which Redis said
/// that it holds the key.
pub(super) fn wakeups(redis: &Redis, channel: String) -> Waiters {
    Waiters::new(redis, channel.into(), |payload, wake| {
        if let Some((serial, fence)) = parse(payload) {
            wake(serial, fence);
        }
    })
}

/// Reads the serial and the fence from `token fence`.
fn parse(payload: &[u8]) -> Option<(u64, u64)> {
    let (_, rest) = str::from_utf8(payload).ok()?.split_once('.')?;
    let (rest, fence) = rest.split_once(' ')?;
    let serial = rest.split(|it: char| !it.is_ascii_digit()).next()?;
    Some((serial.parse().ok()?, fence.parse().ok()?))
}

impl Waiter<'_> {
    /// The fence tells this position in line from one that the same entry had before, and lost.
    pub(super) fn has_granted(&self, fence: u64) -> bool {
        self.news() == fence
    }
}
