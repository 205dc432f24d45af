//! Stored forms of `bloom`.
