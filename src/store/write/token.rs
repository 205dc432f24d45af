//! A fill token lets its holder store a value, unless an invalidation voids the token first.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::batches::{BeginRequest, FinishRequest, SetRequest, flight_text};
use super::flight::FlightName;
use crate::client::{KeyName, Script, millis};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::keep_alive;
use crate::store::config::check_tags;
use crate::store::entry::{Entry, Query, Record};
use crate::store::format::{plain_record, room_before_body};
use crate::store::handle::Store;
use crate::store::keys::Shard;
use crate::store::read::hints::ReadHint;
use crate::store::read::local::Original;

static RENEW: Script = Script::new(lua!("store/lua/renew.lua"));

/// A larger body is uploaded with a plain command. That costs a round trip more, but a script would
/// hash each byte of it twice, at about 3 µs for each KiB.
const MAX_SCRIPTED_BODY: usize = 32 * 1024;

/// As in `finish.lua`: older variants are dropped beyond this.
const MAX_ENTRY_SIZE: usize = 4 << 20;

/// How long an upload waits for the script that puts it in place.
const UPLOAD_TTL: Duration = Duration::from_secs(60);

/// See `finish.lua`.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub(super) enum Mode {
    Release = b'r',
    Share = b's',
    Fill = b'f',
    Write = b'w',
    Set = b'p',
}

/// The name of a token, whether or not Redis has issued it.
pub(super) struct FillToken<T> {
    pub(super) store: Store<T>,
    pub(super) key: Bytes,
    partition: Bytes,
    /// The flight whose lease comes with the token. `None` for a fill that nobody waits for.
    flight: Option<FlightName>,
    id: String,
}

/// Redis's answer to the request for a token.
pub(super) struct Answer {
    pub(super) is_issued: bool,
    /// 0 if there is no entry. It is looked for only if the token has a flight.
    pub(super) entry_size: usize,
    pub(super) sent_at: Instant,
}

