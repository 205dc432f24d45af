//! Reentrant locking.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::guard::LockGuard;
use super::handle::{LOCK, Locker, main_name};
use crate::error::Result;
use crate::lease::held::{FOREVER, Lease, LeaseGuard};
use crate::runtime::timeout;

/// Locked while the owner is taking the lock, so that it never waits in line behind itself.
type Slot = Arc<tokio::sync::Mutex<Weak<Lease>>>;

/// One holder of locks, which can take a lock again that it already holds.
///
/// Tasks have no identity as threads do, so the owner is a value: clones are the same owner, and
/// do not exclude each other. A lock is released with the last of its guards.
///
/// ```no_run
/// # async fn example(locker: redis_layers::lock::Locker) -> redis_layers::Result<()> {
/// let owner = locker.owner();
/// let outer = owner.try_lock("account:7").await?;
/// let inner = owner.try_lock("account:7").await?;
/// assert_eq!(inner.fence(), outer.fence());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct LockOwner {
    locker: Locker,
    slots: Arc<Mutex<HashMap<Vec<u8>, Slot>>>,
}

impl Locker {
    /// A new owner, which can take a lock again that it already holds.
    pub fn owner(&self) -> LockOwner {
        LockOwner {
            locker: self.clone(),
            slots: Arc::default(),
        }
    }
}

impl LockOwner {
    /// As [`Locker::try_lock`], but the owner's own lock is not busy.
    ///
    /// # Errors
    ///
    /// As [`lock`](Self::lock).
    pub async fn try_lock(&self, key: impl AsRef<[u8]>) -> Result<LockGuard> {
        self.lock(key, Duration::ZERO).await
    }

    /// As [`Locker::lock`], but the owner's own lock gives another guard at once.
    ///
    /// # Errors
    ///
    /// Also [`Lost`](crate::ErrorKind::Lost), while the owner has a guard whose lock was lost.
    pub async fn lock(&self, key: impl AsRef<[u8]>, wait: Duration) -> Result<LockGuard> {
        let start = Instant::now();
        let slot = self.slot(key.as_ref());
        // Long enough to see how a `try_lock` by another of the owner's tasks ends.
        let patience = wait.max(self.locker.timeout()).min(FOREVER);
        let mut slot = timeout(patience, slot.lock())
            .await
            .map_err(|_| LOCK.busy())?;
        if let Some(lease) = slot.upgrade()
            && let Some(guard) = LeaseGuard::another(&lease)?
        {
            return Ok(LockGuard { inner: guard });
        }
        let wait = wait.saturating_sub(start.elapsed());
        let guard = self.locker.lock(key, wait).await?;
        *slot = Arc::downgrade(guard.inner.lease());
        Ok(guard)
    }

    fn slot(&self, key: &[u8]) -> Slot {
        let mut slots = self.slots.lock();
        // Sweeping in place of growing keeps the map in proportion to the locks in use.
        if slots.len() == slots.capacity() {
            slots.retain(|_, slot| is_in_use(slot));
            let in_use = slots.len();
            slots.reserve(in_use);
        }
        Arc::clone(slots.entry(main_name(key)).or_default())
    }
}

fn is_in_use(slot: &Slot) -> bool {
    Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|lease| lease.strong_count() > 0)
}

debug_fields!(LockOwner, |it| locker: it.locker);
