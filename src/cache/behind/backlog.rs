//! The pending writes in Redis.
//!
//! Each pending key is in one of two lines: waiting, scored by the version of its oldest unflushed
//! write, or failed, scored by when. That keeps writes that the source refuses out of the
//! batches of other writes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use redis::Value;

use crate::client::{KeyName, Keyspace, Redis, Script, millis};
use crate::error::{Error, ErrorKind, Result};

static PUSH: Script = Script::new(lua!("cache/lua/behind_push.lua"));
static TAKE: Script = Script::new(lua!("cache/lua/behind_take.lua"));
static RENEW: Script = Script::new(lua!("cache/lua/behind_renew.lua"));
static SETTLE: Script = Script::new(lua!("cache/lua/behind_settle.lua"));

/// A batch ends once it has this many bytes, so that its scripts stay short.
const MAX_BATCH_SIZE: usize = 1 << 20;

/// A larger batch is not taken on a connection that small requests share.
const SMALL_BATCH_SIZE: usize = 32 << 10;

pub(super) struct Backlog {
    redis: Redis,
    writes: KeyName,
    waiting: KeyName,
    failed: KeyName,
    version: KeyName,
    lease: KeyName,
    /// The size of the last batch, as a guess at the next.
    last_size: AtomicUsize,
    /// A time that Redis told, in ms, and when that had arrived.
    clock: Mutex<Option<(u64, Instant)>>,
}

#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Line {
    Waiting = b'w',
    /// The waiting line, from its other end.
    Newest = b'n',
    Failed = b'f',
}

/// Which of a line's keys to take.
#[derive(Clone, Copy)]
pub(super) enum Cutoff {
    Present,
    OlderThan(Duration),
    Score(i64),
}

pub(super) struct TakeRequest<'a> {
    pub(super) token: &'a str,
    /// If a reply was lost, the lease may still be held under this token, and can be taken over.
    pub(super) token_before: &'a str,
    pub(super) lease: Duration,
    pub(super) batch_size: usize,
}

pub(super) struct Taken {
    /// Takes the same keys again, and none that came since.
    pub(super) cutoff: Cutoff,
    /// None if another flusher has the lease.
    pub(super) writes: Option<Vec<(String, StoredWrite)>>,
}

/// A version in decimal, a colon, and the value.
pub(super) struct StoredWrite(Bytes);

impl StoredWrite {
    pub(super) fn parts(&self) -> Result<(u64, &[u8])> {
        let colon = self.0.iter().position(|&byte| byte == b':');
        let parts = colon.and_then(|colon| {
            let version = str::from_utf8(&self.0[..colon]).ok()?.parse().ok()?;
            Some((version, &self.0[colon + 1..]))
        });
        let message = "a pending write was stored by a later release; upgrade this instance";
        parts.ok_or_else(|| Error::new(ErrorKind::UnknownFormat, message))
    }
}

impl Backlog {
    pub(super) fn new(redis: &Redis, name: &str) -> Self {
        let writes = Keyspace::new(redis, "behind1", name).key(name);
        Self {
            redis: redis.clone(),
            waiting: writes.child("waiting"),
            failed: writes.child("failed"),
            version: writes.child("version"),
            lease: writes.child("lease"),
            writes,
            last_size: AtomicUsize::new(0),
            clock: Mutex::default(),
        }
    }

    /// False if the backlog is full.
    ///
    /// A write that the network delivers after its caller has timed out would replace later ones.
    /// So Redis refuses it from that time on, and a caller who is still waiting sends it again.
    pub(super) async fn push(&self, key: &str, value: &[u8], max_backlog: usize) -> Result<bool> {
        let keys = [&self.writes, &self.waiting, &self.version];
        // A little less, since times are whole milliseconds and the deadline must come first.
        let mut patience = self.redis.timeout() * 7 / 8;
        loop {
            let deadline = (*self.clock.lock()).map_or(0, |(time, read_at)| {
                time + millis(read_at.elapsed() + patience)
            });
            let sent_at = Instant::now();
            let call = self.redis.script(&PUSH, keys).arg(key).arg(value);
            let (outcome, time): (i8, u64) = call.arg((max_backlog, deadline)).run().await?;
            *self.clock.lock() = Some((time, Instant::now()));
            if outcome >= 0 {
                return Ok(outcome == 1);
            }
            // A slow link or a long line, which the handle's timeout allows for too.
            patience = patience.max(2 * sent_at.elapsed());
        }
    }

