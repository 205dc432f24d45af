//! The `lock` pattern.
