//! Numbers, times and users' bytes as text that is safe to show.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::de::IgnoredAny;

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
    let mut text = readable(bytes, Layout::Indented);
    if text.len() > MAX_PAYLOAD {
        let end = (0..=MAX_PAYLOAD).rfind(|&end| text.is_char_boundary(end));
        text.truncate(end.unwrap_or(0));
        text += &format!("… ({} in all)", self::bytes(bytes.len() as u64));
    }
    text
}

/// The start of a [`payload`], on one line.
pub(crate) fn payload_excerpt(bytes: &[u8]) -> String {
    excerpt(&readable(bytes, Layout::OneLine))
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

fn readable(bytes: &[u8], layout: Layout) -> String {
    match str::from_utf8(bytes) {
        Ok(json) if serde_json::from_str::<IgnoredAny>(json).is_ok() => lay_out(json, layout),
        Ok(text) => text.to_owned(),
        // Secrets in another encoding could not be found, so none of it is shown.
        Err(_) => format!(
            "({} that are not text)",
            counted(bytes.len() as u64, "byte")
        ),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Indented,
    OneLine,
}

/// Spaces valid JSON anew, and hides its secrets. Parsing it would round numbers, sort the fields
/// and drop repeated ones. Numbers stay even in a secret, since `tokens` is as often a count.
fn lay_out(json: &str, layout: Layout) -> String {
    let (mut out, mut tokens) = (String::new(), tokens_of(json).peekable());
    // For each open bracket, whether all inside it is secret.
    let (mut open, mut is_in_secret) = (Vec::new(), false);
    let new_line = |out: &mut String, depth: usize| {
        if layout == Layout::Indented {
            *out += &format!("\n{}", "  ".repeat(depth));
        }
    };
    while let Some(token) = tokens.next().filter(|_| out.len() <= MAX_PAYLOAD) {
        match token {
            "{" | "[" => {
                out += token;
                match tokens.next_if(|next| matches!(*next, "}" | "]")) {
                    Some(end) => out += end,
                    None => {
                        open.push(is_in_secret);
                        new_line(&mut out, open.len());
                    }
                }
            }
            "}" | "]" => {
                open.pop();
                new_line(&mut out, open.len());
                out += token;
            }
            "," => {
                is_in_secret = open.last() == Some(&true);
                out += token;
                new_line(&mut out, open.len());
            }
            ":" if layout == Layout::Indented => out += ": ",
            name if tokens.peek() == Some(&":") => {
                let decoded = serde_json::from_str::<String>(name);
                is_in_secret |= is_secret(decoded.as_deref().unwrap_or(name));
                out += name;
            }
            text if is_in_secret && text.starts_with('"') => out += "\"(hidden)\"",
            other => out += other,
        }
    }
    out
}

/// The brackets, separators, strings and other values of valid JSON.
fn tokens_of(mut json: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        json = json.trim_ascii_start();
        let length = match json.as_bytes() {
            [] => return None,
            [b'{' | b'}' | b'[' | b']' | b',' | b':', ..] => 1,
            [b'"', rest @ ..] => {
                let mut is_escaped = false;
                let is_end = |&byte: &u8| {
                    let is_end = byte == b'"' && !is_escaped;
                    is_escaped = byte == b'\\' && !is_escaped;
                    is_end
                };
                rest.iter().position(is_end)? + 2
            }
            _ => json.find([',', ']', '}']).unwrap_or(json.len()),
        };
        let token;
        (token, json) = json.split_at(length);
        Some(token.trim_ascii_end())
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    use super::*;

    fn json() -> impl Strategy<Value = Value> {
        let text = r#"[a",:\]{}\\ é]{0,4}"#;
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<i8>().prop_map(Value::from),
            text.prop_map(Value::from)
        ];
        leaf.prop_recursive(3, 16, 3, move |inner| {
            let fields = prop::collection::vec((text, inner.clone()), 0..3);
            prop_oneof![
                prop::collection::vec(inner, 0..3).prop_map(Value::from),
                fields.prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn json_is_laid_out_as_serde_would(json in json()) {
            let (line, lines) = (json.to_string(), format!("{json:#}"));
            prop_assert_eq!(lay_out(&lines, Layout::OneLine), line.clone());
            prop_assert_eq!(lay_out(&line, Layout::Indented), lines);
        }
    }

    #[test]
    fn json_keeps_its_digits_and_its_order() {
        let json = r#"{"z":1234567890.123456789012,"a":1e999,"z":[{"t\u006fken":"s"},"b"]}"#;
        assert_eq!(
            payload_excerpt(json.as_bytes()),
            json.replace(r#""s""#, r#""(hidden)""#)
        );
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        assert!(payload(deep.as_bytes()).len() < MAX_PAYLOAD + 32);
    }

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
