//! Looks into a typed cache without the type of its values.

use bytes::Bytes;

use super::engine::{check_key, decode};
use super::options::KIND;
use crate::client::Redis;
use crate::codec::Raw;
use crate::error::Result;
use crate::store::{CacheEntry, Config, Store};

/// The entries of `key` in the given versions.
pub(crate) async fn entries(
    redis: &Redis,
    name: &str,
    key: &str,
    versions: &[Vec<u8>],
) -> Result<Vec<CacheEntry>> {
    let read = |bytes: Bytes| Some(decode(&Raw, &bytes).ok()?.map(Bytes::from));
    let store = Store::new(redis, ("cache", KIND), name, &Config::default(), read);
    let found = store.inspect(check_key(key)?.as_bytes(), versions, |entry, version| {
        let value: &Option<Bytes> = &entry.value;
        Some(CacheEntry {
            size: value.as_ref().map_or(0, Bytes::len),
            value: value.clone(),
            ..CacheEntry::of(entry, String::from_utf8_lossy(version).into_owned())
        })
    });
    found.await
}
