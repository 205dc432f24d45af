//! A layer's configuration, and its defaults.

use std::time::Duration;

use http::HeaderName;
use http::header::SET_COOKIE;

use super::key::authority::is_report;
use super::policy::neutral::is_neutral;
use super::policy::storage::Rules;
use crate::client::Redis;
use crate::error::{Error, Result};
use crate::middleware::stored_response::is_per_request;
use crate::middleware::{Key, OnFailure, Options};
use crate::store::{self, DEFAULT_JITTER, check_jitter};

pub(crate) const KIND: &str = "http1";

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(crate) redis: Redis,
    pub(crate) options: Options,
    pub(crate) store: store::Config,
    pub(crate) rules: Rules,
    pub(crate) jitter: f64,
    pub(crate) max_response_size: usize,
    pub(crate) keys: Vec<Key>,
    pub(crate) user: Option<Key>,
    pub(crate) ignores_outer_session_use: bool,
    pub(crate) ignores_host: bool,
    pub(crate) ignores_port: bool,
    pub(crate) ignored_params: Vec<String>,
    pub(crate) ignored_headers: Vec<String>,
    pub(crate) omitted_headers: Vec<HeaderName>,
    pub(crate) obeys_clients: bool,
    /// An argument that an option could not take.
    pub(crate) mistake: Option<Error>,
}

impl Config {
    pub(crate) fn new(redis: &Redis, name: &str, ttl: Duration) -> Self {
        Self {
            redis: redis.clone(),
            options: Options::new(name, Some(OnFailure::Allow)),
            store: store::Config::default(),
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
            ignores_outer_session_use: false,
            ignores_host: false,
            ignores_port: false,
            ignored_params: Vec::new(),
            ignored_headers: Vec::new(),
            omitted_headers: Vec::new(),
            obeys_clients: false,
            mistake: None,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.mistake.clone().map_or(Ok(()), Err)?;
        check_jitter(self.jitter)?;
        self.store.check()?;
        self.all_keys().try_for_each(Key::check)?;
        let is_no_name = |pattern: &&String| {
            let start = pattern.strip_suffix('*').unwrap_or(pattern);
            pattern.is_empty() || start.contains(['*', '=', '&', '#', '?']) || start.trim() != start
        };
        let is_kept = |name: &&String| {
            matches!(name.as_str(), "authorization" | "cookie" | "host") || is_report(name)
        };
        let fix = if let Some(pattern) = self.ignored_params.iter().find(is_no_name) {
            format!(
                "`ignore_query_params` was given {pattern:?}; give each name alone, or a prefix such as `utm_*`"
            )
        } else if self.omitted_headers.contains(&SET_COOKIE) {
            "`omit_header` cannot omit `Set-Cookie`: a response that sets a cookie is never stored"
                .into()
        } else if self.ignores_outer_session_use && self.user.is_none() && self.keys.is_empty() {
            "`ignore_outer_session_use` needs `key_by_user`".into()
        } else if let Some(name) = self.ignored_headers.iter().find(is_kept) {
            format!(
                "`ignore_headers` cannot ignore {name:?}; see `key_by_user`, `ignore_host` and `ignore_port`"
            )
        } else if let Some(pattern) = self.ignored_headers.iter().find(is_no_name) {
            format!("`ignore_headers` was given {pattern:?}; a `*` can only end a prefix")
        } else if self.store.local.is_some() && !self.redis.can_subscribe() {
            "a `local_tier` on your own pool needs `subscriber_url`".into()
        } else {
            return Ok(());
        };
        Err(Error::config(fix))
    }

    pub(crate) fn all_keys(&self) -> impl Iterator<Item = &Key> {
        self.keys.iter().chain(&self.user)
    }

    /// Whether requests must agree in this header to share a response that is not public.
    pub(crate) fn is_significant(&self, header: &str) -> bool {
        let ignores = |pattern: &String| fits(pattern, header.as_bytes());
        !(is_neutral(header) || is_report(header) || self.ignored_headers.iter().any(ignores))
    }

    pub(crate) fn header_name(&mut self, option: &str, name: &str) -> Option<HeaderName> {
        let parsed = HeaderName::try_from(name.trim()).ok();
        if parsed.is_none() {
            let fix = format!("`{option}` was given {name:?}, which is not a header name");
            self.mistake = Some(Error::config(fix));
        }
        parsed
    }

    pub(crate) fn omits(&self, name: &HeaderName) -> bool {
        is_per_request(name) || self.omitted_headers.contains(name)
    }
}

/// A pattern is a name, or the start of one and a `*`.
pub(crate) fn fits(pattern: &str, name: &[u8]) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start.as_bytes()),
        None => name == pattern.as_bytes(),
    }
}
