//! The filter that applications ask and add to.

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::layout::{Fingerprint, Geometry};
use super::rebuild::Rebuild;
use super::shards::{Answer, Checks, Inserts, Shards};
use crate::client::{Batcher, Redis};
use crate::error::Result;
use crate::telemetry::{self, LogThrottle, OperationSpan};

/// How many items of one call are on their way at once.
const WINDOW: usize = 256;

/// A set that may say that an absent item is present, but never the reverse. Clones are cheap.
///
/// It says "perhaps" to everything until a [rebuild](Self::begin_rebuild) has finished. A filter
/// of a set that starts empty needs that too, with no items.
///
/// It takes from 17 KiB to 1 GiB: about 1.2 bytes for an item at 1%, and 0.6 more for each tenfold
/// lower rate. It has 16 keys, in different Cluster slots, and Redis gets only a hash of each item.
#[derive(Clone)]
pub struct BloomFilter(Arc<Shared>);

struct Shared {
    name: Arc<str>,
    geometry: Geometry,
    shards: Arc<Shards>,
    checks: Batcher<Checks>,
    inserts: Batcher<Inserts>,
    not_built_log: LogThrottle,
}

impl BloomFilter {
    /// A filter that mistakes an absent item for a present one at `error_rate` (0.01 is 1%) when
    /// it holds `capacity` items.
    ///
    /// The size takes effect at the next rebuild: until then, the size stored in Redis is used.
    /// Fails with [`Config`](crate::ErrorKind::Config) if the capacity is 0, the rate is not from
    /// 10⁻⁹ to below 1, or the filter would be larger than 1 GiB.
    pub fn new(redis: &Redis, name: &str, capacity: u64, error_rate: f64) -> Result<Self> {
        let shards = Arc::new(Shards::new(redis, name));
        Ok(Self(Arc::new(Shared {
            name: name.into(),
            geometry: Geometry::new(capacity, error_rate)?,
            checks: Batcher::new(redis, Checks(Arc::clone(&shards))),
            inserts: Batcher::new(redis, Inserts(Arc::clone(&shards))),
            shards,
            not_built_log: LogThrottle::default(),
        })))
    }

    /// False only if `item` is certainly absent. Treat an error as true.
    pub async fn might_contain(&self, item: impl AsRef<[u8]>) -> Result<bool> {
        let checking = self.check(Fingerprint::of(item));
        self.span("check").run_labelled(checking).await
    }

    /// [`might_contain`](Self::might_contain) for each item, in order.
    pub fn might_contain_many(
        &self,
        items: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> impl Future<Output = Result<Vec<bool>>> + Send {
        let items = Fingerprint::of_all(items);
        self.span("check_many").run(async move {
            let mut answers = Vec::with_capacity(items.len());
            for window in items.chunks(WINDOW) {
                answers.extend(try_join_all(window.iter().map(|&item| self.check(item))).await?);
            }
            Ok(answers)
        })
    }

    /// Adds `item`, also to a rebuild that is under way on any instance.
    ///
    /// Call it after the item is in the source that rebuilds read. If it fails or is cancelled,
    /// the item is added in the background when Redis takes it. Until then only other handles may
    /// deny it.
    ///
    /// Insert it before its commit as well, or a request that ends in between leaves it denied.
    /// A key of the filter that has missed over 16,384 inserts is dropped, and answers "perhaps"
    /// until the next rebuild.
    pub async fn insert(&self, item: impl AsRef<[u8]>) -> Result<()> {
        let item = [Fingerprint::of(item)];
        self.span("insert").run(self.add_all(&item)).await
    }

    /// [`insert`](Self::insert) for each item.
    pub fn insert_many(
        &self,
        items: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> impl Future<Output = Result<()>> + Send {
        let items = Fingerprint::of_all(items);
        (self.span("insert_many")).run(async move { self.add_all(&items).await })
    }

    /// False if the filter was never built, or if Redis has lost any part of it.
    pub async fn is_built(&self) -> Result<bool> {
        let probes = Fingerprint::one_in_each_shard().map(|item| self.ask(item));
        Ok(!try_join_all(probes).await?.contains(&Answer::NotBuilt))
    }

    /// Starts on a new, empty filter beside the present one, which goes on answering.
    ///
    /// Read the source of the items only after this returns: what is inserted from then on reaches
    /// both filters. Fails with [`Busy`](crate::ErrorKind::Busy) while another rebuild runs.
    ///
    /// One whose process died holds up others for up to 30 seconds. Redis holds both filters
    /// meanwhile. Allocating each of the 16 keys pauses it for 1 to 3 ms a MiB, so split a set that
    /// needs over 128 MiB among several filters if that matters.
    pub async fn begin_rebuild(&self) -> Result<Rebuild> {
        Rebuild::begin(Arc::clone(&self.0.shards), self.0.geometry).await
    }

    fn span(&self, operation: &'static str) -> OperationSpan {
        OperationSpan::new("bloom", operation, &self.0.name)
    }

    async fn ask(&self, item: Fingerprint) -> Result<Answer> {
        self.0.checks.submit(self.group_of(item), item).await?
    }

    async fn check(&self, item: Fingerprint) -> Result<bool> {
        let answer = match self.0.shards.may_owe(item) {
            true => Ok(Answer::Yes),
            false => self.ask(item).await,
        };
        let outcome = match answer {
            Ok(Answer::No) => "absent",
            Ok(Answer::Yes) => "maybe",
            Ok(Answer::NotBuilt) => {
                self.warn_not_built();
                "not_built"
            }
            Err(_) => "error",
        };
        telemetry::count("redis_layers_bloom_checks_total", &self.0.name, outcome);
        Ok(answer? != Answer::No)
    }

    async fn add_all(&self, items: &[Fingerprint]) -> Result<()> {
        let shards = &self.0.shards;
        let mut left = OwedOnDrop { shards, items };
        for window in items.chunks(WINDOW) {
            try_join_all(window.iter().map(|&item| self.add(item))).await?;
            left.items = &left.items[window.len()..];
        }
        Ok(())
    }

    async fn add(&self, item: Fingerprint) -> Result<()> {
        let answer = self.0.inserts.submit(self.group_of(item), item).await;
        let added = answer.and_then(|answer| answer).map(drop);
        let outcome = if added.is_ok() { "ok" } else { "error" };
        telemetry::count("redis_layers_bloom_inserts_total", &self.0.name, outcome);
        added
    }

    fn group_of(&self, item: Fingerprint) -> u64 {
        let shards = &self.0.shards;
        shards.redis.batch_group(&shards.all[item.shard()].live)
    }

    fn warn_not_built(&self) {
        if self.0.not_built_log.is_due() {
            tracing::warn!(
                filter = &*self.0.name,
                "the Bloom filter was never built or was evicted, and rules nothing out until it is rebuilt"
            );
        }
    }
}

/// Items that are in the source, and that the filter would deny if their insert ended here.
struct OwedOnDrop<'a> {
    shards: &'a Shards,
    items: &'a [Fingerprint],
}

impl Drop for OwedOnDrop<'_> {
    fn drop(&mut self) {
        self.items.iter().for_each(|&item| self.shards.owe(item));
    }
}

debug_fields!(BloomFilter, |it| name: it.0.name);
