//! Keeps a response that was built from a session out of shared caches.

use http::header::{CACHE_CONTROL, VARY};
use http::{HeaderMap, HeaderName, HeaderValue};

/// A CDN obeys these in place of `Cache-Control`.
const FOR_SHARED_CACHES: [HeaderName; 2] = [
    HeaderName::from_static("cdn-cache-control"),
    HeaderName::from_static("surrogate-control"),
];

/// `carrier` is the request header with the session ID. `holds_id` says that the response has one.
pub(super) fn mark_private(headers: &mut HeaderMap, carrier: HeaderName, holds_id: bool) {
    for name in &FOR_SHARED_CACHES {
        headers.remove(name);
    }
    let ours = if holds_id {
        "private, no-store"
    } else {
        "private"
    };
    let mut merged = None;
    for directive in items(headers, CACHE_CONTROL).filter(|item| stays(item, holds_id)) {
        let merged = merged.get_or_insert_with(|| ours.as_bytes().to_vec());
        merged.extend_from_slice(b", ");
        merged.extend_from_slice(directive);
    }
    let merged = merged.and_then(|merged| HeaderValue::try_from(merged).ok());
    let value = merged.unwrap_or_else(|| HeaderValue::from_static(ours));
    headers.insert(CACHE_CONTROL, value);

    // The browser's own cache must not show one user's page to the next.
    let names_carrier = |name: &[u8]| name == b"*" || name.eq_ignore_ascii_case(carrier.as_ref());
    if !items(headers, VARY).any(names_carrier) {
        headers.append(VARY, carrier.into());
    }
}

fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    let items = lines.flat_map(|line| {
        let mut is_quoted = false;
        line.as_bytes().split(move |&byte| {
            is_quoted ^= byte == b'"';
            byte == b',' && !is_quoted
        })
    });
    items
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty())
}

fn stays(directive: &[u8], holds_id: bool) -> bool {
    let name = directive.split(|&byte| byte == b'=').next();
    let name = name.unwrap_or_default().trim_ascii();
    let is = |other: &str| name.eq_ignore_ascii_case(other.as_bytes());
    !(is("public") || is("private") || is("s-maxage") || (holds_id && is("no-store")))
}
