//! Hands one batch to the source.

use std::hash::{BuildHasher, RandomState};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;

use super::backlog::{Line, StoredWrite};
use super::builder::FlushConfig;
use crate::cache::engine::Engine;
use crate::cache::source::{AnyBatchWriter, AnyWrite};
use crate::cache::write::write_failed;
use crate::codec::Fidelity;
use crate::error::{Error, Result};
use crate::runtime::timeout;

/// After this many lone writes fail in a row, the source is taken to be down.
const MAX_FAILURES_IN_ROW: usize = 3;

/// What became of a batch. Writes that were not tried are in no list.
#[derive(Default)]
pub(super) struct Tally<'a> {
    /// With their versions.
    pub(super) written: Vec<(&'a str, u64)>,
    pub(super) failed: Vec<&'a str>,
    /// Left for the version of the application that wrote them.
    pub(super) deferred: Vec<&'a str>,
    /// Some of those are never flushed by this version.
    pub(super) has_lossy: bool,
    pub(super) error: Option<Error>,
}

impl<'a> Tally<'a> {
    fn note(&mut self, key: &'a str, written: Result<u64>) {
        match written {
            Ok(version) => self.written.push((key, version)),
            Err(error) => {
                self.failed.push(key);
                self.error = Some(error);
            }
        }
    }
}

/// Decodes pending writes, and calls the application's writer with them.
pub(super) struct Delivery {
    engine: Arc<Engine>,
    writer: Arc<dyn AnyBatchWriter>,
    pub(super) own_writes: OwnWrites,
    write_timeout: Duration,
    drops_unknown_fields: bool,
}

impl Delivery {
    pub(super) fn new(
        engine: &Arc<Engine>,
        writer: Arc<dyn AnyBatchWriter>,
        config: &FlushConfig,
    ) -> Self {
        Self {
            engine: Arc::clone(engine),
            writer,
            own_writes: OwnWrites::new(config.max_backlog),
            write_timeout: config.write_timeout,
            drops_unknown_fields: config.drops_unknown_fields,
        }
    }

    /// A write to which the type adds defaults is deferred once. Its own version would leave those
    /// fields in the source alone, but may be gone for good.
    pub(super) async fn write<'a>(
        &self,
        line: Line,
        stored: &'a [(String, StoredWrite)],
    ) -> Tally<'a> {
        let mut tally = Tally::default();
        let (mut keys, mut writes) = (Vec::new(), Vec::new());
        for (key, stored) in stored {
            match (self.decode(key, stored), line) {
                (Ok((_, Fidelity::Lossy)), _) => {
                    tally.deferred.push(key);
                    tally.has_lossy = true;
                }
                (Ok((_, Fidelity::Padded)), Line::Waiting | Line::Newest) => {
                    tally.deferred.push(key)
                }
                (Ok((write, _)), _) => {
                    keys.push(key.as_str());
                    writes.push(write);
                }
                (Err(error), _) => tally.note(key, Err(error)),
            }
        }
        let outcomes = self.write_all_or_each(&writes).await;
        // A writer that died before invalidating has left the old value in the cache.
        let settled =
            keys.iter()
                .zip(&writes)
                .zip(outcomes)
                .map(|((&key, write), outcome)| async move {
                    let invalidated = match outcome {
                        Ok(()) => self.engine.invalidate(key).await,
                        failed => failed,
                    };
                    (key, invalidated.map(|()| write.version))
                });
        for (key, outcome) in join_all(settled.collect::<Vec<_>>()).await {
            tally.note(key, outcome);
        }
        tally
    }

    /// One outcome for each write that was tried, in order.
    async fn write_all_or_each(&self, writes: &[AnyWrite]) -> Vec<Result<()>> {
        if writes.is_empty() {
            return Vec::new();
        }
        let outcome = self.call_writer(writes).await;
        if outcome.is_ok() || writes.len() == 1 {
            return vec![outcome; writes.len()];
        }
        // One write that the source refuses must not hold up the rest.
        let mut outcomes = Vec::new();
        let mut failures_in_row = 0;
        for write in writes.chunks(1) {
            let outcome = self.call_writer(write).await;
            failures_in_row = if outcome.is_ok() {
                0
            } else {
                failures_in_row + 1
            };
            outcomes.push(outcome);
            if failures_in_row == MAX_FAILURES_IN_ROW {
                break;
            }
        }
        outcomes
    }

    async fn call_writer(&self, writes: &[AnyWrite]) -> Result<()> {
        let limit = self.write_timeout;
        let write = AssertUnwindSafe((*self.writer).apply(writes)).catch_unwind();
        match timeout(limit, write).await {
            Ok(Ok(written)) => written.map_err(write_failed),
            Ok(Err(_)) => Err(write_failed("the writer panicked")),
            Err(_) => Err(write_failed(format!("the writer took over {limit:?}"))),
        }
    }

    pub(super) fn decode(&self, key: &str, stored: &StoredWrite) -> Result<(AnyWrite, Fidelity)> {
        let ((version, bytes), codec) = (stored.parts()?, &self.engine.config.codec);
        let value = codec.decode(bytes)?;
        let fidelity = match self.own_writes.contains(key, bytes) {
            true => Fidelity::Whole,
            false => codec.fidelity(bytes, &value),
        };
        let write = AnyWrite {
            key: key.to_owned(),
            value,
            version,
        };
        match fidelity {
            Fidelity::Lossy if self.drops_unknown_fields => Ok((write, Fidelity::Whole)),
            fidelity => Ok((write, fidelity)),
        }
    }
}

/// Bounds the memory, whatever the backlog may hold.
const MAX_REMEMBERED: usize = 65_536;

/// The last write that this process made to each key. These need no check for what another version
/// of the type may have put in them.
pub(super) struct OwnWrites {
    hasher: RandomState,
    digests: quick_cache::sync::Cache<u64, u64>,
}

impl OwnWrites {
    pub(super) fn new(max_backlog: usize) -> Self {
        let capacity = max_backlog.saturating_mul(2).clamp(1024, MAX_REMEMBERED);
        Self {
            hasher: RandomState::new(),
            digests: quick_cache::sync::Cache::new(capacity),
        }
    }

    pub(super) fn note(&self, key: &str, value: &[u8]) {
        let hasher = &self.hasher;
        (self.digests).insert(hasher.hash_one(key), hasher.hash_one(value));
    }

    pub(super) fn contains(&self, key: &str, value: &[u8]) -> bool {
        let digest = self.digests.get(&self.hasher.hash_one(key));
        digest.is_some_and(|digest| digest == self.hasher.hash_one(value))
    }
}
