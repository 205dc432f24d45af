//! What makes a pattern a tower layer: its `service`, the `future` of that, the `options` that all
//! layers have, and the `outbound` layer for those that wrap a client.

pub(super) mod future;
pub(super) mod options;
pub(super) mod outbound;
pub(super) mod service;
