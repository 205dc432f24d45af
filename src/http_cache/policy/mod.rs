//! The rules of RFC 9111 and RFC 9110, as functions that touch neither Redis nor a clock.

pub(super) mod conditional;
pub(super) mod directives;
pub(super) mod fields;
pub(super) mod neutral;
pub(super) mod range;
pub(super) mod reuse;
pub(super) mod storage;
pub(super) mod variant;

/// Header lines, written as `name: value` and separated by ` | `.
#[cfg(test)]
fn headers(lines: &str) -> http::HeaderMap {
    let lines = lines.split(" | ").filter_map(|line| line.split_once(": "));
    let parsed = lines.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    parsed
        .collect::<Vec<(http::HeaderName, _)>>()
        .into_iter()
        .collect()
}
