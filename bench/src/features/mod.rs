//! Features on a small and a large input, each beside a baseline that does the same work.
//!
//! Many tasks repeat one operation, without HTTP sockets. What is compared is the CPU time of this
//! process and of Redis together.

mod cache;
mod hosts;
mod layers;
mod limits;
mod locks;
mod topics;

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;
use cpu_time::ProcessTime;
use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis_layers::Redis;

use crate::Effort;
use crate::apps::Side;
use crate::operation::Operation;
use crate::samples::{Samples, turns};
use crate::store::{Link, Store, patient_connection};

/// Keys are used in turn. There are more than tasks, so that no two operations share their work.
const KEYS: u64 = 256;

pub type Prepare = fn(Setting) -> BoxFuture<'static, Result<Pair>>;

pub const ALL: [(&str, Prepare); 20] = [
    ("grpc_limit", |it| Box::pin(layers::grpc_limit(it))),
    ("grpc_cache", |it| Box::pin(layers::grpc_cache(it))),
    ("grpc_session", |it| Box::pin(layers::grpc_session(it))),
    ("grpc_lock", |it| Box::pin(layers::grpc_lock(it))),
    ("key_json", |it| Box::pin(layers::key_json(it))),
    ("key_form", |it| Box::pin(layers::key_form(it))),
    ("key_grpc", |it| Box::pin(layers::key_grpc(it))),
    ("limiter", |it| Box::pin(limits::limiter(it))),
    ("calendar", |it| Box::pin(limits::calendar(it))),
    ("settle_call", |it| Box::pin(limits::settle(it))),
    ("settle_body", |it| Box::pin(layers::settle_body(it))),
    ("locker", |it| Box::pin(locks::locker(it, Duration::ZERO))),
    ("locker_patient", |it| {
        Box::pin(locks::locker(it, Duration::from_secs(5)))
    }),
    ("cache_get", |it| Box::pin(cache::get(it))),
    ("cache_set", |it| Box::pin(cache::set(it))),
    ("many_hits", |it| Box::pin(cache::many(it, true))),
    ("many_misses", |it| Box::pin(cache::many(it, false))),
    ("topic_publish", |it| Box::pin(topics::publish(it, 1))),
    ("topic_rooms", |it| Box::pin(topics::publish(it, KEYS))),
    ("topic_deliver", |it| Box::pin(topics::deliver(it))),
];

#[derive(Clone, Copy)]
pub enum Size {
    Small,
    Large,
}

impl Size {
    pub const ALL: [Self; 2] = [Self::Small, Self::Large];

    fn pick<T>(self, small: T, large: T) -> T {
        match self {
            Self::Small => small,
            Self::Large => large,
        }
    }

    /// The large one just fits the default limits of a session and of a cached call.
    fn text(self) -> String {
        "x".repeat(self.pick(100, 60_000))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.pick("small", "large"))
    }
}

/// What the two sides are made from.
pub struct Setting {
    size: Size,
    redis: Redis,
    url: String,
    plain: MultiplexedConnection,
}

/// Ours, then the baseline.
pub struct Pair {
    sides: [Operation; 2],
    /// Where the sides have different hosts: each host alone, whose CPU time is taken off.
    hosts: Option<[Operation; 2]>,
}

impl Pair {
    fn new(ours: Operation, baseline: Operation) -> Self {
        let sides = [ours, baseline];
        Self { sides, hosts: None }
    }
}

pub async fn feature(prepare: Prepare, size: Size, effort: Effort) -> Result<Samples> {
    let store = Store::start(Link::Loopback).await?;
    let url = store.url(Side::Ours);
    let redis = Redis::builder().timeout(Duration::from_secs(10));
    let Pair { sides, hosts } = prepare(Setting {
        size,
        redis: redis.connect(&url).await?,
        plain: patient_connection(&url).await?,
        url,
    })
    .await?;
    let tasks = size.pick(64, 16);
    for operation in &sides {
        operation.warm_up(tasks, 1).await?;
    }
    let length = Duration::from_secs(effort.seconds.into()) / 5;
    let mut samples = Samples::default();
    for turn in turns(effort.rounds, 2) {
        let (before, start) = (store.usage().await?, Instant::now());
        let (count, mut process_us) = process_cpu(&sides[turn], tasks, length).await?;
        let per_second = count / start.elapsed().as_secs_f64();
        let redis_us = (store.usage().await?.cpu_us - before.cpu_us) / count;
        if let Some(hosts) = &hosts {
            process_us -= process_cpu(&hosts[turn], tasks, length / 4).await?.1;
        }
        let side = Side::ALL[turn];
        samples.push(side, "per_second", per_second);
        samples.push(side, "process_us", process_us);
        samples.push(side, "redis_us", redis_us);
        samples.push(side, "cpu_us", process_us + redis_us);
    }
    Ok(samples.compare("cpu_us"))
}

/// The number of operations, and this process's microseconds for each.
async fn process_cpu(operation: &Operation, tasks: usize, length: Duration) -> Result<(f64, f64)> {
    let start = ProcessTime::try_now()?;
    let count = operation.repeat(tasks, length).await?;
    Ok((count, start.try_elapsed()?.as_secs_f64() * 1e6 / count))
}
