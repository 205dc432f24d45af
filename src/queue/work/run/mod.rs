//! Sees a job through.
//!
//! Once its key's `gate` lets it pass, `start` gives it to the service, and turns what comes back into
//! a verdict. `follow` keeps its lease alive meanwhile, and sends the verdict to Redis as a `report`.

mod follow;
pub(super) mod gate;
pub(crate) mod report;
pub(crate) mod start;
