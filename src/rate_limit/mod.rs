//! The `rate_limit` pattern.
