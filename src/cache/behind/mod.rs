//! Write-behind.
//!
//! The `handle` puts each write into the `backlog` in Redis. A `flusher` takes batches from there
//! under a lease, and a `delivery` hands each to the source.

mod backlog;
mod builder;
mod delivery;
mod flusher;
mod handle;

pub use builder::WriteBehindBuilder;
pub use handle::WriteBehind;
