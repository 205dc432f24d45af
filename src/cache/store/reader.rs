//! Reads entries in batches: with a plain MGET where that can tell what is valid, else by script.

use std::iter::once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::Value;

use super::format::{Header, Snapshot};
use super::keys::Keys;
use crate::client::{Batch, KeyName, Redis, Script};
use crate::error::{Error, Result};

static READ: Script = Script::new(concat!(
    include_str!("common.lua"),
    include_str!("read.lua")
));

/// MGET does not tell the time, so a reading of Redis's clock is carried forward for this long.
const CLOCK_TRUST: Duration = Duration::from_secs(1);

pub(super) struct Reader {
    pub(super) redis: Redis,
    pub(super) keys: Keys,
    clocks: Box<[Mutex<Option<ClockReading>>]>,
    has_met_tags: AtomicBool,
}

pub(super) struct Read {
    pub(super) shard: u16,
    pub(super) entry: KeyName,
    /// The one stamp whose name is known beforehand. Only partitions have it.
    pub(super) key_stamp: Option<KeyName>,
}

#[derive(Clone, Copy)]
struct ClockReading {
    millis: u64,
    /// Earlier than the reading itself, so that entries seem older rather than younger.
    asked_at: Instant,
}

impl Reader {
    pub(super) fn new(redis: &Redis, keys: Keys) -> Self {
        Self {
            redis: redis.clone(),
            clocks: keys.shards.iter().map(|_| Mutex::default()).collect(),
            keys,
            has_met_tags: AtomicBool::new(false),
        }
    }

    /// Sends every later read to the script, which checks tags without a second round trip.
    pub(super) fn expect_tags(&self) {
        self.has_met_tags.store(true, Relaxed);
    }

    /// None if an entry has tags.
    async fn read_plainly(
        &self,
        epoch: &KeyName,
        reads: &[Read],
        clock: ClockReading,
    ) -> Result<Option<Vec<Snapshot>>> {
        let call = self.redis.command("MGET", epoch);
        let keys = reads
            .iter()
            .flat_map(|read| once(&read.entry).chain(&read.key_stamp));
        let call = keys.fold(call, |call, key| call.arg(key));
        let Value::Array(values) = call.run_batch().await? else {
            return Err(Error::unexpected_reply());
        };
        let now = clock.millis + clock.asked_at.elapsed().as_millis() as u64;
        let mut values = values.into_iter().map(bytes_of);
        let epoch = values.next().flatten();
        let mut snapshots = Vec::with_capacity(reads.len());
        for read in reads {
            let entry = values.next().flatten();
            let key_stamp = read
                .key_stamp
                .as_ref()
                .and_then(|_| values.next().flatten());
            let header = entry.as_deref().and_then(Header::of);
            let Some(header) = header.filter(|header| Some(header.epoch) == epoch.as_deref())
            else {
                snapshots.push(Snapshot::default());
                continue;
            };
            let is_stamped = header.is_stamped;
            let snapshot = Snapshot::new(entry, now);
            let mut is_valid = true;
            if is_stamped {
                for (suffix, stamp) in snapshot.records().flat_map(|record| record.stamps()) {
                    if !suffix.starts_with(b":k:") {
                        return Ok(None);
                    }
                    is_valid &= Some(stamp) == key_stamp.as_deref();
                }
            }
            snapshots.push(if is_valid {
                snapshot
            } else {
                Snapshot::default()
            });
        }
        Ok(Some(snapshots))
    }
}

impl Batch for Reader {
    type Request = Read;
    type Reply = Snapshot;

    const MAX_SIZE: usize = 128;

    async fn run(&self, reads: Vec<Read>) -> Result<Vec<Snapshot>> {
        let shard = reads.first().map_or(0, |read| usize::from(read.shard));
        let epoch = &self.keys.shards[shard].epoch;
        let asked_at = Instant::now();
        let clock = *self.clocks[shard].lock();
        if let Some(clock) = clock.filter(|clock| asked_at - clock.asked_at < CLOCK_TRUST)
            && !self.has_met_tags.load(Relaxed)
        {
            match self.read_plainly(epoch, &reads, clock).await? {
                Some(snapshots) => return Ok(snapshots),
                None => self.expect_tags(),
            }
        }

        let mut keys = vec![epoch];
        keys.extend(reads.iter().map(|read| &read.entry));
        let call = self.redis.script(&READ, keys);
        let (millis, entries): (u64, Vec<Value>) = call.run_batch().await?;
        *self.clocks[shard].lock() = Some(ClockReading { millis, asked_at });
        let snapshot = |entry| Snapshot::new(bytes_of(entry), millis);
        Ok(entries.into_iter().map(snapshot).collect())
    }
}

fn bytes_of(value: Value) -> Option<Vec<u8>> {
    match value {
        Value::BulkString(bytes) => Some(bytes),
        _ => None,
    }
}
