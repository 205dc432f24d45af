//! Quotas as text and in configuration.

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use redis_layers::ErrorKind;
use redis_layers::rate_limit::{Algorithm, Quota};

use super::ALGORITHMS;

#[test]
fn quotas_are_read_as_people_write_them() {
    let seconds = |limit, window| Quota::new(limit, Duration::from_secs(window));
    for (text, expected) in [
        ("100/min", Quota::per_minute(100)),
        (" 100 / Minute ", Quota::per_minute(100)),
        ("100 PER m", Quota::per_minute(100)),
        ("1_000/day;", Quota::per_day(1000)),
        ("5/s", Quota::per_second(5)),
        ("5/10 secs", seconds(5, 10)),
        ("5 per 2 hours", seconds(5, 7200)),
        ("5/month", seconds(5, 30 * 86_400)),
        ("5/250ms", Quota::new(5, Duration::from_millis(250))),
        ("0/s", Quota::per_second(0)),
        ("5/calendar day", Quota::per_calendar_day(5)),
        ("5 per Calendar_Week", Quota::per_calendar_week(5)),
        ("5/calendar-year; timezone=utc", Quota::per_calendar_year(5)),
        (
            "5 / calendar month; Time Zone = australia/perth ",
            Quota::per_calendar_month(5).time_zone("Australia/Perth"),
        ),
        ("5/s ; Burst = 9", Quota::per_second(5).burst(9)),
        (
            "5/s;algorithm=Sliding-Log;block-for=1w",
            Quota::per_second(5)
                .algorithm(Algorithm::SlidingLog)
                .block_for(Duration::from_secs(7 * 86_400)),
        ),
    ] {
        assert_eq!(text.parse::<Quota>().unwrap(), expected, "{text}");
    }
}

#[test]
fn a_wrong_quota_names_its_cause() {
    for (text, cause) in [
        ("", "such as 100/min"),
        ("100", "such as 100/min"),
        ("-1/s", "not a whole number"),
        ("1.5/s", "not a whole number"),
        ("100/60", "not a period"),
        ("100/fortnight", "not a period"),
        ("100/0s", "a window is"),
        ("1/18446744073709551615d", "a window is"),
        ("1000000000001/day", "a limit is"),
        ("1/calendar hour", "but no \"hour\""),
        ("1/year", "calendar year"),
        ("1/month; time_zone=UTC", "only a calendar quota"),
        (
            "1/calendar day; time_zone=Mars/Olympus",
            "time zone is unknown",
        ),
        ("1/calendar day; time_zone=", "time zone is unknown"),
        ("1/calendar day; burst=2", "only a token bucket"),
        (
            "1/calendar day; algorithm=sliding_log",
            "always a fixed window",
        ),
        ("1/s; brust=2", "\"brust\" is not"),
        ("1/s; burst=0", "a burst is"),
        ("1/day; burst=101", "100 days to refill"),
        ("2000000/ms", "a nanosecond"),
        ("1/s; algorithm=leaky", "choose from token_bucket"),
        (
            "1/s; algorithm=fixed_window; burst=2",
            "only a token bucket",
        ),
        ("1/s; block_for=0s", "`block_for` is"),
    ] {
        let error = text.parse::<Quota>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(cause), "{text}: {error}");
    }
    for window in [Duration::MAX, Duration::from_micros(1500)] {
        let error = Quota::new(u64::MAX, window).validate().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
    }
}

#[test]
fn configuration_holds_text_or_tables() {
    let read = toml::from_str::<BTreeMap<String, Quota>>;
    let quotas = read(
        r#"api = "100/min"
           bill = { rate = "9/calendar month", time_zone = "europe/berlin" }
           login = { rate = "5/min", algorithm = "Sliding_Log", block_for = "15min" }
           upload = { rate = "10/s", burst = 50 }"#,
    );
    let expected = [
        "100/1m",
        "9/calendar month; time_zone=Europe/Berlin",
        "5/1m; algorithm=sliding_log; block_for=15m",
        "10/1s; burst=50",
    ];
    let written = serde_json::to_value(Vec::from_iter(quotas.unwrap().into_values()));
    assert_eq!(written.unwrap(), serde_json::json!(expected));
    for (text, cause) in [
        (
            r#"a = { rate = "1/s", brust = 2 }"#,
            "unknown field `brust`",
        ),
        (r#"a = { rate = "1/s", block_for = "soon" }"#, "`block_for`"),
        (r#"a = { rate = "1/0s" }"#, "a window is"),
        (r#"a = { burst = 2 }"#, "missing field `rate`"),
        ("a = 100", "a quota such as"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_quota_reads_back_from_its_text(
        limit in 1..1_000_000u64,
        count in 1..100u64,
        unit in prop::sample::select(vec![1, 1000, 60_000, 3_600_000, 86_400_000]),
        algorithm in prop::sample::select(ALGORITHMS.to_vec()),
    ) {
        let period = Duration::from_millis(count * unit);
        let quota = Quota::new(limit, period).algorithm(algorithm).block_for(period);
        prop_assert_eq!(quota.to_string().parse::<Quota>().unwrap(), quota);
        let name = serde_json::to_string(&algorithm).unwrap();
        prop_assert_eq!(serde_json::from_str::<Algorithm>(&name).unwrap(), algorithm);
    }

    #[test]
    fn any_text_is_a_valid_quota_or_an_error(text in "([0-9]{1,21}|/|per|s|é|d|;|burst=| ){0,8}") {
        match text.parse::<Quota>() {
            Ok(quota) => prop_assert!(quota.validate().is_ok() && !quota.window().is_zero()),
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Config),
        }
    }
}

#[test]
fn a_huge_text_gives_a_short_error() {
    let huge = "x".repeat(30 << 20);
    let error = format!("5/{huge}").parse::<Quota>().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains("at most 400 bytes") && error.to_string().len() < 200);
    for field in [
        "rate",
        "burst",
        "algorithm",
        "block_for",
        "time_zone",
        &huge,
    ] {
        let mut table = serde_json::json!({ "rate": "5/calendar day" });
        table[field] = huge.as_str().into();
        let error = serde_json::from_value::<Quota>(table).unwrap_err();
        assert!(error.to_string().len() < 300);
    }
    let padded = format!("5/min{}", " ".repeat(1000));
    assert_eq!(padded.parse::<Quota>().unwrap(), Quota::per_minute(5));
}
