//! What an invalidation deletes in one shard, now or once Redis is back.
//!
//! It is named as in messages to local tiers: by the suffix of a key's or a tag's stamp, or as
//! [`EVERYTHING`].

use std::sync::Arc;

use super::keys::{Keys, Shard};
use super::local::EVERYTHING;
use super::writer::announce;
use crate::client::{Account, Arrears, KeyName, Redis, Script};
use crate::error::Result;

static INVALIDATE: Script = Script::new(lua!("store/lua/invalidate.lua"));

/// For all shards together, at under 200 bytes each. A shard that is owed more is cleared.
const MAX_OWED: usize = 65_536;

/// The invalidations that a shard has missed.
pub(super) struct Purges {
    shard: Shard,
    channel: KeyName,
}

/// One for each shard. Every store of the name on this handle has the same.
pub(super) fn arrears(redis: &Redis, keys: &Keys) -> Box<[Arc<Arrears<Purges>>]> {
    let of = |shard: &Shard| {
        redis.commons().get(&shard.epoch, || {
            let (shard, channel) = (shard.clone(), keys.channel.clone());
            Arrears::new(Purges { shard, channel }, MAX_OWED / keys.shards.len())
        })
    };
    keys.shards.iter().map(of).collect()
}

impl Account for Purges {
    type Debt = String;

    fn everything() -> String {
        EVERYTHING.to_owned()
    }

    async fn pay(&self, redis: &Redis, suffixes: &[String]) -> Result<()> {
        if !purge(redis, &self.shard, self.channel.as_str(), suffixes).await? {
            return Ok(());
        }
        // A host that will never pass the message on has no local tiers to tell.
        match announce(redis, &self.channel, suffixes).await {
            Err(error) if error.is_outage() => Err(error),
            _ => Ok(()),
        }
    }
}

/// Says whether local tiers have yet to be told, as they have if `channel` is empty.
pub(super) async fn purge(
    redis: &Redis,
    shard: &Shard,
    channel: &str,
    suffixes: &[String],
) -> Result<bool> {
    let (mut keys, mut tags) = (vec![shard.purge_log.clone()], Vec::new());
    for suffix in suffixes {
        if suffix == EVERYTHING {
            keys.push(shard.epoch.clone());
        } else if let Some(of_key) = shard.keys_behind(suffix) {
            keys.extend(of_key);
        } else {
            keys.push(shard.epoch.with_suffix(suffix.as_bytes()));
            tags.push(suffix);
        }
    }
    let call = redis.script(&INVALIDATE, &keys).arg(channel);
    call.arg(suffixes.join(" ")).arg(tags).run().await
}
