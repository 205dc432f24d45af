//! The store itself, and lookups.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryFutureExt;

use super::config::Config;
use super::entry::{Entry, Found, Query};
use super::format::{Snapshot, StoredRecord};
use super::keys::Keys;
use super::read::local::{LocalCopies, Original, ReadStart, Tiers};
use super::read::reader::{Fetcher, Reader};
use super::write::batches::Writer;
use super::write::fill::Renewal;
use super::write::flight::Flights;
use crate::client::{KeyName, Redis};
use crate::error::Result;
use crate::lease::Grace;
use crate::runtime::Task;
use crate::shutdown::Owner;
use crate::telemetry::OperationSpan;

/// Entries that decode to `T`, which is cheap to clone. Clones of the store share its flights and
/// its local tier.
pub(crate) struct Store<T>(pub(super) Arc<Shared<T>>);

pub(super) struct Shared<T> {
    pub(super) reader: Reader,
    pub(super) writer: Writer,
    decode: Box<dyn Fn(Bytes) -> Option<T> + Send + Sync>,
    pub(super) flights: Arc<Flights<T>>,
    pub(super) local: Option<LocalCopies<T>>,
    pub(super) tiers: Arc<Tiers>,
    pub(super) lease: Duration,
    pub(super) renewals: Grace<Renewal<T>>,
    /// What spans call the pattern and this cache.
    pattern: &'static str,
    name: Box<str>,
}

/// All variants of an entry, as Redis had them.
pub(crate) struct Variants {
    snapshot: Snapshot,
    asked: Option<ReadStart>,
}

impl<T: Clone + Send + Sync + 'static> Store<T> {
    /// `pattern` is for spans, and `kind` for keys. An entry for which `decode` gives `None` counts as a miss.
    pub(crate) fn new(
        redis: &Redis,
        (pattern, kind): (&'static str, &'static str),
        name: &str,
        config: &Config,
        decode: impl Fn(Bytes) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        let keys = Arc::new(Keys::new(redis, kind, name));
        let local = config.local.as_ref();
        let tiers = redis.commons().get(&keys.channel, Tiers::default);
        Self(Arc::new(Shared {
            local: local.map(|tier| LocalCopies::new(redis, &keys.channel, tier, &tiers)),
            tiers,
            writer: Writer::new(redis, &keys, config),
            reader: Reader::new(redis, keys),
            decode: Box::new(decode),
            flights: Flights::new(config.max_wait),
            lease: config.lease,
            renewals: Renewal::grace(config.lease),
            pattern,
            name: name.into(),
        }))
    }

    /// A fresh entry from the local tier.
    pub(crate) fn local(&self, query: Query<'_>) -> Option<Entry<T>> {
        let entry = self.0.local.as_ref()?.get(query)?;
        self.span("get").end("local_hit");
        Some(entry)
    }

    /// Asks Redis, and gives the local tier a copy.
    ///
    /// `Send` is stated because inferring it can overflow the compiler's recursion limit in callers.
    pub(crate) fn get(&self, query: Query<'_>) -> impl Future<Output = Result<Found<T>>> + Send {
        self.get_from(query, self.read(query.key, query.partition))
    }

    /// The first half of [`get`](Self::get), which needs only the entry's name.
    pub(crate) fn read(
        &self,
        key: &[u8],
        partition: &[u8],
    ) -> impl Future<Output = Result<Variants>> {
        let asked = self.start_read();
        (self.0.reader.read(key, partition)).map_ok(move |snapshot| Variants { snapshot, asked })
    }

    /// The second half.
    pub(crate) fn get_from(
        &self,
        query: Query<'_>,
        reading: impl Future<Output = Result<Variants>> + Send,
    ) -> impl Future<Output = Result<Found<T>>> + Send {
        let select = move |read: Variants| self.select(query, &read.snapshot, read.asked);
        self.span("get").run_labelled(reading.map_ok(select))
    }

    /// As [`get`](Self::get) for each of `keys`, with the rest of `query`.
    pub(crate) async fn get_many(&self, keys: &[&[u8]], query: Query<'_>) -> Vec<Result<Found<T>>> {
        let (asked, reading) = (
            self.start_read(),
            self.0.reader.read_many(keys, query.partition),
        );
        let reading = self.span("get_many").run_with(reading, |span, snapshots| {
            match snapshots.iter().find_map(|it| it.as_ref().err()) {
                Some(error) => span.fail(error),
                None => span.end("ok"),
            }
        });
        let snapshots = keys.iter().zip(reading.await);
        let select = |(&key, snapshot): (_, Result<_>)| {
            Ok(self.select(Query { key, ..query }, &snapshot?, asked))
        };
        snapshots.map(select).collect()
    }

    fn select(&self, query: Query<'_>, snapshot: &Snapshot, asked: Option<ReadStart>) -> Found<T> {
        let mut found = Found {
            entry: None,
            other_variant: None,
        };
        for record in snapshot.records() {
            if !(query.selects)(record.variant) {
                (found.other_variant).get_or_insert_with(|| snapshot.share(record.variant));
                continue;
            }
            found.entry = self.decode(snapshot, &record);
            if let (Some(local), Some(asked), Some(entry)) = (&self.0.local, asked, &found.entry)
                && entry.is_fresh()
            {
                let original = Original {
                    entry: entry.clone(),
                    variant: Bytes::copy_from_slice(record.variant),
                    // The value may hold on to the whole reply.
                    size: snapshot.size(),
                    asked,
                };
                let shard = self.keys().shard_of(query.key);
                let key_stamp = shard.key_stamp(query.key);
                let suffixes = std::iter::once(shard.suffix(&key_stamp).as_bytes());
                let suffixes = suffixes.chain(record.stamps().map(|(suffix, _)| suffix));
                local.keep(query.key, query.partition, original, suffixes);
            }
            break;
        }
        found
    }

    pub(super) fn decode(
        &self,
        snapshot: &Snapshot,
        record: &StoredRecord<'_>,
    ) -> Option<Entry<T>> {
        Some(Entry {
            value: (self.0.decode)(snapshot.share(record.body))?,
            age: record.age,
            fresh: record.fresh,
        })
    }

    pub(super) fn start_read(&self) -> Option<ReadStart> {
        self.0.local.as_ref().map(LocalCopies::start_read)
    }

    /// Starts `work` now, and lets it finish even if the returned future is dropped.
    pub(crate) fn detach<R, W>(&self, work: W) -> Task<R>
    where
        R: Send + 'static,
        W: Future<Output = R> + Send + 'static,
    {
        self.redis().spawn(Owner::Cache, work)
    }
}

impl<T> Store<T> {
    pub(crate) fn span(&self, operation: &'static str) -> OperationSpan {
        OperationSpan::new(self.0.pattern, operation, &self.0.name)
    }

    pub(super) fn fetcher(&self) -> &Fetcher {
        self.0.reader.fetcher()
    }

    pub(super) fn redis(&self) -> &Redis {
        &self.fetcher().redis
    }

    /// The start of its keys' names.
    pub(crate) fn keyspace(&self) -> &KeyName {
        &self.keys().channel
    }

    pub(super) fn keys(&self) -> &Keys {
        &self.fetcher().keys
    }
}

impl<T> Clone for Store<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

debug_fields!(Store<T>, |it| name: it.keys().channel);
