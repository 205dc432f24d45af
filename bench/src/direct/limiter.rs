//! The limiter on its own: the time of one call, and the memory of one key.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redis_layers::Redis;
use redis_layers::rate_limit::{Algorithm, Quota, RateLimiter};

use super::in_parallel;
use crate::Effort;
use crate::apps::{Connections, LuaLimiter, Side, Workload, quota};
use crate::samples::{Samples, micros_since, quantile, turns};
use crate::store::{Link, Store, connection_manager};

const CALLS: u32 = 200;
const KEYS: u32 = 100_000;

/// `RateLimiter::check` beside a direct call of the peer's script.
pub async fn lone_call(link: Link, effort: Effort) -> Result<Samples> {
    let store = Store::start(link).await?;
    let quota = quota(Workload::LimitSpread);
    let ours = RateLimiter::new(&Redis::connect(store.url(Side::Ours)).await?, "api", quota);
    let connection = connection_manager(&store.url(Side::Peer)).await?;
    let peer = LuaLimiter::new(Connections::Shared(connection), quota)?;
    let mut samples = Samples::default();
    for side in turns(effort.rounds, 2).map(|turn| Side::ALL[turn]) {
        let before = store.usage().await?;
        let mut latencies = Vec::new();
        for key in (0..CALLS).map(address) {
            let start = Instant::now();
            let is_allowed = match side {
                Side::Ours => ours.check(&key).await?.is_allowed(),
                _ => peer.check(key.as_bytes()).await?.is_allowed,
            };
            latencies.push(micros_since(start));
            ensure!(is_allowed, "{side} refused {key}");
        }
        let reads = store.usage().await?.reads_since(&before);
        samples.push(side, "us", quantile(&latencies, 0.5));
        samples.push(side, "round_trips", reads / f64::from(CALLS));
    }
    Ok(samples.compare("us"))
}

pub async fn memory(algorithm: Algorithm) -> Result<Samples> {
    let store = Store::start(Link::Loopback).await?;
    let redis = Redis::connect(store.url(Side::Ours)).await?;
    let limiter = RateLimiter::new(&redis, "api", Quota::per_day(100).algorithm(algorithm));
    // Loads the script, which is no part of a key's cost.
    let _ = limiter.peek(address(0)).await?;
    let before = store.usage().await?;
    in_parallel(KEYS.into(), move |number| {
        let limiter = limiter.clone();
        async move {
            let remaining = limiter.check(address(number as u32)).await?.remaining();
            ensure!(remaining == 99, "a new key has {remaining} of 100 left");
            Ok(())
        }
    })
    .await?;
    // While Redis moves keys into a larger table it holds both tables.
    let mut bytes = f64::INFINITY;
    for _ in 0..10 {
        tokio::time::sleep(Duration::from_millis(100)).await;
        bytes = bytes.min(store.usage().await?.memory - before.memory);
    }
    let mut samples = Samples::default();
    samples.push(Side::Ours, "bytes", bytes / f64::from(KEYS));
    let key_bytes = store.bytes(Side::Ours).await? / f64::from(KEYS);
    samples.push(Side::Ours, "key_bytes", key_bytes);
    Ok(samples)
}

fn address(number: u32) -> String {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 100, 0, 0).to_bits() + number).to_string()
}
