//! Tells clients, in `Cache-Status` (RFC 9211), and metrics what the cache did.

use std::fmt;
use std::sync::Arc;

use http::{HeaderName, HeaderValue, Response};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::config::KIND;
use crate::client::Redis;
use crate::statistics::{Event, Tally};
use crate::telemetry;

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");
const IN_STRING: &AsciiSet = &CONTROLS.add(b'"').add(b'\\');

/// Why a request went to the inner service.
#[derive(Clone, Copy)]
pub(crate) enum Reason {
    UriMiss,
    VaryMiss,
    Stale,
    Request,
}

/// Why the cache was of no use, where the response does not show it.
#[derive(Clone, Copy)]
pub(crate) enum Obstacle {
    Session,
    Credentials,
    NoUser,
}

#[derive(Clone, Copy)]
pub(crate) enum CacheStatus {
    LocalHit,
    Hit,
    StaleHit,
    /// Another request's response was waited for.
    Collapsed(Reason),
    CollapsedWithoutRedis,
    Forwarded(Reason),
    NotStored(Reason, Obstacle),
    /// The response is being stored.
    Stored(Reason),
    Revalidated(Reason),
    StaleOnError(Reason),
    OnlyIfCached,
    Bypass,
    BypassFor(Obstacle),
    Method,
    RedisFailed,
}

pub(crate) struct Reporter {
    name: Arc<str>,
    identifier: String,
    hit: Option<HeaderValue>,
    tally: Arc<Tally>,
}

impl Reporter {
    pub(crate) fn new(redis: &Redis, name: &Arc<str>) -> Self {
        let identifier = match sfv::TokenRef::from_str(name) {
            Ok(token) => token.as_str().to_owned(),
            Err(_) => format!("\"{}\"", utf8_percent_encode(name, IN_STRING)),
        };
        Self {
            name: Arc::clone(name),
            tally: Tally::of(redis, KIND, name),
            hit: format!("{identifier}; {}", CacheStatus::Hit)
                .try_into()
                .ok(),
            identifier,
        }
    }

    pub(crate) fn report<B>(&self, mut response: Response<B>, outcome: CacheStatus) -> Response<B> {
        if let Some((name, value)) = self.header(outcome) {
            let _ = response.headers_mut().try_append(name, value);
        }
        response
    }

    /// Also names the request's `significant` headers, if they may be why it missed.
    pub(crate) fn report_miss<B>(
        &self,
        mut response: Response<B>,
        outcome: CacheStatus,
        significant: Option<String>,
    ) -> Response<B> {
        let (
            CacheStatus::Stored(Reason::VaryMiss) | CacheStatus::Forwarded(Reason::VaryMiss),
            Some(names),
        ) = (outcome, significant)
        else {
            return self.report(response, outcome);
        };
        let detail = format!("{}; {outcome}; detail=\"{names}\"", self.identifier);
        if let (Some((name, _)), Ok(value)) = (self.header(outcome), detail.try_into()) {
            let _ = response.headers_mut().try_append::<HeaderName>(name, value);
        }
        response
    }

    /// Counts a request, and gives the header for its response.
    pub(crate) fn header(&self, outcome: CacheStatus) -> Option<(HeaderName, HeaderValue)> {
        let metric = "redis_layers_http_cache_requests_total";
        telemetry::count(metric, &self.name, outcome.label());
        if let Some(event) = outcome.event() {
            self.tally.count(event);
        }
        let value = match outcome {
            CacheStatus::LocalHit | CacheStatus::Hit => self.hit.clone(),
            _ => format!("{}; {outcome}", self.identifier).try_into().ok(),
        };
        Some((CACHE_STATUS, value?))
    }
}

impl CacheStatus {
    /// What the dashboard counts it as. A write is neither a hit nor a miss.
    fn event(self) -> Option<Event> {
        Some(match self {
            Self::LocalHit | Self::Hit | Self::StaleHit | Self::StaleOnError(_) => Event::Hit,
            Self::Collapsed(_) => Event::Hit,
            Self::Stored(reason) | Self::Revalidated(reason) => match reason {
                Reason::UriMiss => Event::Absent,
                Reason::VaryMiss => Event::OtherVariant,
                Reason::Stale => Event::Expired,
                Reason::Request => Event::Bypassed,
            },
            Self::OnlyIfCached => Event::Absent,
            Self::Forwarded(_) => Event::NotStorable,
            Self::NotStored(_, obstacle) | Self::BypassFor(obstacle) => match obstacle {
                Obstacle::Session => Event::UsedSession,
                Obstacle::Credentials => Event::HasCredentials,
                Obstacle::NoUser => Event::NoUser,
            },
            Self::Bypass => Event::Bypassed,
            Self::RedisFailed | Self::CollapsedWithoutRedis => Event::RedisFailed,
            Self::Method => return None,
        })
    }

    fn label(self) -> &'static str {
        match self {
            Self::LocalHit => "local_hit",
            Self::Hit => "hit",
            Self::StaleHit | Self::StaleOnError(_) => "stale",
            Self::Collapsed(_) => "collapsed",
            Self::Stored(_) => "miss",
            Self::Forwarded(_) | Self::NotStored(..) | Self::OnlyIfCached => "pass",
            Self::Revalidated(_) => "revalidated",
            Self::Bypass | Self::BypassFor(_) | Self::Method => "bypass",
            Self::RedisFailed | Self::CollapsedWithoutRedis => "error",
        }
    }
}

impl fmt::Display for CacheStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LocalHit | Self::Hit => f.write_str("hit"),
            Self::StaleHit => f.write_str("hit; detail=stale"),
            Self::Collapsed(reason) => write!(f, "fwd={reason}; collapsed"),
            Self::CollapsedWithoutRedis => f.write_str("fwd=bypass; collapsed; detail=unavailable"),
            Self::Forwarded(reason) => write!(f, "fwd={reason}"),
            Self::NotStored(reason, obstacle) => write!(f, "fwd={reason}; detail={obstacle}"),
            Self::Stored(reason) => write!(f, "fwd={reason}; stored"),
            Self::Revalidated(reason) => write!(f, "fwd={reason}; fwd-status=304"),
            Self::StaleOnError(reason) => write!(f, "fwd={reason}; detail=stale-if-error"),
            Self::OnlyIfCached => f.write_str("detail=only-if-cached"),
            Self::Bypass => f.write_str("fwd=bypass"),
            Self::BypassFor(obstacle) => write!(f, "fwd=bypass; detail={obstacle}"),
            Self::Method => f.write_str("fwd=method"),
            Self::RedisFailed => f.write_str("fwd=bypass; detail=unavailable"),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UriMiss => "uri-miss",
            Self::VaryMiss => "vary-miss",
            Self::Stale => "stale",
            Self::Request => "request",
        })
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Session => "session",
            Self::Credentials => "credentials",
            Self::NoUser => "no-user",
        })
    }
}
