//! Stored forms of `queue`.
