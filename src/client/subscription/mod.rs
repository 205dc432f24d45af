//! Pushed messages.
//!
//! A pattern holds a `listener` on a `topic`. A task for each topic keeps it subscribed on its
//! master's `feed`, which hands each message to the topic's listeners unless its `origin` is
//! another database. A `heartbeat` finds a feed that has gone silent.

pub(super) mod feed;
mod heartbeat;
pub(super) mod listener;
pub(super) mod origin;
pub(super) mod topic;
