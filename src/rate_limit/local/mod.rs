//! What this process knows without asking Redis.
//!
//! A share looks at `leases` and `refusals` first, and a waiter at `spare_turns`. The `fallback`
//! decides when Redis fails. Each keeps its keys in a bounded `map`.

pub(super) mod fallback;
pub(super) mod leases;
pub(super) mod map;
pub(super) mod refusals;
pub(super) mod spare_turns;
