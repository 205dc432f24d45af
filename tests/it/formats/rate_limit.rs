//! Stored forms of `rate_limit`.
