//! Stored forms of `idempotency`.
