//! The layers. `options` has `CacheLayer`, whose `service` caches by URL. `by_body` has the two that
//! also read a request's body.

pub(super) mod by_body;
pub(super) mod options;
mod service;

pub use service::CacheService;
