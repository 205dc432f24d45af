//! Which master holds a key.
//!
//! `routes` maps each slot to a `node`. For a single server it never changes. Otherwise a task
//! keeps it current, from the `cluster`'s slot map or from what each `sentinel` says.

pub(super) mod cluster;
pub(super) mod node;
pub(super) mod routes;
pub(super) mod sentinel;
pub(super) mod sentinel_poll;
