//! The `idempotency` pattern.
