//! The rooms of one name in Redis. `update.lua` describes them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use redis::ToRedisArgs;

use crate::client::{Batch, Batcher, KeyName, Keyspace, Redis, Script, millis};
use crate::error::{Error, ErrorKind, Result};

static UPDATE: Script = Script::new(lua!("presence/lua/update.lua"));

pub(super) const MAX_ID_BYTES: usize = 256;
pub(super) const MAX_DATA_BYTES: usize = 1024;

/// A change makes as much work for Redis as this many bytes do.
pub(super) const CHANGE_COST: usize = 128;

#[derive(Clone, Copy, Debug)]
pub(super) struct Config {
    pub(super) lease: Duration,
    pub(super) max_members: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(10),
            max_members: 100_000,
        }
    }
}

#[derive(Clone)]
pub(super) enum Step {
    Join(Bytes),
    /// For a member that the room has had, and takes back however full it is.
    Rejoin(Bytes),
    Leave,
}

/// One call for one room. Without changes it renews the lease, and without an instance it only sweeps.
#[derive(Clone)]
pub(super) struct Update {
    pub(super) room: KeyName,
    pub(super) instance: String,
    pub(super) serial: u64,
    pub(super) prolongs_keys: bool,
    pub(super) changes: Vec<(Arc<str>, Step)>,
}

pub(super) enum Standing {
    Kept,
    /// The changes were made, and left the instance no member and so no lease.
    Emptied,
    /// Redis no longer has this instance at this serial, and has changed nothing for it.
    Forgotten,
}

pub(super) struct Updated {
    pub(super) standing: Standing,
    /// Until a lease can end. Zero if dead members are left, and `None` if the room is empty.
    pub(super) next_sweep: Option<Duration>,
    pub(super) refused: Vec<String>,
}

pub(super) struct Rooms {
    pub(super) name: Arc<str>,
    pub(super) keyspace: Keyspace,
    batcher: Batcher<Updates>,
}

struct Updates {
    redis: Redis,
    config: Config,
}

impl Step {
    pub(super) fn data(&self) -> &[u8] {
        match self {
            Self::Join(data) | Self::Rejoin(data) => data,
            Self::Leave => &[],
        }
    }
}

impl Rooms {
    pub(super) fn new(redis: &Redis, name: &str, config: Config) -> Self {
        let updates = Updates {
            redis: redis.clone(),
            config,
        };
        Self {
            name: name.into(),
            keyspace: Keyspace::new(redis, "presence1", name),
            batcher: Batcher::new(redis, updates),
        }
    }

    pub(super) fn redis(&self) -> &Redis {
        &self.batcher.batch().redis
    }

    pub(super) fn config(&self) -> Config {
        self.batcher.batch().config
    }

    pub(super) async fn update(&self, update: Update) -> Result<Updated> {
        // Joins go in batches of their own, since a full Redis refuses a whole call for them.
        let has_joins = (update.changes.iter()).any(|(_, step)| !matches!(step, Step::Leave));
        let group = self.redis().batch_group(&update.room) ^ u64::from(has_joins) << 63;
        let (outcome, wait, refused) = self.batcher.submit(group, update).await?;
        let standing = match outcome {
            0 => Standing::Kept,
            1 => Standing::Emptied,
            2 => Standing::Forgotten,
            _ => {
                let message = "the room is stored in a format that this release does not know";
                return Err(Error::new(ErrorKind::UnknownFormat, message));
            }
        };
        Ok(Updated {
            standing,
            next_sweep: wait.try_into().ok().map(Duration::from_millis),
            refused,
        })
    }

    /// Removes the members of every instance whose lease has ended, and says when the next one can end.
    pub(super) async fn sweep(&self, room: &KeyName) -> Result<Option<Duration>> {
        loop {
            let look = Update {
                room: room.clone(),
                instance: String::new(),
                serial: 0,
                prolongs_keys: false,
                changes: Vec::new(),
            };
            let next_sweep = self.update(look).await?.next_sweep;
            if next_sweep != Some(Duration::ZERO) {
                return Ok(next_sweep);
            }
        }
    }

    pub(super) async fn count(&self, room: &KeyName) -> Result<u64> {
        self.sweep(room).await?;
        let call = self.redis().command("ZLEXCOUNT", &members_of(room));
        call.arg(("[m", "(n")).run().await
    }

    /// Up to `count` members from the ID `from` on, each with its data.
    pub(super) async fn list(
        &self,
        room: &KeyName,
        from: &str,
        count: usize,
    ) -> Result<Vec<(String, Vec<u8>)>> {
        self.sweep(room).await?;
        let call = self.redis().command("ZRANGEBYLEX", &members_of(room));
        let call = call.arg((format!("[m{from}"), "(n", "LIMIT", 0, count));
        let entries: Vec<Vec<u8>> = call.expecting(count * MAX_DATA_BYTES).run().await?;
        let read = |entry: &Vec<u8>| {
            let (id, data) = split_text(entry.get(1..)?)?;
            Some((id.to_owned(), data.to_vec()))
        };
        let members: Option<_> = entries.iter().map(read).collect();
        members.ok_or_else(Error::unexpected_reply)
    }
}

/// The text before the first byte 0, and what follows that.
pub(super) fn split_text(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let end = bytes.iter().position(|&byte| byte == 0)?;
    Some((str::from_utf8(&bytes[..end]).ok()?, &bytes[end + 1..]))
}

fn members_of(room: &KeyName) -> KeyName {
    room.child("members")
}

impl Batch for Updates {
    type Request = Update;
    type Reply = (u8, i64, Vec<String>);

    const MAX_SIZE: usize = 64;

    fn size(update: &Update) -> usize {
        let size = |(id, step): &(Arc<str>, Step)| CHANGE_COST + id.len() + step.data().len();
        update.changes.iter().map(size).sum()
    }

    async fn run(&self, updates: &mut [Update]) -> Result<Vec<Self::Reply>> {
        let mut origin = self.redis.origin().await?.to_redis_args();
        origin.resize(2, Vec::new());
        let keys = updates
            .iter()
            .flat_map(|it| [it.room.clone(), members_of(&it.room)]);
        let call = self.redis.script(&UPDATE, &Vec::from_iter(keys));
        let mut call = call.arg((millis(self.config.lease), self.config.max_members, origin));
        for update in updates.iter() {
            call = call.arg((&update.instance, update.serial, update.prolongs_keys));
            call = call.arg(update.changes.len());
            for (id, step) in &update.changes {
                let letter = match step {
                    Step::Join(_) => "j",
                    Step::Rejoin(_) => "r",
                    Step::Leave => "l",
                };
                call = call.arg((letter, &**id, step.data()));
            }
        }
        call.run().await
    }
}
