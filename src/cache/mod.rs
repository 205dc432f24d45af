//! The `cache` pattern.
