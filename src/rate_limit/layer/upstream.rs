//! Reads for how long an upstream asks its callers to pause.

use std::time::{Duration, SystemTime};

use http::header::{AsHeaderName, DATE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, StatusCode};
use jiff::{SignedDuration, Timestamp};

use crate::middleware::grpc;

/// A mistaken header must not stop all calls for good.
const MAX_PAUSE: Duration = Duration::from_secs(86_400);

/// No API asks for a pause of three years, so a larger number is a Unix time: in seconds, or from a
/// thousand times that on in milliseconds.
const UNIX_SECONDS: f64 = 1e8;

const IN_MILLISECONDS: [&str; 2] = ["retry-after-ms", "x-ms-retry-after-ms"];

/// From the headers of a refusal, or from gRPC's pushback. The longest of several counts.
pub(super) fn pause_in_head(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    if !matches!(status.as_u16(), 403 | 429 | 503) {
        return grpc_pushback(headers);
    }
    // The upstream's own date spares us the difference between its clock and ours.
    let sent = texts(headers, DATE).find_map(date);
    let sent = sent.unwrap_or_else(SystemTime::now);
    let in_millis = IN_MILLISECONDS
        .into_iter()
        .flat_map(|name| texts(headers, name));
    let asked = texts(headers, RETRY_AFTER).filter_map(|text| time_until(text, sent));
    longest(asked.chain(in_millis.filter_map(number).map(millis)))
        .or_else(|| longest(resets(status, headers, sent)))
}

/// From the headers of a trailers-only response, or from trailers.
pub(super) fn grpc_pushback(fields: &HeaderMap) -> Option<Duration> {
    longest(texts(fields, grpc::PUSHBACK).filter_map(number).map(millis))
}

/// When the quotas that are used up come back. APIs name these headers in many ways, but always in
/// pairs: `X-RateLimit-Reset` and `X-RateLimit-Remaining`, or `anthropic-ratelimit-tokens-reset` and
/// its like.
fn resets(
    status: StatusCode,
    headers: &HeaderMap,
    sent: SystemTime,
) -> impl Iterator<Item = Duration> {
    let is_used_up = move |reset: &&str| {
        let remaining = reset
            .replace("reset-after", "reset")
            .replace("reset", "remaining");
        match texts(headers, remaining).find_map(number) {
            Some(remaining) => remaining < 1.0,
            None => status == StatusCode::TOO_MANY_REQUESTS,
        }
    };
    let names = headers.keys().map(HeaderName::as_str).filter(|name| {
        (name.contains("ratelimit") || name.contains("rate-limit")) && name.contains("reset")
    });
    let paired = names.filter(is_used_up).flat_map(move |name| {
        let in_millis =
            move |text| number(text).filter(|&it| it < UNIX_SECONDS && name.ends_with("-ms"));
        texts(headers, name).filter_map(move |text| {
            in_millis(text)
                .map(millis)
                .or_else(|| time_until(text, sent))
        })
    });

    // The IETF's `RateLimit: "api";r=0;t=30`.
    let items = texts(headers, "ratelimit").flat_map(|list| list.split(','));
    let listed = items.filter_map(|item| {
        let parameter = |name: &str| item.split(';').find_map(|it| it.trim().strip_prefix(name));
        parameter("t=").filter(|_| parameter("r=") == Some("0"))
    });
    paired.chain(listed.filter_map(move |text| time_until(text, sent)))
}

fn longest(pauses: impl Iterator<Item = Duration>) -> Option<Duration> {
    let pause = pauses.max().filter(|pause| !pause.is_zero())?;
    // Redis counts whole milliseconds.
    Some(millis(pause.min(MAX_PAUSE).as_nanos() as f64 / 1e6))
}

