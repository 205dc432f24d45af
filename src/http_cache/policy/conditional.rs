//! Validation, towards the origin and towards the client (RFC 9111, section 4.3).

use http::header::{
    CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, DATE, ETAG,
    IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED, TRAILER, VARY,
};
use http::{HeaderMap, HeaderName, StatusCode};

use super::fields::{date, first, members};

/// Fields that describe the stored bytes, which a 304 cannot change.
const OF_THE_CONTENT: [HeaderName; 6] = [
    CONTENT_ENCODING,
    CONTENT_LENGTH,
    CONTENT_RANGE,
    ETAG,
    HeaderName::from_static("content-digest"),
    HeaderName::from_static("content-md5"),
];

const NOT_IN_304: [HeaderName; 6] = [
    CONTENT_ENCODING,
    CONTENT_LANGUAGE,
    CONTENT_LENGTH,
    CONTENT_RANGE,
    CONTENT_TYPE,
    TRAILER,
];

pub(crate) fn has_validator(response: &HeaderMap) -> bool {
    response.contains_key(ETAG) || response.contains_key(LAST_MODIFIED)
}

/// Replaces the client's validators by those of the stored response, if there is one.
pub(crate) fn set_validators(request: &mut HeaderMap, stored: Option<&HeaderMap>) {
    for (condition, validator) in [(IF_NONE_MATCH, ETAG), (IF_MODIFIED_SINCE, LAST_MODIFIED)] {
        match stored.and_then(|stored| stored.get(validator)) {
            Some(value) => request.insert(condition, value.clone()),
            None => request.remove(condition),
        };
    }
}

/// Whether the client already has this response.
pub(crate) fn is_unmodified(request: &HeaderMap, status: StatusCode, response: &HeaderMap) -> bool {
    if !status.is_success() {
        return false;
    }
    if request.contains_key(IF_NONE_MATCH) {
        let current = first(response, ETAG).map(opaque);
        let mut known = members(request, IF_NONE_MATCH);
        return known.any(|tag| tag == b"*" || Some(opaque(tag)) == current);
    }
    date(request, IF_MODIFIED_SINCE).is_some_and(|since| {
        let modified = date(response, LAST_MODIFIED).or_else(|| date(response, DATE));
        modified.is_some_and(|modified| modified <= since)
    })
}

/// Makes a response's headers those of its 304.
pub(crate) fn describe_no_content(response: &mut HeaderMap) {
    for name in NOT_IN_304 {
        response.remove(name);
    }
}

/// Whether a 304 is about the stored response. One that names another must not update it.
pub(crate) fn confirms(not_modified: &HeaderMap, stored: &HeaderMap) -> bool {
    first(not_modified, ETAG).is_none_or(|tag| first(stored, ETAG).map(opaque) == Some(opaque(tag)))
}

/// Updates stored headers from a 304 (section 3.2).
pub(crate) fn freshen(stored: &mut HeaderMap, mut not_modified: HeaderMap) {
    for name in OF_THE_CONTENT {
        not_modified.remove(name);
    }
    // A layer may add its own `Vary` to a 304 on which the handler left out its own.
    for line in stored.get_all(VARY) {
        if !not_modified.get_all(VARY).iter().any(|new| new == line) {
            not_modified.append(VARY, line.clone());
        }
    }
    // The old date would make the response as old as it was.
    stored.remove(DATE);
    stored.extend(not_modified);
}

/// An entity tag, for weak comparison.
fn opaque(tag: &[u8]) -> &[u8] {
    tag.strip_prefix(b"W/").unwrap_or(tag)
}

#[cfg(test)]
mod tests {
    use super::super::headers;
    use super::*;

    #[test]
    fn an_entity_tag_outranks_a_date() {
        let response = headers(r#"etag: W/"a,b" | last-modified: Thu, 01 Jan 2026 12:00:00 GMT"#);
        let cases = [
            ("", false),
            ("if-none-match: *", true),
            (r#"if-none-match: "x" | if-none-match: "y" , "a,b""#, true),
            ("if-modified-since: Thursday, 01-Jan-26 12:00:00 GMT", true),
            ("if-modified-since: Thu, 01 Jan 2026 11:59:59 GMT", false),
            ("if-modified-since: soon", false),
            (
                r#"if-none-match: "x" | if-modified-since: Thu, 01 Jan 2026 12:00:00 GMT"#,
                false,
            ),
        ];
        for (lines, expected) in cases {
            let request = headers(lines);
            assert_eq!(
                is_unmodified(&request, StatusCode::OK, &response),
                expected,
                "{lines}"
            );
            assert!(!is_unmodified(&request, StatusCode::NOT_FOUND, &response));
        }
    }
}
