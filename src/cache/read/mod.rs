//! Reads with a loader behind the cache: for `one` key or `many`, serving `stale` values where the
//! options allow it.

pub(super) mod many;
pub(crate) mod one;
mod stale;
