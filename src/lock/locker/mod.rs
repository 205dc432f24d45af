//! Locks without HTTP.
//!
//! The `handle` names each attempt with a `token`, and gives a `guard` for the grant of one server,
//! of its replicas too (`replication`), or of a majority (`redlock`). `multi` takes several locks,
//! an `owner` takes one again, and `status` asks who has it.

pub(super) mod guard;
pub(super) mod handle;
pub(super) mod multi;
pub(super) mod owner;
mod redlock;
pub(super) mod replication;
pub(super) mod status;
pub(super) mod token;
