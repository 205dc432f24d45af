//! What a layer was told.

use std::time::Duration;

use http::HeaderName;

use super::policy::storage::Rules;
use crate::cache::store::{self, DEFAULT_JITTER, check_jitter};
use crate::client::Redis;
use crate::error::{Error, Result};
use crate::middleware::stored_response::is_per_request;
use crate::middleware::{Key, OnFailure, Options};

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) redis: Redis,
    pub(super) options: Options,
    pub(super) store: store::Options,
    pub(super) rules: Rules,
    pub(super) jitter: f64,
    pub(super) max_response_size: usize,
    pub(super) keys: Vec<Key>,
    /// With a fallback, which tells an anonymous request from a server that is set up wrongly.
    pub(super) user: Option<Key>,
    pub(super) ignores_port: bool,
    pub(super) ignored_params: Vec<String>,
    pub(super) omitted_headers: Vec<HeaderName>,
    pub(super) obeys_clients: bool,
    /// An argument that an option could not take.
    pub(super) mistake: Option<Error>,
}

impl Settings {
    pub(super) fn new(redis: &Redis, name: &str, ttl: Duration) -> Self {
        Self {
            redis: redis.clone(),
            options: Options::new(name, OnFailure::Allow),
            store: store::Options::default(),
            rules: Rules {
                ttl,
                not_found_ttl: (ttl / 2).min(Duration::from_secs(10)),
                max_ttl: Duration::from_secs(24 * 60 * 60),
                revalidation_window: Duration::from_secs(60),
                ..Rules::default()
            },
            jitter: DEFAULT_JITTER,
            max_response_size: 1024 * 1024,
            keys: Vec::new(),
            user: None,
            ignores_port: false,
            ignored_params: Vec::new(),
            omitted_headers: Vec::new(),
            obeys_clients: false,
            mistake: None,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        self.mistake.clone().map_or(Ok(()), Err)?;
        check_jitter(self.jitter)?;
        self.store.check()
    }

    pub(super) fn header_name(&mut self, option: &str, name: &str) -> Option<HeaderName> {
        let parsed = HeaderName::try_from(name.trim()).ok();
        if parsed.is_none() {
            let fix = format!("`{option}` was given {name:?}, which is not a header name");
            self.mistake = Some(Error::config(fix));
        }
        parsed
    }

    pub(super) fn omits(&self, name: &HeaderName) -> bool {
        is_per_request(name) || self.omitted_headers.contains(name)
    }
}
