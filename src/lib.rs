//! Redis patterns as tower middleware.

#[cfg(feature = "testing")]
pub mod testing;
