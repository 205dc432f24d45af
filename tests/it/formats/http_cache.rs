//! Stored forms of `http_cache`.
