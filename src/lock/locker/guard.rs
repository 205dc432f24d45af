//! What the holder of a lock has in hand.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::select_all;

use crate::error::Result;
use crate::lease::held::{Lease, LeaseGuard};

/// Holds a lock, and keeps it renewed, until it is released or dropped.
///
/// Dropping it releases the lock in the background, also in a panic or a cancelled task, as soon as
/// no [`HeldLock`] of it is left.
/// [`release`](Self::release) waits for Redis, and says whether the lock was held throughout.
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard {
    pub(crate) inner: LeaseGuard,
}

impl LockGuard {
    /// See [`HeldLock::fence`].
    pub fn fence(&self) -> u64 {
        self.inner.lease().fence()
    }

    /// See [`HeldLock::is_lost`].
    pub fn is_lost(&self) -> bool {
        self.inner.lease().has_ended()
    }

    /// See [`HeldLock::lost`].
    pub async fn lost(&self) {
        self.inner.lease().ended().await;
    }

    /// The fence and the loss signal, for other tasks. It keeps the lock held.
    pub fn held(&self) -> HeldLock {
        HeldLock::keeping(self.inner.lease())
    }

    /// Releases the lock, even if a [`HeldLock`] is left, and waits until Redis has done so.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the lock was lost at any time before. After an
    /// [outage](crate::Error::is_outage), the release is tried again in the background.
    pub async fn release(self) -> Result<()> {
        self.inner.release().await
    }

    /// Runs `work`, and then releases the lock. If the lock is lost, `work` is cancelled.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost), also when `work` finished but the lock turns out to have been
    /// lost. A release that cannot reach Redis is no error here: the work ended within its lease.
    pub async fn run<F: IntoFuture>(self, work: impl FnOnce(HeldLock) -> F) -> Result<F::Output> {
        let work = work(self.held()).into_future();
        self.inner.run(work).await
    }
}

debug_fields!(LockGuard, |it| held: it.held());

/// The fence and the loss signal of a lock. The lock is held while any clone lives, so work that
/// outlasts its request or its guard, as in `spawn_blocking`, is still alone.
///
/// Only [`LockGuard::release`] and the end of a leader's term do not wait for the clones.
///
/// Behind a [`LockLayer`](crate::lock::LockLayer) it is a request extension, and an axum extractor.
/// Behind several it keeps all their locks, is lost with any, and has the fence of the innermost.
pub struct HeldLock {
    lease: Arc<Lease>,
    is_keeper: bool,
    outer: Option<Box<Self>>,
}

impl HeldLock {
    pub(crate) fn keeping(lease: &Arc<Lease>) -> Self {
        lease.add_keeper();
        Self {
            lease: Arc::clone(lease),
            is_keeper: true,
            outer: None,
        }
    }

    pub(crate) fn inside(mut self, outer: Option<Self>) -> Self {
        self.outer = outer.map(Box::new);
        self
    }

    fn leases(&self) -> impl Iterator<Item = &Lease> {
        std::iter::successors(Some(self), |held| held.outer.as_deref()).map(|held| &*held.lease)
    }

    /// One that only reports on the lock.
    pub(crate) fn watching(lease: Arc<Lease>) -> Self {
        Self {
            lease,
            is_keeper: false,
            outer: None,
        }
    }

    /// A number that is higher than that of every earlier grant of this lock, and below 2⁵³.
    ///
    /// Send it with each write, and have the database refuse a lower one than it has seen. That
    /// stops a holder that was paused for longer than its lease.
    ///
    /// It is Redis's clock in microseconds, or one more than the fence ahead of it. So it keeps
    /// growing after the key expires or Redis loses its data. Once the lock is free, the next fence
    /// can be lower if the clock has stepped back, or the key has moved to a master whose clock is
    /// behind.
    pub fn fence(&self) -> u64 {
        self.lease.fence()
    }

    /// Whether the lock can no longer be relied on, or was released.
    ///
    /// It turns true before the lease can have ended in Redis, and stays true.
    pub fn is_lost(&self) -> bool {
        self.leases().any(Lease::has_ended)
    }

    /// Waits until [`is_lost`](Self::is_lost) is true.
    pub async fn lost(&self) {
        select_all(self.leases().map(|lease| lease.ended().boxed())).await;
    }
}

#[cfg(feature = "testing")]
impl HeldLock {
    /// A lock with this fence that Redis knows nothing of, to call a handler without its layer.
    pub fn for_test(fence: u64) -> Self {
        Self::watching(Lease::for_test(&crate::lock::locker::handle::LOCK, fence))
    }

    /// Gives the loss signal, to this value and all its clones.
    pub fn lose_for_test(&self) {
        self.lease.mark_lost();
    }
}

impl Clone for HeldLock {
    fn clone(&self) -> Self {
        let own = match self.is_keeper {
            true => Self::keeping(&self.lease),
            false => Self::watching(Arc::clone(&self.lease)),
        };
        own.inside(self.outer.as_deref().cloned())
    }
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        if self.is_keeper {
            self.lease.remove_keeper();
        }
    }
}

debug_fields!(HeldLock, |it| fence: it.fence(), is_lost: it.is_lost());

crate::host_traits::axum_extractor!(
    HeldLock,
    "the request holds no lock: add a `LockLayer` to this route, or extract `Option<HeldLock>` \
     where `skip_if` or `OnFailure::Allow` lets requests through"
);
