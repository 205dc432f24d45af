//! The `http_cache` pattern.
