//! `Cache-Control`, and the fields that replace it for chosen caches (RFC 9213).

use std::time::Duration;

use http::header::{CACHE_CONTROL, PRAGMA};
use http::{HeaderMap, HeaderName};
use sfv::{BareItem, Dictionary, ListEntry};

use super::fields::{cut, members, seconds, split, structured};

/// The directives of a request or of a response.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Directives {
    pub(crate) no_store: bool,
    pub(crate) no_cache: bool,
    pub(crate) private: bool,
    pub(crate) public: bool,
    pub(crate) must_revalidate: bool,
    pub(crate) proxy_revalidate: bool,
    pub(crate) must_understand: bool,
    pub(crate) only_if_cached: bool,
    pub(crate) max_age: Option<Duration>,
    pub(crate) s_maxage: Option<Duration>,
    pub(crate) min_fresh: Option<Duration>,
    pub(crate) max_stale: Option<Duration>,
    pub(crate) stale_while_revalidate: Option<Duration>,
    pub(crate) stale_if_error: Option<Duration>,
}

impl Directives {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let mut directives = Self::default();
        // A semicolon is a common slip for a comma.
        for member in split(headers, CACHE_CONTROL, b",;") {
            let (name, argument) = cut(member, b'=');
            let argument = argument.map(|text| match text {
                [b'"', bare @ .., b'"'] | bare => bare,
            });
            directives.add(&name.to_ascii_lowercase(), argument);
        }
        directives.add_prohibitions(headers, &CACHE_CONTROL);
        directives
    }

    /// Whether it lets a shared cache give the response to requests with any credentials.
    pub(crate) fn is_for_everyone(&self) -> bool {
        // `s-maxage=0` is how many say that a page is for the browser alone.
        self.public || self.s_maxage.is_some_and(|lifetime| !lifetime.is_zero())
    }

    /// Obeys the words that forbid reuse, however they are punctuated.
    pub(crate) fn add_prohibitions(&mut self, headers: &HeaderMap, field: &HeaderName) {
        for word in split(headers, field, b",; \t") {
            let (name, argument) = cut(word, b'=');
            let is_letter = |byte: &u8| byte.is_ascii_alphabetic() || *byte == b'-';
            for name in name.split(|byte| !is_letter(byte)) {
                let is = |other: &[u8]| name.eq_ignore_ascii_case(other) && argument != Some(b"?0");
                self.private |= is(b"private");
                self.no_store |= is(b"no-store");
                self.no_cache |= is(b"no-cache");
            }
        }
    }

    /// `None` if the request asks for nothing.
    pub(crate) fn of_request(headers: &HeaderMap) -> Option<Self> {
        let mut directives = Self::of(headers);
        directives.no_cache |= !headers.contains_key(CACHE_CONTROL)
            && members(headers, PRAGMA).any(|member| member.eq_ignore_ascii_case(b"no-cache"));
        (directives != Self::default()).then_some(directives)
    }

    /// `None` if the field is absent, empty or malformed.
    pub(crate) fn targeted(headers: &HeaderMap, field: &HeaderName) -> Option<Self> {
        let dictionary: Dictionary = structured(headers, field)?;
        let mut directives = Self::default();
        for (name, member) in &dictionary {
            let ListEntry::Item(item) = member else {
                continue;
            };
            let argument = match item.bare_item {
                BareItem::Boolean(false) => continue,
                BareItem::Integer(seconds) => Some(seconds.to_string()),
                _ => None,
            };
            let argument = argument.as_ref().map(String::as_bytes);
            directives.add(name.as_str().as_bytes(), argument);
        }
        (!dictionary.is_empty()).then_some(directives)
    }

    /// Doubt is settled against reuse: a malformed period is zero, the shortest of several counts,
    /// and `private` or `no-cache` for some fields applies to the whole response.
    fn add(&mut self, name: &[u8], argument: Option<&[u8]>) {
        let period = argument.and_then(seconds).unwrap_or_default();
        let shorten = |known: &mut Option<Duration>| {
            *known = Some(known.map_or(period, |known| known.min(period)));
        };
        match name {
            b"no-store" => self.no_store = true,
            b"no-cache" => self.no_cache = true,
            b"private" => self.private = true,
            b"public" => self.public = true,
            b"must-revalidate" => self.must_revalidate = true,
            b"proxy-revalidate" => self.proxy_revalidate = true,
            b"must-understand" => self.must_understand = true,
            b"only-if-cached" => self.only_if_cached = true,
            b"max-age" => shorten(&mut self.max_age),
            b"s-maxage" => shorten(&mut self.s_maxage),
            b"min-fresh" => self.min_fresh = self.min_fresh.max(Some(period)),
            b"max-stale" if argument.is_none() => self.max_stale = Some(Duration::MAX),
            b"max-stale" => shorten(&mut self.max_stale),
            b"stale-while-revalidate" => shorten(&mut self.stale_while_revalidate),
            b"stale-if-error" => shorten(&mut self.stale_if_error),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::headers;
    use super::*;

    fn max_age(value: &str) -> Option<u64> {
        let directives = Directives::of(&headers(&format!("cache-control: {value}")));
        directives.max_age.map(|period| period.as_secs())
    }

    #[test]
    fn doubt_is_settled_against_reuse() {
        assert_eq!(max_age(r#"max-age="007""#), Some(7));
        assert_eq!(max_age("max-age=9, max-age=3, max-age=5"), Some(3));
        assert_eq!(max_age("max-age=99999999999999999999999"), Some(1 << 31));
        assert_eq!(max_age(r#"other="x, max-age=9""#), None);
        for malformed in ["max-age", "max-age=-1", "max-age='9'", "max-age=9s"] {
            assert_eq!(max_age(malformed), Some(0), "{malformed}");
        }
    }

    #[test]
    fn a_prohibition_survives_wrong_punctuation() {
        let read = |value: &str| Directives::of(&headers(&format!("cache-control: {value}")));
        assert_eq!(read("private; max-age=60"), read("private, max-age=60"));
        for value in [
            "no-store;",
            "max-age=60 No-Store",
            "\"no-store\"",
            "no-cache no-store",
            "no-store.",
        ] {
            assert!(read(value).no_store, "{value}");
        }
        for value in ["x=\"a; no-store b\"", "x-no-store", "x=no-store"] {
            assert!(!read(value).no_store, "{value}");
        }
    }

    #[test]
    fn a_malformed_targeted_field_is_ignored() {
        let read = |lines| Directives::targeted(&headers(lines), &HeaderName::from_static("t"));
        let directives = read("t: max-age=5;x=1, private=?0 | t: public").unwrap();
        assert_eq!(directives.max_age, Some(Duration::from_secs(5)));
        assert!(directives.public && !directives.private);
        for ignored in ["", "t: ", "t: max-age=5, &"] {
            assert_eq!(read(ignored), None, "{ignored}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn case_spacing_and_lines_change_nothing(
            odd in "(?i-u:max-age) ?= ?0{0,2}60( ?,{1,2} ?| \\| cache-control: )(?i-u:private) ?",
        ) {
            let clean = Directives::of(&headers("cache-control: max-age=60, private"));
            prop_assert_eq!(Directives::of(&headers(&format!("cache-control: {odd}"))), clean);
        }
    }
}
