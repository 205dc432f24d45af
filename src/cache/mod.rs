//! A typed cache.

// The HTTP cache uses parts of the store that the typed cache does not.
#[allow(dead_code, unused_imports)]
pub(crate) mod store;

pub use store::LocalTier;