fn texts(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &str> {
    let values = headers.get_all(name).into_iter();
    values.filter_map(|value| Some(value.to_str().ok()?.trim()))
}

/// Reads seconds, a Unix time, a date, or a duration such as `6m0s`.
fn time_until(text: &str, sent: SystemTime) -> Option<Duration> {
    let until = |time: SystemTime| time.duration_since(sent).ok();
    let unix = |millis: Duration| until(SystemTime::UNIX_EPOCH.checked_add(millis)?);
    match number(text) {
        Some(seconds) if seconds < UNIX_SECONDS => Some(millis(seconds * 1000.0)),
        Some(seconds) if seconds < UNIX_SECONDS * 1000.0 => unix(millis(seconds * 1000.0)),
        Some(count) => unix(millis(count.min(1e14))),
        None => match date(text) {
            Some(time) => until(time),
            None => text.parse::<SignedDuration>().ok()?.try_into().ok(),
        },
    }
}

/// Some APIs send a fraction, and a proxy may join repeated lines with commas.
fn number(text: &str) -> Option<f64> {
    text.split(',').try_fold(0.0, |most, text| {
        let number = text.trim().parse::<f64>().ok()?;
        (number.is_finite() && number >= 0.0).then(|| number.max(most))
    })
}

fn millis(count: f64) -> Duration {
    Duration::from_millis(count.ceil() as u64)
}

fn date(text: &str) -> Option<SystemTime> {
    let by_rfc_3339 = || text.parse::<Timestamp>().ok()?.try_into().ok();
    httpdate::parse_http_date(text).ok().or_else(by_rfc_3339)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(status: u16, fields: &[(&'static str, &str)]) -> Option<u128> {
        let mut headers = HeaderMap::new();
        for (name, value) in fields {
            headers.append(*name, value.parse().unwrap());
        }
        pause_in_head(status.try_into().unwrap(), &headers).map(|pause| pause.as_millis())
    }

    #[test]
    fn a_pause_is_read_as_upstreams_write_it() {
        let sent = ("date", "Sun, 06 Nov 1994 08:49:00 GMT");
        for (value, expected) in [
            ("7", Some(7000)),
            (" 0.25 ", Some(250)),
            ("2, 5", Some(5000)),
            ("99999999999999999999999", Some(86_400_000)),
            ("Sun, 06 Nov 1994 08:49:37 GMT", Some(37_000)),
            ("Sunday, 06-Nov-94 08:49:37 GMT", Some(37_000)),
            ("Sun Nov  6 08:49:37 1994", Some(37_000)),
            ("Sun, 06 Nov 1994 08:48:00 GMT", None),
            ("784111777", Some(37_000)),
            ("784111777.5", Some(37_500)),
            ("784111777250", Some(37_250)),
            ("784111000", None),
            ("1994-11-06T09:49:37+01:00", Some(37_000)),
            ("1m30s", Some(90_000)),
            ("-5s", None),
            ("0", None),
            ("-3", None),
            ("inf", None),
            ("soon", None),
        ] {
            assert_eq!(
                millis(429, &[sent, ("retry-after", value)]),
                expected,
                "{value}"
            );
        }
        let repeated = [("retry-after", "9"), ("retry-after", "1")];
        assert_eq!(millis(503, &repeated), Some(9000));
        assert_eq!(millis(202, &repeated), None);
        assert_eq!(millis(200, &[("grpc-retry-pushback-ms", "40")]), Some(40));
        assert_eq!(millis(200, &[("grpc-retry-pushback-ms", "-1")]), None);
    }

    #[test]
    fn a_quota_that_is_used_up_pauses_until_its_reset() {
        let sent = ("date", "Sun, 06 Nov 1994 08:49:00 GMT");
        for (remaining, reset, value) in [
            ("x-ratelimit-remaining", "x-ratelimit-reset", "784111777"),
            ("x-ratelimit-remaining", "x-ratelimit-reset-after", "37.0"),
            ("x-rate-limit-remaining", "x-rate-limit-reset", "784111777"),
            ("ratelimit-remaining", "ratelimit-reset", "37"),
            (
                "x-ratelimit-remaining-tokens",
                "x-ratelimit-reset-tokens",
                "0m37s",
            ),
            (
                "anthropic-ratelimit-requests-remaining",
                "anthropic-ratelimit-requests-reset",
                "1994-11-06T08:49:37Z",
            ),
        ] {
            let pause = |status, left| millis(status, &[sent, (remaining, left), (reset, value)]);
            let pauses = [
                pause(429, "0"),
                pause(403, "0"),
                pause(403, "7"),
                pause(200, "0"),
            ];
            assert_eq!(pauses, [Some(37_000), Some(37_000), None, None], "{reset}");
        }
        let lone = [("x-ratelimit-reset", "9")];
        assert_eq!([millis(429, &lone), millis(403, &lone)], [Some(9000), None]);
        assert_eq!(millis(429, &[lone[0], ("retry-after", "2")]), Some(2000));
        assert_eq!(
            millis(429, &[("x-rate-limit-time-reset-ms", "15000")]),
            Some(15_000)
        );
        let draft = ("ratelimit", r#""day";r=5;t=900, "second"; r=0; t=2"#);
        assert_eq!(millis(429, &[draft]), Some(2000));
        assert_eq!(millis(429, &[("x-ms-retry-after-ms", "40")]), Some(40));
        assert_eq!(millis(403, &[("retry-after", "60")]), Some(60_000));
    }
}
