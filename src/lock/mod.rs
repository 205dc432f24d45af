#![doc = manual!("lock")]

// A `locker` and a `semaphore` stand in the lines of `crate::lease`, each with its script in `lua`.
// An `election` is a lock that candidates watch, and a `layer` holds a lock or a permit for a request.
// A `hold` is either of them for a fixed time, without a guard.

mod election;
mod hold;
#[cfg(feature = "dashboard")]
pub(crate) mod inspect;
mod layer;
mod locker;
mod semaphore;

pub use election::{Election, LeaderWatcher};
pub use hold::Hold;
pub use layer::concurrency::{ConcurrencyLayer, ConcurrencyService, HeldPermit};
pub use layer::lock::{LockLayer, LockService};
pub use locker::guard::{HeldLock, LockGuard};
pub use locker::handle::Locker;
pub use locker::multi::MultiLockGuard;
pub use locker::owner::LockOwner;
pub use locker::status::{LockHolder, LockStatus};
pub use semaphore::{Permit, Semaphore};
