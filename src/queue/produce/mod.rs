//! Puts jobs into a queue.
//!
//! A `NewJob` (`new_job`) is checked and becomes an `Addition` (`addition`). Additions that come at
//! the same time share one script (`enqueue`), and those of one call go in order (`many`).

pub(crate) mod addition;
pub(crate) mod enqueue;
pub(super) mod many;
pub(crate) mod new_job;
