//! Stored forms of `cache`.