impl<T: Clone + Send + Sync + 'static> FillToken<T> {
    pub(super) fn new(store: &Store<T>, query: Query<'_>, flight: Option<FlightName>) -> Self {
        Self {
            store: store.clone(),
            key: Bytes::copy_from_slice(query.key),
            partition: Bytes::copy_from_slice(query.partition),
            flight,
            id: store.redis().unique_token(),
        }
    }

    fn shard(&self) -> &Shard {
        self.store.keys().shard_of(&self.key)
    }

    /// The key's fills, and the entry.
    fn keys(&self) -> [KeyName; 2] {
        let shard = self.shard();
        [
            shard.fills(&self.key),
            shard.entry(&self.key, &self.partition),
        ]
    }

    pub(super) async fn begin(&self) -> Result<Answer> {
        let (sent_at, shard) = (Instant::now(), self.shard().index);
        let request = BeginRequest {
            shard,
            keys: self.keys(),
            token: self.id.clone(),
            flight: self.flight,
        };
        let begins = &self.store.0.writer.begins;
        let reply = begins.submit(shard.into(), request).await?;
        Ok(Answer {
            is_issued: reply >= 0,
            entry_size: reply.max(!reply) as usize,
            sent_at,
        })
    }

    /// Returns when Redis says that the token is void. A lease that runs out in an outage does not
    /// end it: the token may still be valid, and those who wait in this process still want the value.
    pub(super) async fn renew_until_void(&self, mut since: Instant) {
        let is_void = &AtomicBool::new(false);
        let renew = || async move {
            let renewed = self.renew().await;
            is_void.store(matches!(renewed, Ok(false)), Relaxed);
            renewed
        };
        while !is_void.load(Relaxed) {
            keep_alive(since, self.store.0.lease, renew).await;
            since = Instant::now();
        }
    }

    async fn renew(&self) -> Result<bool> {
        let (shard, [fills, _]) = (self.shard(), self.keys());
        let keys = [&shard.epoch, &shard.purge_log, &fills];
        let call = self.store.redis().script(&RENEW, keys).arg(&self.id);
        call.arg(millis(self.store.0.lease))
            .arg(flight_text(&self.flight))
            .run()
            .await
    }

    /// Says whether the token held. Only `Mode::Release` can do without a record.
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
        let asked = store.start_read();
        // The token may be one that the invalidation would have voided.
        let is_owed = store.0.reader.arrears(shard).watch().is_some_and(|owed| {
            let stamps = stamps.iter().chain([&key_stamp]);
            !mode.is_write() && owed.may_include(stamps.map(|it| shard.suffix(it).to_owned()))
        });
        let mode = if is_owed { Mode::Release } else { mode };
        let record = record.filter(|_| !matches!(mode, Mode::Share | Mode::Release));
        let (writer, group) = (&store.0.writer, shard.index.into());
        let is_usual = |record: &&Record<T>| {
            mode == Mode::Set && stamps.is_empty() && record.bytes.len() <= MAX_SCRIPTED_BODY
        };
        let reply = match record.filter(is_usual) {
            Some(record) => {
                let request = self.set_request(record, &key_stamp);
                writer.sets.submit(group, request).await
            }
            None => {
                let request = self.request(mode, record, &stamps, &key_stamp).await?;
                writer.finishes.submit(group, request).await
            }
        };

        if mode.is_write() {
            store.forget(Some(&self.key), message);
        } else if let (Some(local), Some(asked), Some(record)) = (&store.0.local, asked, record) {
            match reply.as_ref().map(|it| (it.has_held, it.is_outdated)) {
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
                Ok((_, true)) | Err(_) => store.0.tiers.invalidate(message),
            }
        }
        let finished = reply?;
        store.publish_if(!finished.is_announced, message).await?;
        Ok(finished.has_held && !is_owed)
    }

    fn set_request(&self, record: &Record<T>, key_stamp: &KeyName) -> SetRequest {
        let ([fills, entry], [fresh, kept]) = (self.keys(), periods(record));
        (self.store.fetcher().hints).expect(&entry, record.bytes.len(), &[]);
        SetRequest {
            shard: self.shard().index,
            entry,
            fills,
            key_stamp: key_stamp.clone(),
            kept,
            record: plain_record(fresh, kept, &record.variant, &record.bytes),
        }
    }

    /// Uploads a large body first.
    async fn request(
        &self,
        mode: Mode,
        record: Option<&Record<T>>,
        stamps: &[KeyName],
        key_stamp: &KeyName,
    ) -> Result<FinishRequest> {
        let shard = self.shard();
        let mut keys = Vec::from(self.keys());
        // A write outdates every partition of its key, and the entry that has none.
        keys.extend(mode.is_write().then(|| match self.partition.is_empty() {
            true => key_stamp.clone(),
            false => shard.entry(&self.key, b""),
        }));
        let (mut body, mut room, mut others) = (Bytes::new(), 0, 0);
        let (mut fresh, mut kept, mut variant) = (0, 0, &[][..]);
        if let Some(record) = record {
            variant = &record.variant;
            [fresh, kept] = periods(record);
            if record.bytes.len() > MAX_SCRIPTED_BODY {
                room = room_before_body(variant, stamps.iter().map(|stamp| shard.suffix(stamp)));
                keys.push(Box::pin(self.upload(room, &record.bytes)).await?);
            } else {
                body = record.bytes.clone();
            }
            let hints = &self.store.fetcher().hints;
            if mode == Mode::Fill && !variant.is_empty() {
                others = hints.get(&keys[1]).as_ref().map_or(0, ReadHint::cost);
            }
            let size = record.bytes.len() + others.min(MAX_ENTRY_SIZE);
            hints.expect(&keys[1], size, &stamps[..record.tags.len()]);
        }
        keys.extend_from_slice(stamps);

        let mut head = Vec::with_capacity(128 + variant.len());
        head.extend([mode as u8, mode.is_write().into(), stamps.len() as u8]);
        for number in [room as u64, fresh, kept] {
            head.extend((number as f64).to_be_bytes());
        }
        for text in [self.id.as_bytes(), flight_text(&self.flight)] {
            head.push(text.len() as u8);
            head.extend(text);
        }
        head.extend((variant.len() as u16).to_be_bytes());
        head.extend(variant);
        Ok(FinishRequest {
            shard: shard.index,
            keys,
            head,
            body,
            others,
        })
    }

    async fn upload(&self, room: usize, body: &[u8]) -> Result<KeyName> {
        let key = self.shard().upload(&self.id);
        let call = self.store.redis().command("SET", &key);
        let call = call.arg([&vec![0; room], body].concat());
        call.arg(("PX", millis(UPLOAD_TTL))).run::<()>().await?;
        Ok(key)
    }

    /// A failure leaves the token to expire.
    pub(super) async fn release(&self) {
        let _ = self.finish(Mode::Release, None).await;
    }
}

/// For how many milliseconds the record is fresh, and kept.
fn periods<T>(record: &Record<T>) -> [u64; 2] {
    let fresh = (!record.fresh.is_zero()).then(|| millis(record.fresh));
    [
        fresh.unwrap_or(0),
        millis(record.fresh.saturating_add(record.stale)),
    ]
}

fn check<T>(record: &Record<T>) -> Result<()> {
    if record.variant.len() > usize::from(u16::MAX) {
        let message = "what tells a variant from others must be under 64 KiB";
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    // The HTTP cache may add one tag of its own.
    check_tags(record.tags.get(1..).unwrap_or_default())
}

impl Mode {
    fn is_write(self) -> bool {
        matches!(self, Self::Write | Self::Set)
    }
}
