//! Enqueues jobs at set times.
//!
//! The application stores a `definition` (`declare`). In each worker a `ticker` enqueues what is due,
//! and moves the schedule on to the next tick of its `timing`.

mod declare;
pub(crate) mod definition;
pub(crate) mod ticker;
mod timing;
