//! Reads entries: small ones in batches, and each large one once for all who want it.
//!
//! A batch must not fetch more bytes than it planned for. So an entry whose size this process has
//! seen is fetched with a plain MGET, and any other by a script that looks at its size first.
//!
//! The epoch and the stamps need not be read at the same moment as the entry. Their values never
//! repeat, so one that still matches was not invalidated before the read began.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashMapExt};
use futures_util::FutureExt;
use futures_util::future::{Either, Ready, join_all, ok};
use parking_lot::Mutex;
use redis::Value;

use super::hints::ReadHint;
use crate::client::{
    Arrears, Batch, Batcher, Coalescer, KeyName, LARGE, Owed, Redis, Script, bytes_of,
};
use crate::error::{Error, Result};
use crate::hints::Hints;
use crate::store::format::Snapshot;
use crate::store::keys::{Keys, Shard};
use crate::store::write::invalidate::{Purges, arrears};

static READ: Script = Script::new(lua!("store/lua/read.lua"));

/// MGET does not tell the time, so a reading of Redis's clock is carried forward for this long.
const CLOCK_TRUST: Duration = Duration::from_secs(1);

/// The bytes of entries that one call of the script returns.
const SCRIPT_BUDGET: usize = 4 * LARGE;

pub(crate) struct Reader {
    batcher: Batcher<Fetcher>,
    alone: Coalescer<Snapshot>,
    arrears: Box<[Arc<Arrears<Purges>>]>,
}

pub(crate) struct Fetcher {
    pub(crate) redis: Redis,
    pub(crate) keys: Arc<Keys>,
    pub(crate) hints: Hints<ReadHint>,
    clocks: Box<[Mutex<Option<ClockReading>>]>,
}

#[derive(Clone)]
pub(crate) struct Read {
    shard: u16,
    entry: KeyName,
    /// The one stamp whose name is known beforehand. Only partitions have it.
    key_stamp: Option<KeyName>,
    hint: Option<ReadHint>,
}

#[derive(Clone)]
pub(crate) enum Fetched {
    Whole(Snapshot),
    /// It would have made its batch too large.
    LeftOut(Box<Read>),
}

#[derive(Clone, Copy)]
struct ClockReading {
    millis: u64,
    /// Earlier than the reading itself, so that entries seem older rather than younger.
    asked_at: Instant,
}

impl Reader {
    pub(crate) fn new(redis: &Redis, keys: Arc<Keys>) -> Self {
        let arrears = arrears(redis, &keys);
        let fetcher = Fetcher {
            redis: redis.clone(),
            clocks: keys.shards.iter().map(|_| Mutex::default()).collect(),
            hints: Hints::new(),
            keys,
        };
        Self {
            batcher: Batcher::new(redis, fetcher),
            alone: Coalescer::default(),
            arrears,
        }
    }

    pub(crate) fn fetcher(&self) -> &Fetcher {
        self.batcher.batch()
    }

    pub(crate) fn arrears(&self, shard: &Shard) -> &Arc<Arrears<Purges>> {
        &self.arrears[usize::from(shard.index)]
    }

    /// The entry's valid records, or none if an invalidation that is owed may cover one.
    pub(crate) async fn read(&self, key: &[u8], partition: &[u8]) -> Result<Snapshot> {
        let shard = self.fetcher().keys.shard_of(key);
        let owed = self.arrears(shard).watch();
        let snapshot = match self.fetch(shard, key, partition, Batcher::submit).await? {
            Fetched::Whole(snapshot) => snapshot,
            Fetched::LeftOut(read) => self.read_large(read).boxed().await?,
        };
        Ok(unless_owed(snapshot, owed, shard, key))
    }

    /// As [`read`](Self::read) for each key, without a future of its own for each.
    pub(crate) async fn read_many(
        &self,
        keys: &[&[u8]],
        partition: &[u8],
    ) -> Vec<Result<Snapshot>> {
        let mut fetches = Vec::with_capacity(keys.len());
        for &key in keys {
            let shard = self.fetcher().keys.shard_of(key);
            let owed = self.arrears(shard).watch();
            let fetch = self.fetch(shard, key, partition, Batcher::submit_now);
            fetches.push((shard, key, owed, fetch));
        }
        let (mut snapshots, mut large) = (Vec::with_capacity(keys.len()), Vec::new());
        for (index, (shard, key, owed, fetch)) in fetches.into_iter().enumerate() {
            let finish = move |snapshot| unless_owed(snapshot, owed, shard, key);
            snapshots.push(fetch.await.map(|fetched| match fetched {
                Fetched::Whole(snapshot) => finish(snapshot),
                Fetched::LeftOut(read) => {
                    let reading = async move { (index, self.read_large(read).await.map(finish)) };
                    large.push(reading.boxed());
                    Snapshot::default()
                }
            }));
        }
        for (index, snapshot) in join_all(large).await {
            snapshots[index] = snapshot;
        }
        snapshots
    }

