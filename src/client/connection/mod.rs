//! Single connections to one server.
//!
//! A `connector` opens one, from a URL by the `handshake` or through the application's pool. An
//! open one is a `link`, shared links are kept in a bb8 `pool`, and a `deadline` says when one has
//! been silent for too long.

pub(super) mod address;
pub(super) mod connector;
pub(super) mod deadline;
pub(super) mod handshake;
pub(super) mod link;
pub(super) mod pool;
