#![doc = manual!("lock")]

mod concurrency;
mod election;
mod guard;
#[cfg(feature = "dashboard")]
pub(crate) mod inspect;
mod kind;
mod layer;
mod locker;
mod multi;
mod owner;
mod redlock;
mod replication;
mod request;
mod semaphore;
mod service;
mod status;
mod taken;
mod token;

pub use concurrency::{ConcurrencyLayer, ConcurrencyService};
pub use election::{Election, LeaderWatcher};
pub use guard::{HeldLock, LockGuard};
pub use layer::LockLayer;
pub use locker::Locker;
pub use multi::MultiLockGuard;
pub use owner::LockOwner;
pub use semaphore::{Permit, Semaphore};
pub use service::LockService;
pub use status::{LockHolder, LockStatus};
