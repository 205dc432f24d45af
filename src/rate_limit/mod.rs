#![doc = manual!("rate-limit")]

mod attempt;
mod calendar;
mod charge;
mod config;
mod decision;
mod fallback;
mod headers;
#[cfg(feature = "inspect")]
pub(crate) mod inspect;
mod layer;
mod leases;
mod limiter;
mod local_map;
#[cfg(all(test, feature = "testing"))]
mod model_tests;
mod names;
mod notation;
mod plain_buckets;
mod plan;
mod policy;
mod quota;
mod refusals;
mod request;
mod reservation;
mod response;
mod routes;
mod service;
mod share;
mod spare_turns;
mod store;
mod twins;
mod upstream;
mod usage;
mod waiting;

pub use attempt::Attempt;
pub use decision::{Basis, Decision};
pub use headers::HeaderFormat;
pub use layer::RateLimitLayer;
pub use limiter::RateLimiter;
pub use quota::{Algorithm, Quota};
pub use service::RateLimitService;
pub use usage::Usage;
