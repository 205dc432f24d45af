//! Puts jobs into a queue.
//!
//! A `NewJob` (`new_job`) is checked and becomes an `Addition` (`addition`). Additions that come at
//! the same time share one script (`enqueue`), and those of one call go in order (`many`). The jobs of
//! an outbox are `packed` for its table, and come back through the `inlet`.

pub(crate) mod addition;
pub(crate) mod enqueue;
#[cfg(feature = "outbox")]
pub(super) mod inlet;
pub(super) mod many;
pub(crate) mod new_job;
#[cfg(feature = "outbox")]
mod packed;
