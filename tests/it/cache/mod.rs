//! The typed cache and its strategies.

mod basics;
mod chosen_ttl;
pub(crate) mod database;
mod expiry;
mod flush;
mod guard;
mod invalidation;
mod late_invalidation;
mod local_tier;
mod many;
mod outage;
mod races;
mod refresh;
mod shapes;
mod single_flight;
mod through;
mod versions;
mod write_behind;

use std::time::Duration;

use redis_layers::Redis;
use redis_layers::cache::Cache;
use tokio::task::JoinHandle;

use crate::support::{Backend, eventually, soon};

/// Longer than any test.
const LONG: Duration = Duration::from_secs(600);

fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Nobody gives up on a loader, so a test that passes did not get by on a timeout.
fn numbers(redis: &Redis) -> Cache<u64> {
    let cache = Cache::new(redis, "numbers", LONG);
    cache.absent_ttl(LONG).lease(LONG).max_wait(LONG)
}

/// Tags `a:1` with `a`.
fn tagged(redis: &Redis) -> Cache<u64> {
    numbers(redis).tags(|key, _| Vec::from_iter(key.split_once(':').map(|(tag, _)| tag.to_owned())))
}

async fn two(backend: &Backend, cache: impl Fn(&Redis) -> Cache<u64>) -> (Cache<u64>, Cache<u64>) {
    (
        cache(&backend.connect().await),
        cache(&backend.connect().await),
    )
}

async fn make_stale(cache: &Cache<u64>, key: &str, value: u64) {
    cache.set_with_ttl(key, &value, millis(1)).await.unwrap();
    eventually("it is stale", async || {
        cache.get(key).await.unwrap().is_none()
    })
    .await;
}

async fn output<T>(task: JoinHandle<redis_layers::Result<T>>) -> T {
    soon("a read", task).await.unwrap().unwrap()
}

/// The Redis key of the entry for a `key` that needs no escaping.
fn entry_key(backend: &Backend, key: &str) -> String {
    let is_entry = |name: &String| name.ends_with(&format!("}}:e:{key}"));
    backend.keys().into_iter().find(is_entry).unwrap()
}

#[derive(Clone, Copy, Debug)]
enum Purge {
    Key,
    Tag,
    Everything,
}

impl Purge {
    const ALL: [Self; 3] = [Self::Key, Self::Tag, Self::Everything];

    /// Covers `a:1` in a [`tagged`] cache.
    async fn run(self, cache: &Cache<u64>) -> redis_layers::Result<()> {
        match self {
            Self::Key => cache.invalidate("a:1").await,
            Self::Tag => cache.invalidate_tag("a").await,
            Self::Everything => cache.clear().await,
        }
    }
}
