//! Scenarios that send HTTP requests to an axum server.

mod client;
mod contender;
mod instructions;
mod latency;
mod server;
mod throughput;
mod wrk;

pub use instructions::instructions;
pub use latency::{fixed_rate, lone_request};
pub use server::serve;
pub use throughput::{hold, scale, throughput};

const CONNECTIONS: usize = 64;
