//! The layer's configuration, and its defaults.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use http::response::Parts;

use super::late::OUTCOME_METRIC;
use super::records::Records;
use crate::client::{Keyspace, Redis};
use crate::error::{Error, Result};
use crate::middleware::{Key, OnFailure, Options};
use crate::telemetry;

type Predicate = Arc<dyn Fn(&Parts) -> bool + Send + Sync>;
type Fingerprint = Arc<dyn Fn(&http::request::Parts, &[u8]) -> Option<Vec<u8>> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Config {
    pub(super) redis: Redis,
    pub(super) keyspace: Keyspace,
    pub(super) records: Records,
    pub(super) options: Options,
    /// The caller, the method and the path.
    pub(super) scope: Key,
    pub(super) max_detached: Duration,
    pub(super) is_required: bool,
    pub(super) ignores_host: bool,
    pub(super) max_request_size: usize,
    pub(super) release_if: Vec<Predicate>,
    pub(super) fingerprint: Option<Fingerprint>,
    pub(super) header: Result<HeaderName>,
}

impl Config {
    pub(super) fn new(redis: &Redis, name: &str, caller: Key) -> Self {
        Self {
            redis: redis.clone(),
            keyspace: Keyspace::new(redis, "idem1", name),
            records: Records::new(redis, name),
            options: Options::new(name, Some(OnFailure::Refuse)),
            scope: caller.and(Key::method()).and(Key::path()),
            max_detached: Duration::from_secs(10 * 60),
            is_required: true,
            ignores_host: false,
            max_request_size: 1 << 20,
            release_if: Vec::new(),
            fingerprint: None,
            header: Ok(HeaderName::from_static("idempotency-key")),
        }
    }

    /// The header with the key, or the first mistake in any option.
    pub(super) fn checked_header(&self) -> Result<&HeaderName> {
        self.options.check(|| self.check())?;
        self.header.as_ref().map_err(Error::clone)
    }

    pub(super) fn check(&self) -> Result<()> {
        self.scope.check()?;
        if self.records.ttl.is_zero() || self.records.lease.is_zero() || self.max_detached.is_zero()
        {
            let message = "IdempotencyLayer: `ttl`, `lease` and `max_detached` must not be zero";
            return Err(Error::config(message));
        }
        self.header.clone().map(drop)
    }

    pub(super) fn count(&self, outcome: &'static str) {
        telemetry::count(OUTCOME_METRIC, &self.options.name, outcome);
    }
}