    pub(super) async fn get(&self, key: &str) -> Result<Option<StoredWrite>> {
        let write = self.redis.command("HGET", &self.writes).arg(key);
        let write: Option<Vec<u8>> = write.run().await?;
        Ok(write.map(|write| StoredWrite(write.into())))
    }

    pub(super) async fn pending(&self) -> Result<u64> {
        self.redis.command("HLEN", &self.writes).run().await
    }

    pub(super) async fn failed(&self) -> Result<u64> {
        self.redis.command("ZCARD", &self.failed).run().await
    }

    pub(super) async fn take(
        &self,
        line: Line,
        cutoff: Cutoff,
        request: TakeRequest<'_>,
    ) -> Result<Taken> {
        let key = match line {
            Line::Waiting | Line::Newest => &self.waiting,
            Line::Failed => &self.failed,
        };
        let (highest, lowered_by) = match cutoff {
            Cutoff::Present => (String::new(), 0),
            Cutoff::OlderThan(age) => (String::new(), millis(age)),
            Cutoff::Score(score) => (score.to_string(), 0),
        };
        let mut is_small = self.last_size.load(Relaxed) < SMALL_BATCH_SIZE;
        loop {
            let size = if is_small {
                SMALL_BATCH_SIZE
            } else {
                MAX_BATCH_SIZE
            };
            let keys = [&self.writes, key, &self.version, &self.lease];
            let call = self.redis.script(&TAKE, keys);
            let call = call.arg(request.token).arg(request.token_before);
            let call = call.arg(millis(request.lease)).arg(request.batch_size);
            let call = call.arg(&highest).arg(lowered_by).arg(size).arg(is_small);
            let call = call.arg(&[line as u8]);
            let call = if is_small { call } else { call.expecting(size) };
            let (highest, batch, taken): (i64, Option<Vec<Value>>, usize) = call.run().await?;
            if is_small && taken >= size {
                is_small = false;
                continue;
            }
            self.last_size.store(taken, Relaxed);
            return Ok(Taken {
                cutoff: Cutoff::Score(highest),
                writes: batch.map(pairs).transpose()?,
            });
        }
    }

    pub(super) async fn renew(&self, token: &str, lease: Duration) -> Result<bool> {
        let call = self.redis.script(&RENEW, [&self.lease]).arg(token);
        call.arg(millis(lease)).run().await
    }

    /// Takes each key that was `written` with its version, and the `unwritten`, which count as failed.
    /// Gives the number of keys still pending, or `None` if the lease was lost.
    pub(super) async fn settle(
        &self,
        token: &str,
        written: &[(&str, u64)],
        unwritten: &[&str],
    ) -> Result<Option<u64>> {
        let keys = [&self.writes, &self.waiting, &self.failed, &self.lease];
        let mut call = self.redis.script(&SETTLE, keys).arg(token);
        for (key, version) in written {
            call = call.arg(key).arg(version);
        }
        for key in unwritten {
            call = call.arg(key).arg("");
        }
        call.run().await
    }
}

fn pairs(batch: Vec<Value>) -> Result<Vec<(String, StoredWrite)>> {
    let mut fields = batch.into_iter();
    let pair = |pair| match pair {
        (Value::BulkString(key), Value::BulkString(write)) => {
            Some((String::from_utf8(key).ok()?, StoredWrite(write.into())))
        }
        _ => None,
    };
    let pairs = std::iter::from_fn(|| fields.next().zip(fields.next())).map(pair);
    pairs
        .collect::<Option<_>>()
        .ok_or_else(Error::unexpected_reply)
}
