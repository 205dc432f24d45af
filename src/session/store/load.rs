//! Reads sessions: small ones in batches, and each large one once for all who want it.
//!
//! A script looks at a session's size before it reads it, and tells the time. A session that it has
//! lately found to be small is read with plain commands, which cost Redis half as much.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use redis::{Pipeline, Value};

use super::fields::FIELD_COST;
use super::record::{Record, unknown_format};
use crate::client::{Batch, Batcher, Coalescer, KeyName, LARGE, Redis, Script};
use crate::error::{Error, Result};
use crate::hints::{Hint, Hints};

static LOAD: Script = Script::new(lua!("session/lua/load.lua"));

/// What the sessions that one call of the script reads may cost together.
const SCRIPT_BUDGET: usize = 8 * LARGE;

/// How long a session's size and the reading of Redis's clock are relied on.
const HINT_LIFETIME: Duration = Duration::from_secs(60);

/// What the script found when it last read a small session.
#[derive(Clone, Copy)]
struct SizeHint {
    cost: usize,
    read_at: Duration,
    asked_at: Instant,
}

impl Hint for SizeHint {}

pub(crate) struct Loader {
    hints: Hints<SizeHint>,
    plain: Batcher<PlainLoads>,
    whole: Batcher<Loads>,
    summaries: Batcher<Loads>,
    large: Coalescer<Option<Record>>,
}

struct Loads {
    redis: Redis,
    reads_fields: bool,
}

/// The time, and what `load.lua` says of one key.
type Loaded = (Duration, Value, Value);

impl Loader {
    pub(crate) fn new(redis: &Redis) -> Self {
        let loads = |reads_fields| Loads {
            redis: redis.clone(),
            reads_fields,
        };
        Self {
            hints: Hints::new(),
            plain: Batcher::new(redis, PlainLoads(redis.clone())),
            whole: Batcher::new(redis, loads(true)),
            summaries: Batcher::new(redis, loads(false)),
            large: Coalescer::default(),
        }
    }

    /// `verifier` is what the caller hopes to find.
    pub(crate) async fn load(&self, key: &KeyName, verifier: &str) -> Result<Option<Record>> {
        let (hint, asked_at) = (self.hints.get(key), Instant::now());
        if let Some(hint) = hint.filter(|it| asked_at - it.asked_at < HINT_LIFETIME) {
            let group = self.plain.batch().0.server_group(key);
            let read = self.plain.submit(group, (key.clone(), hint.cost)).await?;
            // Anything else needs the exact time, or is an error that the script reports.
            if let Some(mut record) = read.filter(|record| record.verifier == verifier) {
                record.read_at = hint.read_at + hint.asked_at.elapsed();
                let cost = record.fields.cost();
                if cost > hint.cost {
                    self.note(key, Some(SizeHint { cost, ..hint }));
                }
                return Ok(Some(record));
            }
        }
        let asked_at = Instant::now();
        // Boxed, so that the future of the usual read stays small.
        let record = Box::pin(self.load_from(&self.whole, key)).await?;
        let live = record.as_ref().filter(|record| record.verifier == verifier);
        let hint = live.map(|record| SizeHint {
            cost: record.fields.cost(),
            read_at: record.read_at,
            asked_at,
        });
        self.note(key, hint);
        Ok(record)
    }

    /// For a session that may grow by much.
    pub(crate) fn forget_size(&self, key: &KeyName) {
        self.hints.set(key, None);
    }

    fn note(&self, key: &KeyName, hint: Option<SizeHint>) {
        self.hints.set(key, hint.filter(|hint| hint.cost <= LARGE));
    }

    /// Without the fields, the user and the previous verifier.
    pub(crate) async fn summary(&self, key: &KeyName) -> Result<Option<Record>> {
        self.load_from(&self.summaries, key).await
    }

