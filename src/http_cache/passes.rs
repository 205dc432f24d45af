//! Hit-for-pass markers that are kept in the process while Redis is down.
//!
//! A marker, or "pass", says that a URL's response could not be stored. Requests for that URL then go
//! to the inner service without waiting for each other.

use std::time::{Duration, Instant};

use super::lookup::Lookup;
use crate::client::digest;

/// How long a pass lasts at least.
pub(super) const PASS_TTL: Duration = Duration::from_secs(10);

const MAX_PASSES: usize = 10_000;

/// When each pass was made.
pub(super) struct OfflinePasses(quick_cache::sync::Cache<String, Instant>);

impl OfflinePasses {
    pub(super) fn new() -> Self {
        Self(quick_cache::sync::Cache::new(MAX_PASSES))
    }

    pub(super) fn add(&self, lookup: &Lookup) {
        self.0.insert(name(lookup), Instant::now());
    }

    pub(super) fn has(&self, lookup: &Lookup) -> bool {
        let made = self.0.get(&name(lookup));
        made.is_some_and(|made| made.elapsed() < PASS_TTL)
    }
}

fn name(lookup: &Lookup) -> String {
    let query = lookup.query(&|_| true);
    digest([&[lookup.has_credentials.into()], query.key, query.partition].concat())
}
