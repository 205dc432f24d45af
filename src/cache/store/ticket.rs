//! A fill's standing in Redis: the right to store unless an invalidation comes first.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::format::Snapshot;
use super::keys::Shard;
use super::local::Original;
use super::options::check_tags;
use super::{Entry, Query, Record, Store};
use crate::client::{KeyName, Script, millis};
use crate::error::{Error, ErrorKind, Result};

static CLAIM: Script = Script::new(concat!(
    include_str!("common.lua"),
    include_str!("claim.lua")
));
static RENEW: Script = Script::new(concat!(
    include_str!("common.lua"),
    include_str!("renew.lua")
));
static FINISH: Script = Script::new(concat!(
    include_str!("common.lua"),
    include_str!("finish.lua")
));

/// See `finish.lua`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Release,
    Share,
    Fill,
    Write,
    Set,
}

/// Names a ticket, whether or not Redis has issued it.
pub(super) struct Ticket<T> {
    pub(super) store: Store<T>,
    pub(super) key: Bytes,
    partition: Bytes,
    /// Empty if the ticket excludes nobody.
    flight: String,
    token: String,
}

pub(super) struct Claim {
    pub(super) is_issued: bool,
    pub(super) snapshot: Snapshot,
    pub(super) sent_at: Instant,
}

impl<T: Send + Sync + 'static> Ticket<T> {
    pub(super) fn new(store: &Store<T>, query: Query<'_>, flight: &str) -> Self {
        Self {
            store: store.clone(),
            key: Bytes::copy_from_slice(query.key),
            partition: Bytes::copy_from_slice(query.partition),
            flight: flight.to_owned(),
            token: store.redis().unique_token(),
        }
    }

    fn shard(&self) -> &Shard {
        self.store.keys().shard_of(&self.key)
    }

    fn keys(&self) -> [KeyName; 4] {
        let shard = self.shard();
        [
            shard.epoch.clone(),
            shard.purge_log.clone(),
            shard.fills(&self.key),
            shard.entry(&self.key, &self.partition),
        ]
    }

    pub(super) async fn claim(&self) -> Result<Claim> {
        let sent_at = Instant::now();
        let call = self.store.redis().script(&CLAIM, &self.keys());
        let call = call.arg(&self.token).arg(millis(self.store.0.lease));
        let (is_issued, now, entry) = call.arg(&self.flight).run().await?;
        Ok(Claim {
            is_issued,
            snapshot: Snapshot::new(entry, now),
            sent_at,
        })
    }

    /// Returns when Redis says that the ticket is void.
    pub(super) async fn renew_until_void(&self) {
        let lease = millis(self.store.0.lease);
        loop {
            tokio::time::sleep(Duration::from_millis(lease / 4)).await;
            let call = self.store.redis().script(&RENEW, &self.keys()[..3]);
            let renewed = call.arg(&self.token).arg(lease).arg(&self.flight).run();
            if let Ok(false) = renewed.await {
                return;
            }
        }
    }

    /// Says whether the ticket held. Only `Mode::Release` can do without a record.
    pub(super) async fn finish(&self, mode: Mode, record: Option<&Record<T>>) -> Result<bool> {
        let (store, shard) = (&self.store, self.shard());
        let key_stamp = shard.key_stamp(&self.key);
        let message = shard.suffix(&key_stamp);
        let mut stamps = Vec::new();
        if let Some(record) = record {
            check(record)?;
            stamps.extend(record.tags.iter().map(|tag| shard.tag_stamp(tag)));
            stamps.extend((!self.partition.is_empty()).then(|| key_stamp.clone()));
        }
        let record = record.filter(|_| mode != Mode::Share);
        let mut keys = Vec::from(self.keys());
        keys.extend_from_slice(&stamps);

        let mut call = (store.redis().script(&FINISH, &keys))
            .arg(&self.token)
            .arg(&self.flight)
            .arg(mode.name())
            .arg(&store.keys().channel)
            .arg(message);
        if let Some(record) = record {
            let fresh = if record.fresh.is_zero() {
                0
            } else {
                millis(record.fresh)
            };
            call = call
                .arg(fresh)
                .arg(millis(record.fresh.saturating_add(record.stale)))
                .arg(&*record.variant)
                .arg(&*record.bytes);
            if !record.tags.is_empty() {
                store.reader().expect_tags();
            }
        }
        let asked = store.moment();
        let reply: Result<(bool, bool)> = call.run().await;

        if mode == Mode::Write || mode == Mode::Set {
            store.forget(Some(&self.key), message);
        } else if let (Some(local), Some(asked), Some(record)) = (&store.0.local, asked, record) {
            match reply {
                Ok((true, false)) if !record.fresh.is_zero() => {
                    let original = Original {
                        entry: Entry::new(record),
                        variant: record.variant.clone(),
                        size: record.bytes.len() + record.variant.len(),
                        asked,
                    };
                    let stamps = stamps.iter().chain([&key_stamp]);
                    let suffixes = stamps.map(|stamp| shard.suffix(stamp).as_bytes());
                    local.keep(&self.key, &self.partition, original, suffixes);
                }
                Ok((_, false)) => {}
                Ok((_, true)) | Err(_) => local.invalidate(message),
            }
        }
        reply.map(|(held, _)| held)
    }

    /// A failure leaves the ticket to expire.
    pub(super) async fn release(&self) {
        let _ = self.finish(Mode::Release, None).await;
    }
}

fn check<T>(record: &Record<T>) -> Result<()> {
    if record.variant.len() > usize::from(u16::MAX) {
        let message = "what tells a variant from others must be under 64 KiB";
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    check_tags(&record.tags)
}

impl Mode {
    fn name(self) -> &'static str {
        match self {
            Self::Release => "release",
            Self::Share => "share",
            Self::Fill => "fill",
            Self::Write => "write",
            Self::Set => "set",
        }
    }
}
