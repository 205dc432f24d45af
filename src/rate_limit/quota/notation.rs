//! Quotas as text and in serde: `100/min; burst=20`.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::calendar::CalendarUnit;
use super::definition::{Algorithm, Quota};
use crate::error::{Error, Result};

/// Errors repeat the text, so it has to be short. The longest quota has half as much.
const MAX_TEXT: usize = 400;
const LONGEST_ERROR: usize = 4 * MAX_TEXT;

const DAY: u64 = 86_400_000;

/// Milliseconds, and the spellings in the singular.
const UNITS: [(u64, &[&str]); 7] = [
    (1, &["ms", "msec", "millisecond"]),
    (1000, &["s", "sec", "second"]),
    (60_000, &["m", "min", "minute"]),
    (3_600_000, &["h", "hr", "hour"]),
    (DAY, &["d", "day"]),
    (7 * DAY, &["w", "week"]),
    (30 * DAY, &["mo", "month"]),
];

/// A duration in the largest unit that divides it, such as `90s`. Key names hold this text.
struct Period(Duration);

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanos = self.0.as_nanos();
        for (millis, names) in UNITS[..5].iter().rev() {
            let unit = u128::from(*millis) * 1_000_000;
            if nanos > 0 && nanos.is_multiple_of(unit) {
                return write!(f, "{}{}", nanos / unit, names[0]);
            }
        }
        write!(f, "{:?}", self.0)
    }
}

impl Quota {
    /// Tells a limiter's quotas apart, in its keys and headers: `90s`, or `month` for a calendar's.
    pub(crate) fn window_name(&self) -> String {
        match self.calendar {
            Some(unit) => unit.name().to_owned(),
            None => Period(self.window).to_string(),
        }
    }
}

fn short(text: &str) -> Result<&str, String> {
    match text.trim() {
        text if text.len() <= MAX_TEXT => Ok(text),
        text => Err(format!(
            "a quota's text has at most {MAX_TEXT} bytes, not {}",
            text.len()
        )),
    }
}

fn number(text: &str) -> Result<u64, String> {
    let parsed = text.trim().replace('_', "").parse();
    parsed.map_err(|_| format!("{:?} is not a whole number", text.trim()))
}

fn period(text: &str) -> Result<Duration, String> {
    let text = short(text)?.to_ascii_lowercase();
    let (count, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let named = |unit: &str| UNITS.iter().find(|(_, names)| names.contains(&unit));
    let (millis, _) = named(unit)
        .or_else(|| named(unit.strip_suffix('s')?))
        .ok_or_else(|| {
            format!("{text:?} is not a period such as min, 10s, 500ms, 2 hours or calendar year")
        })?;
    let count = if count.is_empty() { 1 } else { number(count)? };
    Ok(Duration::from_millis(count.saturating_mul(*millis)))
}

fn calendar_unit(text: &str) -> Result<CalendarUnit, String> {
    let wanted = text.trim_matches(|it: char| it.is_whitespace() || it == '_' || it == '-');
    let found = (CalendarUnit::ALL.into_iter()).find(|unit| unit.name() == wanted);
    found.ok_or_else(|| format!("a calendar has a day, week, month and year, but no {wanted:?}"))
}

fn snake_case(text: &str) -> String {
    text.trim().to_ascii_lowercase().replace(['-', ' '], "_")
}

fn parse(text: &str) -> Result<Quota, String> {
    let text = short(text)?.to_ascii_lowercase();
    let (rate, options) = text.split_once(';').unwrap_or((&text, ""));
    let (limit, window) = rate
        .split_once('/')
        .or_else(|| rate.split_once("per"))
        .ok_or("write a limit and a window, such as 100/min")?;
    let mut quota = match window.trim_start().strip_prefix("calendar") {
        Some(unit) => Quota::per_calendar(number(limit)?, calendar_unit(unit)?),
        None => Quota::new(number(limit)?, period(window)?),
    };
    let mut given = HashMap::new();
    for option in options.split(';').filter(|text| !text.trim().is_empty()) {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let earlier = given.insert(snake_case(name), value.trim());
        if earlier.is_some_and(|earlier| earlier != value.trim()) {
            return Err(format!("{:?} has two values", name.trim()));
        }
        quota = match snake_case(name).as_str() {
            "burst" => quota.burst(number(value)?),
            "algorithm" => quota.algorithm(algorithm(value)?),
            "block_for" => quota.block_for(period(value)?),
            "time_zone" | "timezone" => quota.time_zone(value),
            name => {
                return Err(format!(
                    "{name:?} is not burst, algorithm, block_for or time_zone"
                ));
            }
        };
    }
    Ok(quota)
}

fn algorithm(text: &str) -> Result<Algorithm, String> {
    let wanted = snake_case(short(text)?);
    let found = Algorithm::ALL
        .into_iter()
        .find(|known| known.name() == wanted);
    found.ok_or_else(|| {
        let names = Algorithm::ALL.map(Algorithm::name).join(", ");
        format!("{wanted:?} is not an algorithm: choose from {names}")
    })
}

impl Algorithm {
    fn name(self) -> &'static str {
        match self {
            Self::TokenBucket => "token_bucket",
            Self::FixedWindow => "fixed_window",
            Self::SlidingLog => "sliding_log",
            Self::SlidingCounter => "sliding_counter",
        }
    }
}