    fn fetch<'a, F: Future<Output = Result<Fetched>>>(
        &'a self,
        shard: &Shard,
        key: &[u8],
        partition: &[u8],
        submit: impl FnOnce(&'a Batcher<Fetcher>, u64, Read) -> F,
    ) -> Either<Ready<Result<Fetched>>, F> {
        let entry = shard.entry(key, partition);
        let read = Read {
            shard: shard.index,
            key_stamp: (!partition.is_empty()).then(|| shard.key_stamp(key)),
            hint: self.fetcher().hints.get(&entry),
            entry,
        };
        if read.size() > LARGE {
            return Either::Left(ok(Fetched::LeftOut(Box::new(read))));
        }
        let group = 2 * u64::from(shard.index) + u64::from(read.hint.is_some());
        Either::Right(submit(&self.batcher, group, read))
    }

    async fn read_large(&self, read: Box<Read>) -> Result<Snapshot> {
        let (entry, batcher) = (read.entry.clone(), self.batcher.clone());
        let fetch = async move { batcher.batch().fetch_alone(&read).await };
        self.alone.run(&entry, fetch.boxed()).await
    }
}

fn unless_owed(
    snapshot: Snapshot,
    owed: Option<Owed<'_, Purges>>,
    shard: &Shard,
    key: &[u8],
) -> Snapshot {
    let is_owed = owed.is_some_and(|owed| {
        let stamps = snapshot.records().flat_map(|record| record.stamps());
        let tags = stamps.map(|(suffix, _)| String::from_utf8_lossy(suffix).into_owned());
        owed.may_include(tags.chain([shard.key_suffix(key)]))
    });
    if is_owed {
        Snapshot::default()
    } else {
        snapshot
    }
}

impl Read {
    fn size(&self) -> usize {
        self.hint.as_ref().map_or(0, ReadHint::cost)
    }

    fn stamps(&self) -> impl Iterator<Item = &KeyName> {
        let tags = self.hint.iter().flat_map(ReadHint::tag_stamps);
        self.key_stamp.iter().chain(tags)
    }
}

/// The keys of one call, each once: first the entries, then the epoch and the stamps.
struct Wanted<'a> {
    keys: Vec<&'a KeyName>,
    /// By what follows the epoch's name, with which all of them begin.
    positions: HashMap<&'a [u8], usize>,
    /// One read for each entry.
    reads: Vec<&'a Read>,
    epoch: &'a KeyName,
}

impl<'a> Wanted<'a> {
    fn new(epoch: &'a KeyName, reads: &'a [Read]) -> Self {
        let mut wanted = Self {
            keys: Vec::with_capacity(2 * reads.len() + 1),
            positions: HashMap::with_capacity(2 * reads.len() + 1),
            reads: Vec::with_capacity(reads.len()),
            epoch,
        };
        for read in reads {
            if wanted.add(&read.entry) {
                wanted.reads.push(read);
            }
        }
        wanted.add(epoch);
        for stamp in reads.iter().flat_map(Read::stamps) {
            wanted.add(stamp);
        }
        wanted
    }

    fn add(&mut self, key: &'a KeyName) -> bool {
        let (suffix, next) = (self.suffix(key), self.keys.len());
        let is_new = *self.positions.entry(suffix).or_insert(next) == next;
        self.keys.extend(is_new.then_some(key));
        is_new
    }

    fn suffix<'k>(&self, key: &'k KeyName) -> &'k [u8] {
        &key.as_ref()[self.epoch.as_ref().len()..]
    }
}

impl Fetcher {
    fn clock(&self, shard: u16) -> Option<ClockReading> {
        let clock = *self.clocks[usize::from(shard)].lock();
        clock.filter(|clock| clock.asked_at.elapsed() < CLOCK_TRUST)
    }

    fn wanted<'a>(&'a self, shard: u16, reads: &'a [Read]) -> Wanted<'a> {
        Wanted::new(&self.keys.shards[usize::from(shard)].epoch, reads)
    }

    async fn fetch_alone(&self, read: &Read) -> Result<Snapshot> {
        let clock = match self.clock(read.shard) {
            Some(clock) => clock,
            None => {
                let nothing = self.wanted(read.shard, &[]);
                self.by_script(read.shard, &nothing).await?.0
            }
        };
        let wanted = self.wanted(read.shard, std::slice::from_ref(read));
        let call = self.redis.command_at("MGET", wanted.epoch);
        let values = call.arg(&wanted.keys).expecting(read.size()).run().await?;
        match self.check(&wanted, values, clock).await?.pop() {
            Some(Fetched::Whole(snapshot)) => Ok(snapshot),
            _ => Err(Error::unexpected_reply()),
        }
    }

