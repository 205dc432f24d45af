//! Enqueues jobs at set times.
//!
//! The application stores a `definition` (`declare`). In each worker a `ticker` enqueues what is due,
//! and moves the schedule on to the next tick of its `timing`. When Redis's clock has been set back,
//! the ticker has to `rewind` the ticks, and the queue's other timers with them.

mod declare;
pub(crate) mod definition;
mod rewind;
pub(crate) mod ticker;
mod timing;