/// As text in binary formats too, since that is what is read back.
impl Serialize for Algorithm {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Algorithm {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        algorithm(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// Reads `100/min`, `10 per 500ms` or `5/min; burst=2; block_for=1h`, and validates the result.
///
/// The units are `ms`, `s`, `min`, `hour`, `day`, `week` and `month`, which is 30 days. A calendar
/// quota is `1000/calendar month` or `50 per calendar day; time_zone=Asia/Tokyo`.
impl FromStr for Quota {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = short(text).map_err(Error::config)?;
        parse(text)
            .map_err(|flaw| Error::config(format!("{text:?} is not a quota: {flaw}")))?
            .validate()
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (calendar, usual_algorithm) = match self.calendar {
            Some(_) => ("calendar ", Algorithm::FixedWindow),
            None => ("", Algorithm::default()),
        };
        write!(f, "{}/{calendar}{}", self.limit, self.window_name())?;
        if let Some(zone) = self.time_zone {
            write!(f, "; time_zone={zone}")?;
        }
        if let Some(burst) = self.burst {
            write!(f, "; burst={burst}")?;
        }
        if self.algorithm != usual_algorithm {
            write!(f, "; algorithm={}", self.algorithm.name())?;
        }
        if let Some(period) = self.block_for {
            write!(f, "; block_for={}", Period(period))?;
        }
        Ok(())
    }
}

impl Serialize for Quota {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quota {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Binary formats cannot say what they hold.
        if deserializer.is_human_readable() {
            deserializer.deserialize_any(TextOrTable)
        } else {
            deserializer.deserialize_str(TextOrTable)
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    rate: String,
    burst: Option<u64>,
    algorithm: Option<Algorithm>,
    block_for: Option<String>,
    #[serde(alias = "timezone")]
    time_zone: Option<String>,
}

struct TextOrTable;

impl<'de> Visitor<'de> for TextOrTable {
    type Value = Quota;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quota such as \"100/min\", or a table with a `rate`")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quota, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Quota, A::Error> {
        // serde's own errors repeat an unknown field, or a value of the wrong type.
        let table =
            Table::deserialize(MapAccessDeserializer::new(map)).map_err(|error| {
                match error.to_string().len() {
                    ..=LONGEST_ERROR => error,
                    _ => {
                        de::Error::custom(format!("a quota's fields have at most {MAX_TEXT} bytes"))
                    }
                }
            })?;
        let wrong = |field: &str, flaw: String| de::Error::custom(format!("`{field}`: {flaw}"));
        let mut quota = parse(&table.rate).map_err(|flaw| wrong("rate", flaw))?;
        quota.burst = table.burst.or(quota.burst);
        quota.algorithm = table.algorithm.unwrap_or(quota.algorithm);
        if let Some(text) = table.block_for {
            quota = quota.block_for(period(&text).map_err(|flaw| wrong("block_for", flaw))?);
        }
        if let Some(name) = table.time_zone {
            quota = quota.time_zone(&name);
        }
        quota.validate().map_err(de::Error::custom)
    }
}
