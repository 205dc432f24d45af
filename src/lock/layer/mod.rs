//! Runs requests under a lock or a permit.
//!
//! `lock` and `concurrency` are the two layers, and say how a request is admitted. They have one
//! `service`, which finds the key and asks what outer layers have `taken`. `serve` then holds the
//! lease until the response ends. While Redis fails, permits are `local`.

pub(super) mod concurrency;
mod local;
pub(super) mod lock;
mod serve;
mod service;
mod taken;
