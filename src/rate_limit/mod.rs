#![doc = manual!("rate-limit")]

// A `limiter` holds each key to a `quota`. An `attempt` on it, or a request in the `layer`, goes to
// the `engine`. That answers from what is `local` if it can, and otherwise runs a script in `lua/`.
// The result is a `decision`, with the `usage` of each quota.

mod attempt;
mod decision;
mod engine;
#[cfg(feature = "inspect")]
pub(crate) mod inspect;
mod layer;
mod limiter;
mod local;
mod quota;
mod usage;

pub use attempt::Attempt;
pub use decision::{Basis, Decision};
pub use layer::{HeaderFormat, RateLimitLayer, RateLimitService};
pub use limiter::RateLimiter;
pub use quota::{Algorithm, Quota};
pub use usage::Usage;
