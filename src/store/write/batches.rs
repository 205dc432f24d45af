//! The calls that change a store, in batches: the beginnings and ends of fills, sets, and messages
//! to local tiers.

use std::sync::Arc;

use bytes::Bytes;

use super::flight::FlightName;
use crate::client::{Batch, Batcher, KeyName, Redis, Replies, Script, millis};
use crate::error::Result;
use crate::store::config::Config;
use crate::store::keys::Keys;

static BEGIN: Script = Script::new(lua!("store/lua/begin.lua"));
static FINISH: Script = Script::new(lua!("store/lua/finish.lua"));
static SET: Script = Script::new(lua!("store/lua/set.lua"));

/// The work of checking and storing one stamp, in bytes.
const STAMP_COST: usize = 192;

pub(crate) struct Writer {
    pub(super) begins: Batcher<Begins>,
    pub(super) finishes: Batcher<Finishes>,
    pub(super) sets: Batcher<Sets>,
    pub(super) announcements: Batcher<Announcements>,
}

#[derive(Clone)]
struct Target {
    redis: Redis,
    keys: Arc<Keys>,
}

impl Writer {
    pub(crate) fn new(redis: &Redis, keys: &Arc<Keys>, config: &Config) -> Self {
        let target = Target {
            redis: redis.clone(),
            keys: Arc::clone(keys),
        };
        Self {
            begins: Batcher::new(
                redis,
                Begins {
                    target: target.clone(),
                    lease_millis: millis(config.lease),
                    has_stamps: config.has_stamps,
                },
            ),
            finishes: Batcher::new(redis, Finishes(target.clone())),
            sets: Batcher::new(redis, Sets(target.clone())),
            announcements: Batcher::new(redis, Announcements(target)),
        }
    }
}

impl Target {
    /// The keys with which each script begins.
    fn shard_keys(&self, shard: u16) -> [&KeyName; 2] {
        let shard = &self.keys.shards[usize::from(shard)];
        [&shard.epoch, &shard.purge_log]
    }

    /// Empty on a Cluster. That passes each message to every node, so one is sent for many shards.
    fn channel(&self) -> &str {
        match self.redis.is_cluster() {
            true => "",
            false => self.keys.channel.as_str(),
        }
    }
}

pub(super) struct Begins {
    target: Target,
    lease_millis: u64,
    has_stamps: bool,
}

pub(super) struct BeginRequest {
    pub(super) shard: u16,
    /// The key's fills, and the entry.
    pub(super) keys: [KeyName; 2],
    pub(super) token: String,
    pub(super) flight: Option<FlightName>,
}

/// To the scripts, no flight is the empty string.
pub(super) fn flight_text(flight: &Option<FlightName>) -> &[u8] {
    flight.as_ref().map_or(&[], |name| name)
}

impl Batch for Begins {
    type Request = BeginRequest;
    /// See `begin.lua`.
    type Reply = i64;

    const MAX_SIZE: usize = 128;

    async fn run(&self, begins: &mut [BeginRequest]) -> Result<Vec<i64>> {
        let target = &self.target;
        let shard = begins.first().map_or(0, |begin| begin.shard);
        let own = begins.iter().flat_map(|begin| &begin.keys);
        let keys = Vec::from_iter(target.shard_keys(shard).into_iter().chain(own));
        let mut call = target
            .redis
            .script(&BEGIN, keys)
            .arg((self.lease_millis, self.has_stamps));
        for begin in begins.iter() {
            call = call.arg(&begin.token).arg(flight_text(&begin.flight));
        }
        let replies: Replies<i64> = call.run().await?;
        Ok(replies.for_each_of(begins.len()))
    }
}

pub(super) struct Finishes(Target);

/// `finish.lua` describes the keys and the head.
pub(super) struct FinishRequest {
    pub(super) shard: u16,
    pub(super) keys: Vec<KeyName>,
    pub(super) head: Vec<u8>,
    pub(super) body: Bytes,
    /// The bytes of other variants that the script may copy.
    pub(super) others: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Finished {
    pub(super) has_held: bool,
    /// Copies of the entry are now out of date.
    pub(super) is_outdated: bool,
    pub(super) is_announced: bool,
}

impl Batch for Finishes {
    type Request = FinishRequest;
    type Reply = Finished;

