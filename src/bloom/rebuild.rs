//! Fills a new filter beside the live one, and swaps it in.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use redis::ToRedisArgs;
use tokio::time::Instant;

use super::layout::{Fingerprint, Geometry, SHARDS};
use super::shards::{Answer, Shards};
use crate::client::{Script, digest, millis, retry};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::keep_alive;
use crate::runtime::OwnedTask;
use crate::shutdown::Owner;

static REBUILD: Script = Script::new(lua!("bloom/lua/rebuild.lua"));

/// How long a rebuild whose process died keeps others from starting.
const LEASE: Duration = Duration::from_secs(30);
const CHUNK_ITEMS: usize = 256;

/// A long rebuild should outlast a hiccup.
const RETRY_FOR: Duration = Duration::from_millis(1500);

/// A new filter that is being filled. See [`BloomFilter::begin_rebuild`](super::BloomFilter::begin_rebuild).
///
/// Dropping it abandons the new filter, in the background, and leaves the present one as it is. Once a call has
/// failed or was cancelled, items may be missing, so every later call fails with
/// [`Lost`](ErrorKind::Lost).
#[must_use = "the new filter is used only after `finish`"]
pub struct Rebuild {
    staging: Staging,
    fills: [Fill; SHARDS],
    is_intact: bool,
    is_finished: bool,
    _renewals: OwnedTask<()>,
}

#[derive(Default)]
struct Fill {
    waiting: Vec<[u8; 12]>,
    chunks_sent: u64,
}

/// The staged shards of one rebuild.
#[derive(Clone)]
struct Staging {
    shards: Arc<Shards>,
    id: Arc<str>,
}

impl Rebuild {
    pub(super) async fn begin(shards: Arc<Shards>, geometry: Geometry) -> Result<Self> {
        let id = digest(shards.redis.unique_token()).into();
        let staging = Staging { shards, id };
        let renewals = staging
            .shards
            .redis
            .spawn_untracked(staging.clone().renew());
        let rebuild = Self {
            staging,
            fills: Default::default(),
            is_intact: true,
            is_finished: false,
            _renewals: renewals.owned(),
        };
        let begin = ("begin", millis(LEASE), geometry.hashes, geometry.bits);
        // In order, so that of two who begin together one loses at the first shard.
        for shard in 0..SHARDS {
            if !rebuild.staging.run_step(shard, begin).await? {
                let message = "the Bloom filter is already being rebuilt";
                return Err(Error::new(ErrorKind::Busy, message));
            }
        }
        Ok(rebuild)
    }

    /// Adds an item to the new filter. Items are sent in chunks, so most calls do not wait.
    pub async fn insert(&mut self, item: impl AsRef<[u8]>) -> Result<()> {
        self.insert_many([item]).await
    }

    /// Adds items to the new filter. It takes 13 bytes for each at once, so pass a large set page
    /// by page.
    pub fn insert_many(
        &mut self,
        items: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> impl Future<Output = Result<()>> + Send {
        let was_intact = std::mem::take(&mut self.is_intact);
        let items = Fingerprint::of_all(items);
        async move {
            require(was_intact)?;
            for item in items {
                let waiting = &mut self.fills[item.shard()].waiting;
                waiting.push(item.seeds);
                if waiting.len() == CHUNK_ITEMS {
                    self.send_chunk(item.shard()).await?;
                }
            }
            self.is_intact = true;
            Ok(())
        }
    }

    /// Replaces the present filter with the new one.
    ///
    /// After an error some shards may be new and others old, and all of them are right.
    pub async fn finish(mut self) -> Result<()> {
        require(self.is_intact)?;
        // The first shard goes last, since it keeps other rebuilds out.
        for shard in (0..SHARDS).rev() {
            self.send_chunk(shard).await?;
            let step = ("finish", self.fills[shard].chunks_sent);
            require(self.staging.run_step(shard, step).await?)?;
        }
        self.is_finished = true;
        Ok(())
    }

    async fn send_chunk(&mut self, shard: usize) -> Result<()> {
        let fill = &mut self.fills[shard];
        let step = ("fill", fill.chunks_sent, fill.waiting.as_flattened());
        require(self.staging.run_step(shard, step).await?)?;
        fill.waiting.clear();
        fill.chunks_sent += 1;
        Ok(())
    }
}

fn require(is_intact: bool) -> Result<()> {
    is_intact.then_some(()).ok_or_else(|| {
        let message = "the new Bloom filter may lack items, and is not used; begin another rebuild";
        Error::new(ErrorKind::Lost, message)
    })
}

impl Staging {
    async fn send(&self, shard: usize, step: impl ToRedisArgs) -> Result<bool> {
        let keys = &self.shards.all[shard];
        let call = (self.shards.redis).script(&REBUILD, [&keys.live, &keys.staged]);
        let code = call.arg(&*self.id).arg(step).run().await?;
        Ok(Answer::from_code(code)? == Answer::Yes)
    }

    async fn run_step(
        &self,
        shard: usize,
        step: impl ToRedisArgs + Copy + Send + Sync,
    ) -> Result<bool> {
        let started = Instant::now();
        let may_pass = |error: &Error| error.is_outage() && started.elapsed() < RETRY_FOR;
        retry(|| self.send(shard, step), may_pass).await
    }

    async fn renew(self) {
        let renew_all = || async {
            let renewals = (0..SHARDS).map(|shard| self.send(shard, ("renew", millis(LEASE))));
            Ok(try_join_all(renewals).await?.contains(&true))
        };
        keep_alive(Instant::now(), LEASE, renew_all).await;
    }

    /// What cannot be removed now expires with the lease.
    async fn abandon(self) {
        join_all((1..SHARDS).map(|shard| self.run_step(shard, "abandon"))).await;
        let _ = self.run_step(0, "abandon").await;
    }
}

impl Drop for Rebuild {
    fn drop(&mut self) {
        if !self.is_finished {
            let redis = &self.staging.shards.redis;
            redis.spawn(Owner::Bloom, self.staging.clone().abandon());
        }
    }
}

debug_fields!(Rebuild, |_it|);
