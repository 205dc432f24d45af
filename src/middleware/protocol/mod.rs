//! How requests and responses are written: on the wire, by proxies, and in Redis.

pub(super) mod cookies;
pub(crate) mod forwarded;
pub(crate) mod grpc;
pub(super) mod path;
pub(crate) mod stored_response;
