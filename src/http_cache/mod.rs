#![doc = manual!("http-cache")]

mod authority;
mod body_key;
mod config;
mod draft;
mod engine;
mod entry;
mod filling;
mod foreign;
mod forward;
mod grpc;
mod handle;
#[cfg(feature = "inspect")]
pub(crate) mod inspect;
mod layer;
mod lookup;
mod passes;
mod personal;
mod plan;
mod policy;
mod recording;
mod relay;
mod reply;
mod report;
mod search;
mod serve;
mod service;
mod url;
mod write;

pub use grpc::{GrpcCacheLayer, GrpcCacheService};
pub use handle::{CacheTags, ResponseCache};
pub use layer::CacheLayer;
pub use search::{SearchCacheLayer, SearchCacheService};
pub use service::CacheService;