    async fn load_from(&self, batcher: &Batcher<Loads>, key: &KeyName) -> Result<Option<Record>> {
        let redis = &batcher.batch().redis;
        let (now, ttl, hash) = batcher.submit(redis.batch_group(key), key.clone()).await?;
        let ttl = match ttl {
            Value::Int(-2) => return Ok(None),
            Value::Int(ttl) => Duration::from_millis(ttl.try_into().unwrap_or(0)),
            _ => return Err(unknown_format()),
        };
        match hash {
            Value::BulkString(hash) => Record::unpack(now, ttl, &hash).map(Some),
            Value::Int(cost) => {
                let (redis, hash) = (redis.clone(), key.clone());
                let read = async move {
                    let call = redis.command("HGETALL", &hash);
                    let call = call.expecting(cost.unsigned_abs() as usize);
                    let items: Vec<Vec<u8>> = call.run().await?;
                    let decode = || Record::decode(now, ttl, items.iter().map(Vec::as_slice));
                    (!items.is_empty()).then(decode).transpose()
                };
                let record = self.large.run(key, Box::pin(read)).await?;
                // The reader may have asked for the time before this caller came.
                Ok(record.map(|record| Record {
                    read_at: now,
                    ttl,
                    ..record
                }))
            }
            _ => Err(unknown_format()),
        }
    }
}

impl Batch for Loads {
    type Request = KeyName;
    type Reply = Loaded;

    const MAX_SIZE: usize = 64;

    async fn run(&self, keys: &mut [KeyName]) -> Result<Vec<Loaded>> {
        let (distinct, indexes) = distinct(keys.iter());
        let limits = (self.reads_fields).then_some((LARGE, SCRIPT_BUDGET, FIELD_COST));
        let call = self.redis.script(&LOAD, distinct.iter().copied());
        let Value::Array(reply) = call.arg(limits).run().await? else {
            return Err(Error::unexpected_reply());
        };
        let mut reply = reply.into_iter();
        let Some(Value::Int(now)) = reply.next() else {
            return Err(Error::unexpected_reply());
        };
        let now = Duration::from_micros(now.unsigned_abs());
        let loaded = Vec::from_iter(std::iter::from_fn(|| {
            Some((now, reply.next()?, reply.next()?))
        }));
        Ok(spread(loaded, &indexes))
    }
}

struct PlainLoads(Redis);

impl Batch for PlainLoads {
    /// With the session's cost.
    type Request = (KeyName, usize);
    /// Without the time. `None` for a refusal too.
    type Reply = Option<Record>;

    const MAX_SIZE: usize = 64;

    fn size(&(_, cost): &Self::Request) -> usize {
        cost
    }

    async fn run(&self, requests: &mut [Self::Request]) -> Result<Vec<Option<Record>>> {
        let (distinct, indexes) = distinct(requests.iter().map(|(key, _)| key));
        let mut pipeline = Pipeline::with_capacity(2 * distinct.len());
        for &key in &distinct {
            pipeline.cmd("HGETALL").arg(key).cmd("PTTL").arg(key);
        }
        let Some(first) = distinct.first() else {
            return Ok(Vec::new());
        };
        let replies = self.0.run_pipeline(first, &pipeline).await?;
        let record = |replies: &[Value; 2]| {
            let [Value::Array(items), Value::Int(ttl @ 0..)] = replies else {
                return None;
            };
            let items = items.iter().map(|item| match item {
                Value::BulkString(bytes) => bytes.as_slice(),
                _ => &[],
            });
            Record::decode(
                Duration::ZERO,
                Duration::from_millis(ttl.unsigned_abs()),
                items,
            )
            .ok()
        };
        Ok(spread(
            replies.as_chunks().0.iter().map(record).collect(),
            &indexes,
        ))
    }
}

/// Each key once, and for each of `keys` its index among those.
fn distinct<'a>(
    keys: impl ExactSizeIterator<Item = &'a KeyName>,
) -> (Vec<&'a KeyName>, Vec<usize>) {
    let mut distinct = Vec::with_capacity(keys.len());
    let mut known = HashMap::with_capacity(keys.len());
    let index = |key| {
        *known.entry(key).or_insert_with(|| {
            distinct.push(key);
            distinct.len() - 1
        })
    };
    let indexes = keys.map(index).collect();
    (distinct, indexes)
}

fn spread<T: Clone>(replies: Vec<T>, indexes: &[usize]) -> Vec<T> {
    if replies.len() == indexes.len() {
        return replies;
    }
    let of = |&index: &usize| replies.get(index).cloned();
    indexes.iter().map_while(of).collect()
}
