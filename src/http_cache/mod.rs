#![doc = manual!("http-cache")]

// A `layer` finds a request's `key`, and has its `engine` `serve` it: with a stored `entry` if the
// `policy` allows, and otherwise by the inner service, whose response may `fill` the entry.
// `status` reports which it was.

mod config;
mod engine;
mod entry;
mod fill;
mod handle;
#[cfg(feature = "inspect")]
pub(crate) mod inspect;
mod key;
mod layer;
mod policy;
mod serve;
mod status;

pub use handle::{CacheTags, ResponseCache};
pub use layer::CacheService;
pub use layer::by_body::{GrpcCacheLayer, GrpcCacheService, SearchCacheLayer, SearchCacheService};
pub use layer::options::CacheLayer;
