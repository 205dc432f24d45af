//! The ways into one server.
//!
//! Small commands share the connections of the `server`, large ones take the `bulk` lane, and those
//! that block get a `dedicated` connection. While the `breaker` is open, none is sent.

pub(super) mod breaker;
pub(super) mod bulk;
pub(super) mod command;
pub(super) mod dedicated;
pub(super) mod server;
