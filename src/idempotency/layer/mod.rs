//! The layer. Its `service` reads a request's key and body, and spawns the one `run` of that key.
//! A slow response reaches its client meanwhile, as a `preview`.

mod options;
mod preview;
mod run;
mod service;

pub use options::IdempotencyLayer;
pub use service::IdempotencyService;
