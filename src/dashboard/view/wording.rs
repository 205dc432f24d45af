//! Numbers, times and users' bytes as text that is safe to show.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde_json::Value;

/// How much of a payload a page shows, in bytes.
const MAX_PAYLOAD: usize = 16 * 1024;
/// How much of it a table shows, in characters.
const MAX_EXCERPT: usize = 120;

/// A field of JSON whose name holds one of these, in any case and without `_` and `-`, is hidden.
const SECRET_NAMES: [&str; 9] = [
    "apikey",
    "authorization",
    "cookie",
    "credential",
    "passw",
    "privatekey",
    "secret",
    "sessionid",
    "token",
];

/// With commas between the thousands.
pub(crate) fn number(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", self::number(thousands), number % 1000),
    }
}

pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        number(count),
        if count == 1 { "" } else { "s" }
    )
}

pub(crate) fn percent(share: f64) -> String {
    match share * 100.0 {
        small if small > 0.0 && small < 1.0 => "<1%".to_owned(),
        percent => format!("{percent:.0}%"),
    }
}

pub(crate) fn bytes(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.iter().find(|(bits, _)| bytes >> bits > 0) {
        Some((bits, unit)) => format!("{:.1} {unit}", bytes as f64 / f64::from(1 << bits)),
        None => format!("{bytes} B"),
    }
}

/// To two or three digits, which is all that a glance takes in.
pub(crate) fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match seconds {
        0 if duration.is_zero() => "0 s".to_owned(),
        0 if duration.as_millis() < 10 => format!("{:.1} ms", duration.as_secs_f64() * 1e3),
        0 => format!("{} ms", duration.as_millis()),
        1..10 => format!("{:.1} s", duration.as_secs_f64()),
        10..60 => format!("{seconds} s"),
        60..3600 => format!("{minutes} min {} s", seconds % 60),
        3600..86_400 => format!("{hours} h {} min", minutes % 60),
        _ => format!("{} d {} h", number(days), hours % 24),
    }
}

/// By RFC 3339, in UTC.
pub(crate) fn timestamp(time: SystemTime) -> String {
    format!("{:.3}", Timestamp::try_from(time).unwrap_or(Timestamp::MAX))
}

pub(crate) fn relative(time: SystemTime) -> String {
    match time.elapsed() {
        Ok(ago) if ago.as_secs() == 0 => "just now".to_owned(),
        Ok(ago) => format!("{} ago", duration(ago)),
        Err(ahead) => format!("in {}", duration(ahead.duration())),
    }
}

/// Spells out the characters that would steer a terminal, or turn the text around them.
pub(crate) fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let turns = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || turns {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// As [`visible`], keeping the lines.
pub(crate) fn visible_lines(text: &str) -> String {
    Vec::from_iter(text.lines().map(visible)).join("\n")
}

/// A job, a result or a cached value, over several lines.
pub(crate) fn payload(bytes: &[u8]) -> String {
    let mut text = readable(bytes, |json| format!("{json:#}"));
    if text.len() > MAX_PAYLOAD {
        let end = (0..=MAX_PAYLOAD).rfind(|&end| text.is_char_boundary(end));
        text.truncate(end.unwrap_or(0));
        text += &format!("… ({} in all)", self::bytes(bytes.len() as u64));
    }
    text
}

/// The start of a [`payload`], on one line.
pub(crate) fn payload_excerpt(bytes: &[u8]) -> String {
    excerpt(&readable(bytes, Value::to_string))
}

pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(MAX_EXCERPT) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

pub(crate) fn is_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['_', '-'], "");
    SECRET_NAMES.iter().any(|secret| name.contains(secret))
}

fn readable(bytes: &[u8], write_json: impl Fn(&Value) -> String) -> String {
    match (serde_json::from_slice(bytes), str::from_utf8(bytes)) {
        (Ok(mut json), _) => {
            hide_secrets(&mut json, false);
            write_json(&json)
        }
        (_, Ok(text)) => text.to_owned(),
        // Secrets in another encoding could not be found, so none of it is shown.
        _ => format!(
            "({} that are not text)",
            counted(bytes.len() as u64, "byte")
        ),
    }
}

/// Numbers stay, since `tokens` is as often a count.
fn hide_secrets(json: &mut Value, is_in_secret: bool) {
    match json {
        Value::String(text) if is_in_secret => *text = "(hidden)".to_owned(),
        Value::Array(items) => (items.iter_mut()).for_each(|it| hide_secrets(it, is_in_secret)),
        Value::Object(fields) => {
            for (name, value) in fields {
                hide_secrets(value, is_in_secret || is_secret(name));
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short() {
        assert_eq!(number(1_002_030), "1,002,030");
        assert_eq!([bytes(1023), bytes(1536 << 20)], ["1023 B", "1.5 GiB"]);
        let millis = [3, 250, 1500, 61_000, 90_000_000].map(Duration::from_millis);
        let expected = ["3.0 ms", "250 ms", "1.5 s", "1 min 1 s", "1 d 1 h"];
        assert_eq!(millis.map(duration), expected);
    }

    #[test]
    fn payloads_are_bounded_and_keep_their_secrets() {
        let json = br#"{"tokens":5,"user":{"Api-Key":["k"],"name":"ada","passWord":"p"}}"#;
        assert_eq!(
            payload_excerpt(json),
            r#"{"tokens":5,"user":{"Api-Key":["(hidden)"],"name":"ada","passWord":"(hidden)"}}"#
        );
        assert_eq!(payload(b"\xff\x00"), "(2 bytes that are not text)");
        let long = payload("€".repeat(MAX_PAYLOAD).as_bytes());
        assert!(long.len() < MAX_PAYLOAD + 32 && long.ends_with("€… (48.0 KiB in all)"));
        assert_eq!(visible("a\u{1b}[2J\u{202e}é\n"), r"a\u{1b}[2J\u{202e}é\n");
    }
}
