//! The limiter as middleware.
//!
//! The `builder` collects a `config`, with a `policy` for each limiter. For a request the `service`
//! finds its `routes`, charges it, and tells the client in `headers`. The `response` may then bring
//! a refund, a real cost, or a pause that the `upstream` asks for.

mod builder;
mod config;
mod headers;
mod policy;
mod response;
mod routes;
mod service;
mod upstream;

pub use builder::RateLimitLayer;
pub use headers::HeaderFormat;
pub use service::RateLimitService;