    const MAX_SIZE: usize = 128;

    fn size(finish: &FinishRequest) -> usize {
        let stamps = finish.keys.len().saturating_sub(2) * STAMP_COST;
        finish.head.len() + finish.body.len() + finish.others + stamps
    }

    async fn run(&self, finishes: &mut [FinishRequest]) -> Result<Vec<Finished>> {
        let Self(target) = self;
        let shard = finishes.first().map_or(0, |finish| finish.shard);
        let own = finishes.iter().flat_map(|finish| &finish.keys);
        let keys = Vec::from_iter(target.shard_keys(shard).into_iter().chain(own));
        let mut call = target.redis.script(&FINISH, keys).arg(target.channel());
        for finish in finishes.iter() {
            call = call.arg(&*finish.head).arg(&*finish.body);
        }
        let call = call.expecting(finishes.iter().map(Self::size).sum());
        let replies: Replies<i64> = call.run().await?;
        let mut replies = replies.for_each_of(finishes.len());
        let is_announced = replies
            .split_off(finishes.len().min(replies.len()))
            .is_empty();
        let finished = |reply: i64| Finished {
            has_held: reply & 1 != 0,
            is_outdated: reply & 2 != 0,
            is_announced: is_announced || reply & 2 == 0,
        };
        Ok(replies.into_iter().map(finished).collect())
    }
}

pub(super) struct Sets(Target);

pub(super) struct SetRequest {
    pub(super) shard: u16,
    pub(super) entry: KeyName,
    pub(super) fills: KeyName,
    pub(super) key_stamp: KeyName,
    pub(super) kept: u64,
    /// Without the time at which it is stored.
    pub(super) record: Vec<u8>,
}

impl Batch for Sets {
    type Request = SetRequest;
    type Reply = Finished;

    const MAX_SIZE: usize = 128;

    fn size(set: &SetRequest) -> usize {
        set.record.len()
    }

    async fn run(&self, sets: &mut [SetRequest]) -> Result<Vec<Finished>> {
        let Self(target) = self;
        let shard = &target.keys.shards[usize::from(sets.first().map_or(0, |set| set.shard))];
        let entries = sets.iter().map(|set| &set.entry);
        let outdated = sets.iter().flat_map(|set| [&set.fills, &set.key_stamp]);
        let keys = Vec::from_iter([&shard.epoch].into_iter().chain(entries).chain(outdated));
        let message = Vec::from_iter(sets.iter().map(|set| shard.suffix(&set.key_stamp)));
        let call = (target.redis.script(&SET, keys))
            .arg((
                target.channel(),
                message.join(" "),
                target.redis.unique_token(),
            ))
            .arg(sets.iter().map(|set| set.kept).max());
        let call = (sets.iter()).fold(call, |call, set| call.arg(set.kept).arg(&*set.record));
        let is_unannounced: bool = call.run().await?;
        let finished = Finished {
            has_held: true,
            is_outdated: true,
            is_announced: !is_unannounced,
        };
        Ok(vec![finished; sets.len()])
    }
}

pub(super) struct Announcements(Target);

impl Batch for Announcements {
    type Request = String;
    type Reply = ();

    const MAX_SIZE: usize = 256;

    fn size(message: &String) -> usize {
        message.len()
    }

    async fn run(&self, messages: &mut [String]) -> Result<Vec<()>> {
        let Self(target) = self;
        announce(&target.redis, &target.keys.channel, messages).await?;
        Ok(vec![(); messages.len()])
    }
}

pub(super) async fn announce(redis: &Redis, channel: &KeyName, messages: &[String]) -> Result<()> {
    redis.check_publishing().await?;
    let call = redis.command("PUBLISH", channel).arg(messages.join(" "));
    call.run().await
}
