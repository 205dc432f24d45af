//! The `Redis` handle.

mod commands;
mod connecting;
mod outages;
#[cfg(feature = "tls")]
mod tls;
mod topologies;

use redis::AsyncCommands;
use redis_layers::Redis;

async fn increment(redis: &Redis, key: &str) -> redis::RedisResult<u64> {
    redis.connection().incr(key, 1).await
}
