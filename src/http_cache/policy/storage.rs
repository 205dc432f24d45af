//! Whether a response may be stored, for whom, and for how long (RFC 9111, sections 3 and 4.2).

use std::time::{Duration, SystemTime};

use http::header::{AGE, DATE, EXPIRES, LAST_MODIFIED, SET_COOKIE};
use http::{HeaderMap, HeaderName, StatusCode};

use super::conditional::has_validator;
use super::directives::Directives;
use super::fields::{cut, date, members, seconds};

/// The options that decide what is stored, and for how long.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rules {
    pub(crate) ttl: Duration,
    pub(crate) not_found_ttl: Duration,
    pub(crate) max_ttl: Duration,
    pub(crate) max_heuristic: Option<Duration>,
    pub(crate) stale_while_revalidate: Duration,
    pub(crate) stale_if_error: Duration,
    pub(crate) revalidation_window: Duration,
    pub(crate) targeted_fields: Vec<HeaderName>,
}

/// A response, as it arrived.
pub(crate) struct Arrival<'a> {
    pub(crate) status: StatusCode,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) at: SystemTime,
    /// The time since the request was passed on.
    pub(crate) delay: Duration,
}

/// The terms on which a stored response may be reused.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Terms {
    /// It may be given to a request with credentials, or with other headers than its own had.
    pub(crate) is_public: bool,
    /// Its age when it was stored.
    pub(crate) initial_age: Duration,
    /// The age at which it goes stale.
    pub(crate) lifetime: Duration,
    pub(crate) stale_while_revalidate: Duration,
    pub(crate) stale_if_error: Duration,
    /// Not even a client can allow it to be served stale.
    pub(crate) must_revalidate: bool,
}

impl Rules {
    /// `None` if the response must not be stored. `jitter` shortens the layer's own TTLs.
    pub(crate) fn terms(
        &self,
        has_credentials: bool,
        response: &Arrival<'_>,
        jitter: impl Fn(Duration) -> Duration,
    ) -> Option<Terms> {
        let &Arrival {
            status, headers, ..
        } = response;
        let (directives, is_targeted) = self.directives(headers);
        let has_expires = !is_targeted && headers.contains_key(EXPIRES);
        let is_public = is_public(status, &directives);
        if !may_store(status, &directives)
            || sets_cookie(headers)
            || (has_credentials && !is_public)
        {
            return None;
        }

        let sent = date(headers, DATE).unwrap_or(response.at);
        let initial_age = initial_age(response, sent);
        let stated = directives.s_maxage.or(directives.max_age).or_else(|| {
            let left = date(headers, EXPIRES).and_then(|end| end.duration_since(sent).ok());
            has_expires.then(|| left.unwrap_or_default())
        });
        if stated.is_none() && !directives.public && !is_cacheable_by_default(status) {
            return None;
        }
        let lifetime = match stated.or_else(|| self.heuristic(headers, sent)) {
            _ if directives.no_cache => Duration::ZERO,
            Some(lifetime) => lifetime.min(initial_age.saturating_add(self.max_ttl)),
            None => match self.default_ttl(status) {
                Duration::ZERO => Duration::ZERO,
                ttl => initial_age.saturating_add(jitter(ttl)),
            },
        };

        let forbids_stale =
            directives.must_revalidate || directives.proxy_revalidate || directives.no_cache;
        let must_revalidate = forbids_stale || directives.s_maxage.is_some();
        // `s-maxage` forbids stale responses too, but is commonly sent with a period for them.
        let stale_period = |stated: Option<Duration>, default: Duration| match stated {
            Some(period) if !forbids_stale => period.min(self.max_ttl),
            None if !must_revalidate && !lifetime.is_zero() => default,
            _ => Duration::ZERO,
        };
        Some(Terms {
            is_public,
            initial_age,
            lifetime,
            stale_while_revalidate: stale_period(
                directives.stale_while_revalidate,
                self.stale_while_revalidate,
            ),
            stale_if_error: stale_period(directives.stale_if_error, self.stale_if_error),
            must_revalidate,
        })
    }

