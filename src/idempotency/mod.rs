#![doc = manual!("idempotency")]

// The `layer` reads a request's `key` and `payload`, and claims that key in the `records`. The
// request that wins the claim runs, and its repeats are answered from the record.

mod config;
mod key;
mod layer;
mod payload;
mod records;

pub use key::IdempotencyKey;
pub use layer::{IdempotencyLayer, IdempotencyService};
