//! Tests of `http_cache`.
