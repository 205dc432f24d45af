//! `IdempotencyLayer`.

mod endings;
mod failures;
mod hosts;
mod keys;
mod layers;
mod payloads;
mod rig;
mod stalls;
mod streams;
