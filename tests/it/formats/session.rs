//! Stored forms of `session`.
