//! Shares one subscription in Redis among the subscribers of this process: a `hub` listens, and keeps
//! in its `buffer` what some of them have yet to read.

mod buffer;
pub(crate) mod hub;