    async fn by_script(&self, shard: u16, wanted: &Wanted<'_>) -> Result<(ClockReading, Value)> {
        let asked_at = Instant::now();
        let call = self.redis.script(&READ, wanted.keys.iter().copied());
        let call = call.arg((wanted.reads.len(), LARGE, SCRIPT_BUDGET));
        let (millis, values) = call.run().await?;
        let clock = ClockReading { millis, asked_at };
        *self.clocks[usize::from(shard)].lock() = Some(clock);
        Ok((clock, values))
    }

    /// Gives each entry without its invalid records. Tags that it was not known to have cost a
    /// second round trip, and are remembered.
    async fn check(
        &self,
        wanted: &Wanted<'_>,
        values: Value,
        clock: ClockReading,
    ) -> Result<Vec<Fetched>> {
        let mut values = items(values, wanted.keys.len())?;
        let now = clock.millis + clock.asked_at.elapsed().as_millis() as u64;
        let small = values.split_off(wanted.reads.len());
        let fetched_value = |suffix: &[u8]| {
            let position = wanted
                .positions
                .get(suffix)?
                .checked_sub(wanted.reads.len())?;
            Some(bytes_of(&small[position]))
        };
        let epoch = fetched_value(b"").flatten();

        let mut fetched = Vec::with_capacity(values.len());
        let mut missing: HashMap<Vec<u8>, Option<Vec<u8>>> = HashMap::new();
        for (&read, value) in wanted.reads.iter().zip(values) {
            let entry = match value {
                Value::BulkString(entry) => entry,
                Value::Int(size) => {
                    let hint = ReadHint::new(size.unsigned_abs() as usize, Vec::new());
                    (self.hints).update(&read.entry, read.hint.as_ref(), hint.clone());
                    let hint = Some(hint);
                    fetched.push(Fetched::LeftOut(Box::new(Read {
                        hint,
                        ..read.clone()
                    })));
                    continue;
                }
                _ => Vec::new(),
            };
            let size = entry.len();
            let (mut snapshot, mut tags) = (Snapshot::new(entry, epoch, now), Vec::new());
            let key_stamp = read.key_stamp.as_ref().map(|key| wanted.suffix(key));
            snapshot.retain_stamped(|suffix, stamp| {
                if Some(suffix) != key_stamp {
                    tags.push(wanted.epoch.with_suffix(suffix));
                }
                let value = fetched_value(suffix);
                if value.is_none() {
                    missing.insert(suffix.to_vec(), None);
                }
                value.is_none_or(|value| value == Some(stamp))
            });
            (self.hints).update(&read.entry, read.hint.as_ref(), ReadHint::new(size, tags));
            fetched.push(Fetched::Whole(snapshot));
        }
        if missing.is_empty() {
            return Ok(fetched);
        }
        let keys = Vec::from_iter(missing.keys().map(|it| wanted.epoch.with_suffix(it)));
        let values = self.redis.command_at("MGET", wanted.epoch).arg(&keys).run();
        let values = items(Box::pin(values).await?, keys.len())?;
        for (known, value) in missing.values_mut().zip(&values) {
            *known = bytes_of(value).map(<[u8]>::to_vec);
        }
        for each in &mut fetched {
            if let Fetched::Whole(snapshot) = each {
                snapshot.retain_stamped(|suffix, stamp| {
                    (missing.get(suffix)).is_none_or(|value| value.as_deref() == Some(stamp))
                });
            }
        }
        Ok(fetched)
    }
}

impl Batch for Fetcher {
    type Request = Read;
    type Reply = Fetched;

    const MAX_SIZE: usize = 128;

    fn size(read: &Read) -> usize {
        read.size()
    }

    async fn run(&self, reads: &mut [Read]) -> Result<Vec<Fetched>> {
        let Some(first) = reads.first() else {
            return Ok(Vec::new());
        };
        let wanted = self.wanted(first.shard, reads);
        let (clock, values) = match self.clock(first.shard) {
            Some(clock) if first.hint.is_some() => {
                let call = self.redis.command_at("MGET", wanted.epoch);
                (clock, call.arg(&wanted.keys).run().await?)
            }
            _ => self.by_script(first.shard, &wanted).await?,
        };
        let fetched = self.check(&wanted, values, clock).await?;
        if fetched.len() == reads.len() {
            return Ok(fetched);
        }
        let of = |read: &Read| {
            fetched
                .get(*wanted.positions.get(wanted.suffix(&read.entry))?)
                .cloned()
        };
        Ok(reads.iter().filter_map(of).collect())
    }
}

fn items(reply: Value, count: usize) -> Result<Vec<Value>> {
    match reply {
        Value::Array(items) if items.len() == count => Ok(items),
        _ => Err(Error::unexpected_reply()),
    }
}
