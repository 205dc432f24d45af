//! The `session` pattern.
