//! The storage that the typed cache and the HTTP cache share.
//!
//! # The life of an entry
//!
//! 1. A lookup asks the local tier, and then Redis (`handle`, `read`).
//! 2. Callers in one process that miss the same entry form a *flight*. One leads it, and the others
//!    wait for its outcome (`flight`, `turn`).
//! 3. The leader asks Redis for a *fill token*, which comes with a lease on the flight. While
//!    another process has that lease, the leader polls (`token`, `begin.lua`).
//! 4. With the token it reads the source, and renews the lease meanwhile. That is a *fill* (`fill`).
//! 5. Redis stores the value only if the token is still valid (`finish.lua`). A fill that is dropped
//!    gives its token back, and a caller that waited takes over.
//! 6. The entry is fresh, then stale, and then expires. An invalidation ends it early, and voids
//!    the tokens of the fills under way (`invalidate`).
//!
//! # Invalidation
//!
//! An entry is stored with the value of its shard's *epoch* key, and with that of a *stamp* key for
//! each of its tags. It is valid while those keys still have these values. Invalidating therefore
//! only deletes keys, and a key that Redis evicts can only cause a miss. An invalidation that Redis
//! does not take is owed, and made when it is back.

mod config;
mod entry;
mod format;
mod handle;
#[cfg(feature = "inspect")]
mod inspect;
mod keys;
mod read;
#[cfg(all(test, feature = "testing"))]
mod tests;
mod write;

pub use config::LocalTier;
pub(crate) use config::{Config, DEFAULT_JITTER, check_jitter, check_tags, jittered};
pub(crate) use entry::{Entry, Found, Query, Record};
pub(crate) use handle::Store;
#[cfg(feature = "inspect")]
pub use inspect::CacheEntry;
#[cfg(feature = "inspect")]
pub(crate) use inspect::{has_key, has_tag};
pub(crate) use write::fill::Fill;
pub(crate) use write::turn::{Turn, Waiter};