    /// For how long from now a response is fresh, and for how much longer it is of use.
    pub(crate) fn periods(&self, terms: &Terms, headers: &HeaderMap) -> (Duration, Duration) {
        let overdue = terms.initial_age.saturating_sub(terms.lifetime);
        let servable = terms.stale_while_revalidate.max(terms.stale_if_error);
        let mut stale = servable.saturating_sub(overdue);
        if has_validator(headers) {
            stale = stale.max(self.revalidation_window);
        }
        (terms.lifetime.saturating_sub(terms.initial_age), stale)
    }

    pub(crate) fn is_public(&self, status: StatusCode, headers: &HeaderMap) -> bool {
        is_public(status, &self.directives(headers).0)
    }

    /// The directives that count here, and whether they come from a targeted field.
    fn directives(&self, headers: &HeaderMap) -> (Directives, bool) {
        let mut general = Directives::of(headers);
        for field in &self.targeted_fields {
            if let Some(mut targeted) = Directives::targeted(headers, field) {
                targeted.add_prohibitions(headers, field);
                // A field that is often set for a whole site must not publish one user's page.
                targeted.private |= general.private;
                return (targeted, true);
            }
            general.add_prohibitions(headers, field);
        }
        (general, false)
    }

    fn heuristic(&self, headers: &HeaderMap, sent: SystemTime) -> Option<Duration> {
        let longest = self.max_heuristic?;
        let unchanged_for = sent.duration_since(date(headers, LAST_MODIFIED)?).ok()?;
        Some((unchanged_for / 10).min(longest))
    }

    fn default_ttl(&self, status: StatusCode) -> Duration {
        match status.as_u16() {
            200 | 203 | 204 => self.ttl,
            404 | 410 => self.not_found_ttl,
            _ => Duration::ZERO,
        }
    }
}

pub(crate) fn sets_cookie(fields: &HeaderMap) -> bool {
    fields.contains_key(SET_COOKIE)
}

/// Whether the status answers the request's conditions or range, and says nothing of others.
pub(crate) fn is_about_the_request(status: StatusCode) -> bool {
    matches!(status.as_u16(), 206 | 304 | 412 | 416)
}

fn may_store(status: StatusCode, directives: &Directives) -> bool {
    let is_allowed = if directives.must_understand {
        status.canonical_reason().is_some()
    } else {
        !directives.no_store
    };
    // RFC 6585 forbids storing its statuses.
    let is_never_stored = matches!(status.as_u16(), ..200 | 407 | 428 | 429 | 431 | 511);
    is_allowed && !directives.private && !is_never_stored && !is_about_the_request(status)
}

/// RFC 9110, section 15.1.
fn is_cacheable_by_default(status: StatusCode) -> bool {
    matches!(
        status.as_u16(),
        200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501
    )
}

