//! The last write that this process made to each key.

use std::hash::{BuildHasher, RandomState};

/// Bounds the memory, whatever the backlog may hold.
const MAX_REMEMBERED: usize = 65_536;

/// These need no check for what another version of the type may have put in them.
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
