//! Gets jobs from Redis.
//!
//! The `pump` waits for `room` and for the `throttle`, asks the `fetcher` for that many jobs, and
//! starts them. The fetcher chooses between reading the stream, taking tracked jobs and seeing to what
//! is due. `in_transit` protects the jobs of a slow or lost reply, and `replies` reads it.

mod fetcher;
mod in_transit;
pub(super) mod pump;
pub(crate) mod replies;
pub(super) mod room;
#[cfg(feature = "rate-limit")]
pub(super) mod throttle;
