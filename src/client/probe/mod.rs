//! What the host is and can do, found out by asking it.
//!
//! `info` reads what a server says of itself, on which `eviction` rests. `sharding` and
//! `publishing` try what it does not say. `health` and `masters` ask on behalf of operators.

pub(super) mod eviction;
pub(super) mod health;
pub(super) mod info;
#[cfg(feature = "inspect")]
pub(super) mod masters;
pub(super) mod publishing;
pub(super) mod sharding;
