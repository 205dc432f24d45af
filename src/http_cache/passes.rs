//! Remembers which URLs are not worth waiting for, while Redis cannot.

use std::time::Duration;

use super::lookup::Lookup;
use crate::client::digest;

/// How long a pass lasts at least.
pub(super) const PASS_TTL: Duration = Duration::from_secs(10);

const MAX_PASSES: u64 = 10_000;

pub(super) struct OfflinePasses(moka::sync::Cache<String, ()>);

impl OfflinePasses {
    pub(super) fn new() -> Self {
        let passes = moka::sync::Cache::builder().max_capacity(MAX_PASSES);
        Self(passes.time_to_live(PASS_TTL).build())
    }

    pub(super) fn add(&self, lookup: &Lookup) {
        self.0.insert(name(lookup), ());
    }

    pub(super) fn has(&self, lookup: &Lookup) -> bool {
        self.0.contains_key(&name(lookup))
    }
}

fn name(lookup: &Lookup) -> String {
    let query = lookup.query(&|_| true);
    digest([&[lookup.credentials as u8], query.key, query.partition].concat())
}
