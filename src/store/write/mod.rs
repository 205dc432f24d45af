//! Changes entries.
//!
//! Callers that miss join a `flight`, and one gets its `turn` to `fill` the entry under a `token`.
//! Those calls reach Redis in `batches`. To `invalidate` also voids the tokens.

pub(super) mod batches;
pub(super) mod fill;
pub(super) mod flight;
pub(super) mod invalidate;
mod token;
pub(crate) mod turn;
