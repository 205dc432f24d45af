//! A filter's keys, and the batched reads and writes on them.

use std::sync::Arc;

use super::layout::{Fingerprint, SHARDS};
use crate::client::{Account, Arrears, Batch, KeyName, Keyspace, Redis, Script};
use crate::error::{Error, ErrorKind, Result};
use crate::shutdown::Owner;

static CHECK: Script = Script::new(lua!("bloom/lua/check.lua"));
static INSERT: Script = Script::new(lua!("bloom/lua/insert.lua"));
static DISCARD: Script = Script::new(lua!("bloom/lua/discard.lua"));

/// A shard that is owed more inserts than this is discarded.
const MAX_OWED: usize = 16_384;

#[derive(Clone)]
pub(super) struct Shard {
    pub(super) live: KeyName,
    /// Exists while a rebuild fills it.
    pub(super) staged: KeyName,
}

pub(super) struct Shards {
    pub(super) redis: Redis,
    pub(super) all: [Shard; SHARDS],
    /// The inserts that each has missed. Every filter of the name on this handle has the same.
    arrears: [Arc<Arrears<Shard>>; SHARDS],
}

impl Shards {
    pub(super) fn new(redis: &Redis, name: &str) -> Self {
        let keyspace = Keyspace::new(redis, "bloom1", name);
        let shard = |index: usize| {
            let live = keyspace.key(index.to_string());
            Shard {
                staged: live.child("next"),
                live,
            }
        };
        let all: [Shard; SHARDS] = std::array::from_fn(shard);
        let arrears = all.each_ref().map(|shard| {
            let new = || Arrears::new(shard.clone(), MAX_OWED);
            redis.commons().get(&shard.live, new)
        });
        Self {
            redis: redis.clone(),
            all,
            arrears,
        }
    }

    /// Has `item` inserted in the background, when Redis takes it.
    pub(super) fn owe(&self, item: Fingerprint) {
        self.arrears[item.shard()].owe(&self.redis, [Some(item)]);
    }

    pub(super) fn may_owe(&self, item: Fingerprint) -> bool {
        let owed = self.arrears[item.shard()].watch();
        owed.is_some_and(|owed| owed.may_include([Some(item)]))
    }
}

impl Account for Shard {
    const OWNER: Owner = Owner::Bloom;

    /// `None` discards the shard.
    type Debt = Option<Fingerprint>;

    fn everything() -> Self::Debt {
        None
    }

    async fn pay(&self, redis: &Redis, debts: &[Self::Debt]) -> Result<()> {
        let keys = [&self.live, &self.staged];
        match Option::<Vec<_>>::from_iter(debts.iter().copied()) {
            Some(items) => {
                let keys = keys.repeat(items.len());
                run(redis, &INSERT, keys, &items).await.map(drop)
            }
            None => redis.script(&DISCARD, keys).run().await,
        }
    }
}

async fn run(
    redis: &Redis,
    script: &'static Script,
    keys: Vec<&KeyName>,
    items: &[Fingerprint],
) -> Result<Vec<Result<Answer>>> {
    let seeds: Vec<u8> = items.iter().flat_map(|item| item.seeds).collect();
    let codes: Vec<i64> = redis.script(script, keys).arg(seeds).run().await?;
    Ok(codes.into_iter().map(Answer::from_code).collect())
}

/// What a script says of one shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    No,
    Yes,
    NotBuilt,
}

impl Answer {
    pub(super) fn from_code(code: i64) -> Result<Self> {
        match code {
            0 => Ok(Self::No),
            1 => Ok(Self::Yes),
            2 => Ok(Self::NotBuilt),
            3 => Err(Error::new(
                ErrorKind::UnknownFormat,
                "the Bloom filter is stored in a format that this release does not know",
            )),
            _ => Err(Error::unexpected_reply()),
        }
    }
}

pub(super) struct Checks(pub(super) Arc<Shards>);

impl Batch for Checks {
    type Request = Fingerprint;
    type Reply = Result<Answer>;

    const MAX_SIZE: usize = 128;

    async fn run(&self, items: &mut [Fingerprint]) -> Result<Vec<Self::Reply>> {
        let keys = items.iter().map(|item| &self.0.all[item.shard()].live);
        run(&self.0.redis, &CHECK, keys.collect(), items).await
    }
}

/// Apart from [`Checks`], so that a server that refuses writes still answers those.
pub(super) struct Inserts(pub(super) Arc<Shards>);

impl Batch for Inserts {
    type Request = Fingerprint;
    type Reply = Result<Answer>;

    const MAX_SIZE: usize = 128;

    async fn run(&self, items: &mut [Fingerprint]) -> Result<Vec<Self::Reply>> {
        let mut keys = Vec::with_capacity(2 * items.len());
        for item in items.iter() {
            let shard = &self.0.all[item.shard()];
            keys.extend([&shard.live, &shard.staged]);
        }
        run(&self.0.redis, &INSERT, keys, items).await
    }
}
