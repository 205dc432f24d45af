//! Reads and resets a key's counters, knowing only how their names end.

use std::time::Duration;

use super::quota::{Algorithm, Quota};
use crate::client::{KeyName, Keyspace, Redis, Script, millis, unescape};
use crate::error::Result;

static INSPECT: Script = Script::new(lua!("rate_limit/lua/inspect.lua"));

const BLOCK: char = 'b';
const RATE: char = 'r';

/// What one key has used of one quota, or a block on that key. Redis does not hold the quota's
/// limit. Given by [`Inspector::counters`](crate::inspect::Inspector::counters).
#[derive(Clone, Debug)]
pub struct Counter {
    segment: Segment,
    used: Option<u64>,
    clears_after: Duration,
}

impl Counter {
    /// The quota's window, such as `1m`, or `month` for a calendar's.
    pub fn window(&self) -> &str {
        &self.segment.window
    }

    /// The route that has this quota to itself.
    pub fn route(&self) -> Option<&str> {
        self.segment.route.as_deref()
    }

    /// `None` for a block.
    pub fn algorithm(&self) -> Option<Algorithm> {
        self.segment.quota.map(|quota| quota.algorithm)
    }

    /// The units in use. `None` for a block, and for most token buckets, which have a
    /// [share](Self::share_used) instead.
    pub fn used(&self) -> Option<u64> {
        self.used
    }

    /// For a token bucket, the fraction of its limit that is in use. A burst can take it above 1.
    pub fn share_used(&self) -> Option<f64> {
        let bucket = (self.segment.quota).filter(|it| it.algorithm == Algorithm::TokenBucket)?;
        Some(self.clears_after.div_duration_f64(bucket.window))
    }

    /// The time until nothing is in use, or until the block ends.
    pub fn clears_after(&self) -> Duration {
        self.clears_after
    }
}

/// The end of the name of a counter or a block.
#[derive(Clone, Debug)]
pub(crate) struct Segment {
    letter: char,
    pub(crate) window: String,
    pub(crate) route: Option<String>,
    /// As it is stored, with any method last.
    stored_route: String,
    /// Its limit means nothing. `None` for a block.
    quota: Option<Quota>,
}

impl Segment {
    /// `None` for a limiter's other keys, and for a route that is stored as a digest.
    pub(crate) fn parse(stored: &str) -> Option<Self> {
        let text = String::from_utf8(unescape(stored)?).ok()?;
        let mut characters = text.chars();
        let (letter, rest) = (characters.next()?, characters.as_str());
        let (window, route) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let is_calendar = window.starts_with(char::is_alphabetic);
        let calendar = if is_calendar { "calendar " } else { "" };
        let quota: Quota = format!("1/{calendar}{window}").parse().ok()?;
        let mut quotas = Algorithm::ALL.into_iter().map(|it| quota.algorithm(it));
        let quota = quotas.find(|quota| quota.letter() == letter);
        (quota.is_some() || letter == BLOCK).then(|| Self {
            letter,
            window: window.to_owned(),
            route: match route.split_once(' ') {
                Some((path, method)) => Some(format!("{method} {path}")),
                None => (!route.is_empty()).then(|| route.to_owned()),
            },
            stored_route: route.to_owned(),
            quota,
        })
    }

    pub(crate) fn algorithm(&self) -> Option<Algorithm> {
        self.quota.map(|quota| quota.algorithm)
    }

    fn key(&self, base: &KeyName, letter: char) -> KeyName {
        base.child(format!("{letter}{}{}", self.window, self.stored_route))
    }
}

/// Those of the counters that are in use.
pub(crate) async fn counters(
    redis: &Redis,
    base: KeyName,
    segments: impl Iterator<Item = &str>,
) -> Result<Vec<Counter>> {
    let segments = Vec::from_iter(segments.filter_map(Segment::parse));
    if segments.is_empty() {
        return Ok(Vec::new());
    }
    let keys = |it: &Segment| [it.key(&base, it.letter), it.key(&base, RATE)];
    let mut call = redis.script(&INSPECT, &Vec::from_iter(segments.iter().flat_map(keys)));
    for segment in &segments {
        let window = segment.quota.map_or(0, |quota| millis(quota.window));
        call = call.arg((segment.letter.to_string(), window));
    }
    let readings: Vec<(u64, i64)> = call.run().await?;
    let in_use = (segments.into_iter().zip(readings)).filter(|(_, (left, _))| *left > 0);
    let counters = in_use.map(|(segment, (left, used))| Counter {
        segment,
        used: used.try_into().ok(),
        clears_after: Duration::from_millis(left),
    });
    Ok(counters.collect())
}

/// Gives the number of counters and blocks that there were. A bucket's rate expires by itself, and
/// means nothing without its bucket.
pub(crate) async fn reset(
    redis: &Redis,
    base: KeyName,
    segments: impl Iterator<Item = &str>,
) -> Result<u64> {
    let key = |stored: &str| base.with_suffix(format!(":{stored}").as_bytes());
    let keys = Vec::from_iter(segments.map(key));
    if keys.is_empty() {
        return Ok(0);
    }
    redis.command_at("UNLINK", &base).arg(keys).run().await
}

/// How the names of a key's counters start.
pub(crate) fn base_of(redis: &Redis, name: &str, key: &[u8]) -> KeyName {
    Keyspace::new(redis, "rate1", name).key(key)
}

/// As [`base_of`], for a key as it stands between the braces.
#[cfg(feature = "dashboard")]
pub(crate) fn stored_base(redis: &Redis, name: &str, part: &str) -> KeyName {
    let root = Keyspace::new(redis, "rate1", name).root();
    root.with_suffix(format!(":{{{part}}}").as_bytes())
}
