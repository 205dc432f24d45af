//! Redis patterns as tower middleware.

// Shared machinery is unused when the patterns that need it are switched off.
#[allow(dead_code, unused_imports, unused_macros)]
mod client;
#[allow(dead_code, unused_imports, unused_macros)]
mod codec;
#[allow(dead_code, unused_imports, unused_macros)]
mod compat;
#[allow(dead_code, unused_imports, unused_macros)]
mod error;
#[allow(dead_code, unused_imports, unused_macros)]
mod middleware;
#[allow(dead_code, unused_imports, unused_macros)]
mod telemetry;

#[cfg(feature = "bloom")]
pub mod bloom;
#[cfg(feature = "cache")]
pub mod cache;
#[cfg(feature = "http-cache")]
pub mod http_cache;
#[cfg(feature = "idempotency")]
pub mod idempotency;
#[cfg(feature = "leaderboard")]
pub mod leaderboard;
#[cfg(feature = "lock")]
pub mod lock;
#[cfg(feature = "pubsub")]
pub mod pubsub;
#[cfg(feature = "queue")]
pub mod queue;
#[cfg(feature = "rate-limit")]
pub mod rate_limit;
#[cfg(feature = "session")]
pub mod session;
#[cfg(feature = "testing")]
pub mod testing;

pub use client::{Connection, Health, Redis, RedisBuilder};
pub use codec::{Codec, Json};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use middleware::{
    ClientIp, Key, OnFailure, PeerAddr, Rejection, RejectionKind, RequestBody, ResponseBody,
    ResponseFuture,
};

#[cfg(feature = "http-cache")]
#[doc(no_inline)]
pub use http_cache::CacheLayer;
#[cfg(feature = "idempotency")]
#[doc(no_inline)]
pub use idempotency::IdempotencyLayer;
#[cfg(feature = "lock")]
#[doc(no_inline)]
pub use lock::LockLayer;
#[cfg(feature = "rate-limit")]
#[doc(no_inline)]
pub use rate_limit::{Quota, RateLimitLayer};
#[cfg(feature = "session")]
#[doc(no_inline)]
pub use session::{Session, SessionLayer};
