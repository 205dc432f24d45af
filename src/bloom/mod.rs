//! The `bloom` pattern.
