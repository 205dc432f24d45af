//! Reads for how long an upstream asks its callers to pause.

use std::time::{Duration, SystemTime};

use http::header::{DATE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, StatusCode};

/// A mistaken header must not stop all calls for good.
const MAX_PAUSE: Duration = Duration::from_secs(86_400);

/// From `Retry-After` on a 429 or 503, or from gRPC's pushback. The longest of several counts.
pub(super) fn pause_in_head(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let is_refusal = [
        StatusCode::TOO_MANY_REQUESTS,
        StatusCode::SERVICE_UNAVAILABLE,
    ];
    if !is_refusal.contains(&status) {
        return grpc_pushback(headers);
    }
    // The upstream's own date spares us the difference between its clock and ours.
    let sent = headers.get(DATE).and_then(date);
    let until = |time: SystemTime| {
        time.duration_since(sent.unwrap_or_else(SystemTime::now))
            .ok()
    };
    let values = headers.get_all(RETRY_AFTER).iter();
    longest(values.filter_map(|value| number(value, 1000.0).or_else(|| until(date(value)?))))
}

/// From the headers of a trailers-only response, or from trailers.
pub(super) fn grpc_pushback(fields: &HeaderMap) -> Option<Duration> {
    let values = fields.get_all("grpc-retry-pushback-ms").iter();
    longest(values.filter_map(|value| number(value, 1.0)))
}

fn longest(pauses: impl Iterator<Item = Duration>) -> Option<Duration> {
    let pause = pauses.max().filter(|pause| !pause.is_zero())?;
    Some(pause.min(MAX_PAUSE))
}

/// Some APIs send a fraction, and a proxy may join repeated lines with commas.
fn number(value: &HeaderValue, unit_millis: f64) -> Option<Duration> {
    let numbers = value.to_str().ok()?.split(',').map(|text| {
        let number = text.trim().parse::<f64>().ok();
        number.filter(|number| number.is_finite() && *number >= 0.0)
    });
    let largest = numbers
        .into_iter()
        .try_fold(0.0, |most, next| Some(next?.max(most)))?;
    Some(Duration::from_millis((largest * unit_millis).ceil() as u64))
}

fn date(value: &HeaderValue) -> Option<SystemTime> {
    httpdate::parse_http_date(value.to_str().ok()?).ok()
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
}
