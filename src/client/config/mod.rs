//! From a URL or a pool to a handle.
//!
//! The `builder` holds the application's choices, and `url` reads the rest. `assembly` checks the
//! two against each other, loads `tls` certificates, starts renewing `credentials`, and makes the
//! topology.

pub(super) mod assembly;
pub(super) mod builder;
pub(super) mod credentials;
#[cfg(feature = "tls")]
pub(super) mod tls;
pub(super) mod url;
pub(super) mod url_options;
