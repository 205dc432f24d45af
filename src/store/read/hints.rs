//! The size and tags that entries had when they were last read, for planning the next read.
//!
//! A hint that is wrong or forgotten costs time, and never gives a wrong answer.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::client::KeyName;

/// The memory for one store's hints: enough for 131,072 entries without tags.
const MAX_BYTES: u64 = 8 << 20;
const HINT_BYTES: u64 = 64;
const STAMP_BYTES: usize = 96;

/// Sets the number of shards. A hint with a thousand tags must fit in one.
const EXPECTED_HINTS: usize = 512;

#[derive(Clone, PartialEq)]
pub(crate) struct ReadHint {
    size: usize,
    tag_stamps: Option<Arc<[KeyName]>>,
}

impl ReadHint {
    pub(super) fn new(size: usize, mut tag_stamps: Vec<KeyName>) -> Self {
        tag_stamps.sort_unstable_by(|a, b| a.as_ref().cmp(b.as_ref()));
        tag_stamps.dedup();
        Self {
            size,
            tag_stamps: (!tag_stamps.is_empty()).then(|| tag_stamps.into()),
        }
    }

    pub(super) fn tag_stamps(&self) -> &[KeyName] {
        self.tag_stamps.as_deref().unwrap_or_default()
    }

    /// The bytes that a read moves.
    pub(crate) fn cost(&self) -> usize {
        (self.size).saturating_add(self.tag_stamps().len() * STAMP_BYTES)
    }
}

pub(crate) struct ReadHints {
    /// By the hash of the entry's key.
    hints: Cache<u64, ReadHint, ByMemory>,
    hasher: RandomState,
}

#[derive(Clone)]
struct ByMemory;

impl Weighter<u64, ReadHint> for ByMemory {
    fn weight(&self, _: &u64, hint: &ReadHint) -> u64 {
        HINT_BYTES + (hint.tag_stamps().len() * STAMP_BYTES) as u64
    }
}

impl ReadHints {
    pub(super) fn new() -> Self {
        Self {
            hints: Cache::with_weighter(EXPECTED_HINTS, MAX_BYTES, ByMemory),
            hasher: RandomState::new(),
        }
    }

    pub(crate) fn get(&self, entry: &KeyName) -> Option<ReadHint> {
        self.hints.get(&self.hasher.hash_one(entry))
    }

    /// An absent entry has no hint, since it can be filled with anything.
    pub(super) fn update(&self, entry: &KeyName, assumed: Option<&ReadHint>, found: ReadHint) {
        if found.size == 0 {
            if assumed.is_some() {
                self.hints.remove(&self.hasher.hash_one(entry));
            }
        } else if assumed != Some(&found) {
            self.hints.insert(self.hasher.hash_one(entry), found);
        }
    }

    /// Notes a record that this process stores, so that the first read of it is planned too.
    pub(crate) fn expect(&self, entry: &KeyName, size: usize, tag_stamps: &[KeyName]) {
        let hint = ReadHint::new(size, tag_stamps.to_vec());
        self.hints.insert(self.hasher.hash_one(entry), hint);
    }
}