/// Section 3.5 counts `must-revalidate` too, but personal pages often say that.
fn is_public(status: StatusCode, directives: &Directives) -> bool {
    directives.is_for_everyone()
        && !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

/// Section 4.2.3. A response without `Age` was made at its `Date`, however long that took.
fn initial_age(response: &Arrival<'_>, sent: SystemTime) -> Duration {
    let apparent = response.at.duration_since(sent).unwrap_or_default();
    let stated = members(response.headers, AGE).next();
    let stated = stated.and_then(|age| seconds(cut(age, b';').0));
    let corrected = stated.map_or(Duration::ZERO, |age| age + response.delay);
    // `Date` has no fractions of a second.
    corrected.max(Duration::from_secs(apparent.as_secs()))
}

#[cfg(test)]
mod tests {
    use super::super::headers;
    use super::*;

    const NOON: &str = "Thu, 01 Jan 2026 12:00:00 GMT";

    fn terms(has_credentials: bool, status: u16, lines: &str) -> Option<Terms> {
        let rules = Rules {
            ttl: Duration::from_secs(30),
            not_found_ttl: Duration::from_secs(5),
            max_ttl: Duration::from_secs(1000),
            max_heuristic: Some(Duration::from_secs(500)),
            stale_if_error: Duration::from_secs(7),
            targeted_fields: vec![HeaderName::from_static("cdn")],
            ..Rules::default()
        };
        let response = Arrival {
            status: StatusCode::from_u16(status).unwrap(),
            headers: &headers(&lines.replace("cc:", "cache-control:")),
            at: httpdate::parse_http_date(NOON).unwrap(),
            delay: Duration::from_secs(2),
        };
        rules.terms(has_credentials, &response, |ttl| ttl)
    }

    #[test]
    fn freshness_comes_from_the_most_specific_source() {
        let cases = [
            (200, "", Some(30)),
            (404, "", Some(5)),
            (301, "", Some(0)),
            (202, "", None),
            (500, "", None),
            (500, "cc: max-age=9", Some(9)),
            (429, "cc: max-age=9", None),
            (206, "cc: max-age=9", None),
            (200, "cc: max-age=9, s-maxage=4", Some(4)),
            (200, "cc: max-age=9999", Some(1000)),
            (200, "cc: max-age=9, no-cache", Some(0)),
            (200, "cc: max-age=9 | expires: 0", Some(9)),
            (200, "cc: max-age=9, no-store", None),
            (200, "cc: max-age=9, private", None),
            (200, "cc: max-age=9, no-store, must-understand", Some(9)),
            (599, "cc: max-age=9, must-understand", None),
            (200, "cc: public | set-cookie: a=b", None),
            (200, "expires: 0", Some(0)),
            (200, "expires: Thu, 01 Jan 2026 12:01:00 GMT", Some(60)),
            (
                200,
                "last-modified: Thu, 01 Jan 2026 11:00:00 GMT",
                Some(360),
            ),
            (
                200,
                "last-modified: Wed, 01 Jan 2025 11:00:00 GMT",
                Some(500),
            ),
            (200, "cdn: max-age=8 | cc: no-store", Some(8)),
            (200, "cdn: public | expires: 0", Some(30)),
            (200, "cdn: no-store | cc: max-age=9", None),
            (200, "cdn: no-store; | cc: max-age=9", None),
            (200, "cdn: max-age=8; private", None),
            (200, "cdn: max-age=8 | cc: private", None),
            (200, "cc: max-age=60 | age: 10, 50", Some(48)),
            (200, "cc: max-age=60 | age: -10", Some(60)),
            (
                200,
                "cc: max-age=60 | date: Thu, 01 Jan 2026 11:59:40 GMT",
                Some(40),
            ),
            (200, "date: Thu, 01 Jan 2026 11:00:00 GMT", Some(30)),
        ];
        for (status, lines, expected) in cases {
            let fresh = terms(false, status, lines)
                .map(|terms| terms.lifetime.saturating_sub(terms.initial_age).as_secs());
            assert_eq!(fresh, expected, "{status} {lines}");
        }
    }

    #[test]
    fn credentials_need_explicit_permission() {
        let cases = [
            (200, "cc: max-age=9", false),
            (200, "cc: max-age=9, must-revalidate", false),
            (200, "cc: public", true),
            (200, "cc: s-maxage=9", true),
            (401, "cc: public, max-age=9", false),
        ];
        for (status, lines, expected) in cases {
            let stored = terms(true, status, lines).is_some();
            assert_eq!(stored, expected, "{status} {lines}");
        }
    }

    #[test]
    fn a_response_can_forbid_being_served_stale() {
        let cases = [
            ("cc: max-age=9", 7),
            ("cc: max-age=0", 0),
            ("cc: s-maxage=9", 0),
            ("cc: s-maxage=9, stale-if-error=3", 3),
            ("cc: proxy-revalidate, stale-if-error=3", 0),
        ];
        for (lines, expected) in cases {
            let terms = terms(false, 200, lines).unwrap();
            assert_eq!(terms.stale_if_error.as_secs(), expected, "{lines}");
        }
    }
}
