//! Integration tests, against real servers that they start on loopback.

// Helpers are unused when the patterns that need them are switched off.
#[allow(dead_code, unused_imports)]
mod support;

mod client;
mod faults;
mod formats;

// These take every pattern.
#[cfg(all(
    feature = "codes",
    feature = "http-cache",
    feature = "idempotency",
    feature = "leaderboard",
    feature = "lock",
    feature = "metrics",
    feature = "presence",
    feature = "pubsub",
    feature = "queue",
    feature = "rate-limit",
    feature = "session",
    feature = "waiting-room",
))]
mod together;

#[cfg(all(
    feature = "codes",
    feature = "http-cache",
    feature = "idempotency",
    feature = "leaderboard",
    feature = "lock",
    feature = "presence",
    feature = "pubsub",
    feature = "queue",
    feature = "rate-limit",
    feature = "session",
    feature = "waiting-room",
))]
mod surroundings;

#[cfg(all(
    feature = "codes",
    feature = "http-cache",
    feature = "idempotency",
    feature = "leaderboard",
    feature = "lock",
    feature = "presence",
    feature = "pubsub",
    feature = "queue",
    feature = "rate-limit",
    feature = "tower-sessions015",
    feature = "waiting-room",
))]
mod overload;

#[cfg(all(
    feature = "cache",
    feature = "lock",
    feature = "pubsub",
    feature = "rate-limit"
))]
mod shards;

#[cfg(feature = "bloom")]
mod bloom;
#[cfg(feature = "breaker")]
mod breaker;
#[cfg(feature = "cache")]
mod cache;
#[cfg(feature = "codes")]
mod codes;
#[cfg(feature = "dashboard")]
mod dashboard;
#[cfg(feature = "http-cache")]
mod http_cache;
#[cfg(feature = "idempotency")]
mod idempotency;
#[cfg(feature = "inspect")]
mod inspect;
#[cfg(feature = "leaderboard")]
mod leaderboard;
#[cfg(feature = "lock")]
mod lock;
#[cfg(feature = "sqlx09")]
mod outbox;
#[cfg(feature = "presence")]
mod presence;
#[cfg(feature = "pubsub")]
mod pubsub;
#[cfg(feature = "queue")]
mod queue;
#[cfg(feature = "rate-limit")]
mod rate_limit;
#[cfg(feature = "session")]
mod session;
#[cfg(feature = "waiting-room")]
mod waiting_room;
