//! The breaker as middleware.
//!
//! The `builder` collects the options. The `service` gets a permit for each request, and reports the
//! `verdict` on its response.

mod builder;
mod service;
mod verdict;

pub use builder::BreakerLayer;
pub use service::BreakerService;
