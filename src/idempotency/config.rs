//! The layer's configuration, and its defaults.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use http::response::Parts;

use super::records::Records;
use super::records::late::OUTCOME_METRIC;
use crate::client::{Keyspace, Redis};
use crate::error::{Error, Result};
use crate::middleware::{Key, OnFailure, Options};
use crate::telemetry;

type Predicate = Arc<dyn Fn(&Parts) -> bool + Send + Sync>;
type Fingerprint = Arc<dyn Fn(&http::request::Parts, &[u8]) -> Option<Vec<u8>> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) redis: Redis,
    pub(crate) keyspace: Keyspace,
    pub(crate) records: Records,
    pub(crate) options: Options,
    /// The caller, the method and the path.
    pub(crate) scope: Key,
    pub(crate) max_detached: Duration,
    pub(crate) is_required: bool,
    pub(crate) ignores_host: bool,
    pub(crate) max_request_size: usize,
    pub(crate) release_if: Vec<Predicate>,
    pub(crate) fingerprint: Option<Fingerprint>,
    pub(crate) header: Result<HeaderName>,
}

impl Config {
    pub(crate) fn new(redis: &Redis, name: &str, caller: Key) -> Self {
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
    pub(crate) fn checked_header(&self) -> Result<&HeaderName> {
        self.options.check(|| self.check())?;
        self.header.as_ref().map_err(Error::clone)
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.scope.check()?;
        if self.records.ttl.is_zero() || self.records.lease.is_zero() || self.max_detached.is_zero()
        {
            let message = "IdempotencyLayer: `ttl`, `lease` and `max_detached` must not be zero";
            return Err(Error::config(message));
        }
        self.header.clone().map(drop)
    }

    pub(crate) fn count(&self, outcome: &'static str) {
        telemetry::count(OUTCOME_METRIC, &self.options.name, outcome);
    }
}
