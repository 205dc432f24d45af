//! Limits the requests in flight, with a semaphore.

mod layer;
mod local;
mod service;

pub use layer::ConcurrencyLayer;
pub use service::ConcurrencyService;
