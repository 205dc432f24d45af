//! The `queue` pattern.
