//! The permits that one instance has in use, by which it limits itself while Redis fails.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::runtime::timeout;

#[derive(Default)]
pub(super) struct LocalPermits {
    in_use: Mutex<HashMap<Vec<u8>, u32>>,
    released: Notify,
}

pub(super) struct LocalPermit {
    permits: Arc<LocalPermits>,
    key: Vec<u8>,
}

impl LocalPermits {
    /// `None` if `limit` are still in use after `wait`.
    pub(super) async fn take(
        self: &Arc<Self>,
        key: &[u8],
        limit: u32,
        wait: Duration,
    ) -> Option<LocalPermit> {
        let taking = async {
            loop {
                let released = self.released.notified();
                if let Some(permit) = self.try_take(key, limit) {
                    return permit;
                }
                released.await;
            }
        };
        timeout(wait, taking).await.ok()
    }

    /// Counts a permit that Redis has granted.
    pub(super) fn count(self: &Arc<Self>, key: &[u8]) -> Option<LocalPermit> {
        self.try_take(key, u32::MAX)
    }

    fn try_take(self: &Arc<Self>, key: &[u8], limit: u32) -> Option<LocalPermit> {
        let mut in_use = self.in_use.lock();
        if in_use.get(key).copied().unwrap_or(0) >= limit {
            return None;
        }
        *in_use.entry(key.to_vec()).or_default() += 1;
        Some(LocalPermit {
            permits: Arc::clone(self),
            key: key.to_vec(),
        })
    }
}

impl Drop for LocalPermit {
    fn drop(&mut self) {
        let key = std::mem::take(&mut self.key);
        if let Entry::Occupied(mut in_use) = self.permits.in_use.lock().entry(key) {
            *in_use.get_mut() -= 1;
            if *in_use.get() == 0 {
                in_use.remove();
            }
        }
        self.permits.released.notify_waiters();
    }
}
