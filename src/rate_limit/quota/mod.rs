//! What a key may use.
//!
//! The application gives a quota's `definition` in code or in its `notation`, perhaps by a
//! `calendar`. A limiter checks its quotas once, and keeps them as a `plan`.

pub(super) mod calendar;
mod definition;
mod notation;
pub(super) mod plan;

pub use definition::{Algorithm, Quota};
