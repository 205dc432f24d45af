//! What a long line and a full room cost.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures_util::future::try_join_all;
use redis_layers::Redis;
use redis_layers::presence::Presence;
use redis_layers::waiting_room::{Entrance, WaitingRoom};

use super::in_parallel;
use crate::Effort;
use crate::apps::Side;
use crate::samples::{Samples, micros_since, quantile, turns};
use crate::store::{Link, Store};

const LINES: [(&str, u64); 2] = [("small", 100_000), ("large", 1_000_000)];
const POLLS: u64 = 200;

const MEMBERS: u64 = 100_000;
const INSTANCES: u64 = 4;

/// The default lease, in which each instance renews three times.
const LEASE: Duration = Duration::from_secs(10);

/// One poll at a time, by visitors all along a line and along one ten times as long.
pub async fn waiting_room(effort: Effort) -> Result<Samples> {
    let store = Store::start(Link::Loopback).await?;
    let redis = Redis::connect(store.url(Side::Ours)).await?;
    let rooms = LINES
        .map(|(name, _)| WaitingRoom::new(&redis, name, 0).line_timeout(Duration::from_secs(3600)));
    let empty = store.usage().await?.memory;
    for (room, (_, length)) in rooms.iter().zip(LINES) {
        let filled = room.clone();
        in_parallel(length, move |visitor| {
            let room = filled.clone();
            async move { position(&room, visitor).await.map(drop) }
        })
        .await?;
        ensure!(u64::from(room.occupancy().await?.waiting()) == length);
    }
    let mut samples = Samples::default();
    let visitors: u64 = LINES.iter().map(|(_, length)| length).sum();
    samples.push(
        "visitor",
        "bytes",
        (store.usage().await?.memory - empty) / visitors as f64,
    );
    let mut serials = 0_u64..;
    for turn in turns(effort.rounds, LINES.len()) {
        let ((size, length), before) = (LINES[turn], store.usage().await?);
        let mut latencies = Vec::new();
        for serial in serials.by_ref().take(POLLS as usize) {
            let start = Instant::now();
            // The factor is a prime that divides neither length.
            let position = position(&rooms[turn], serial * 611_953 % length).await?;
            latencies.push(micros_since(start));
            ensure!(position <= length, "a visitor has lost its place");
        }
        let reads = store.usage().await?.reads_since(&before);
        samples.push("poll", "reads", reads / POLLS as f64);
        samples.push("poll", &format!("{size}_us"), quantile(&latencies, 0.5));
    }
    samples.ratio("poll_growth", "poll_large_us", "poll_small_us");
    Ok(samples)
}

async fn position(room: &WaitingRoom, visitor: u64) -> Result<u64> {
    match room.enter(visitor.to_string()).await? {
        Entrance::Waiting(place) => Ok(place.position().into()),
        Entrance::Inside => bail!("a visitor got into a closed room"),
    }
}

/// The share of a core that Redis spends over one lease on members who only stay. Every instance has
/// some in every room.
pub async fn presence(rooms: u64) -> Result<Samples> {
    let store = Store::start(Link::Loopback).await?;
    let mut instances = Vec::new();
    for _ in 0..INSTANCES {
        let redis = Redis::connect(store.url(Side::Ours)).await?;
        instances.push(Presence::<()>::new(&redis, "chat"));
    }
    let (empty, mut memberships) = (store.usage().await?.memory, Vec::new());
    for first in (0..MEMBERS).step_by(1000) {
        let joins = (first..first + 1000).map(|member| {
            let instance = instances[(member / rooms % INSTANCES) as usize].clone();
            async move {
                instance
                    .join(&(member % rooms).to_string(), &member.to_string(), &())
                    .await
            }
        });
        memberships.extend(try_join_all(joins).await?);
    }
    let (before, start) = (store.usage().await?, Instant::now());
    tokio::time::sleep(LEASE).await;
    let (after, mut samples) = (store.usage().await?, Samples::default());
    samples.push(
        "redis",
        "percent",
        100.0 * (after.cpu_us - before.cpu_us) / micros_since(start),
    );
    samples.push("member", "bytes", (before.memory - empty) / MEMBERS as f64);
    ensure!(
        instances[0].count("0").await? == MEMBERS / rooms,
        "members have lapsed"
    );
    Ok(samples)
}
