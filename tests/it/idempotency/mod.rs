//! `IdempotencyLayer`.

mod endings;
mod failures;
mod hosts;
mod keys;
mod rig;
