//! One range of a complete response (RFC 9110, section 14).

use std::ops::Range;
use std::time::Duration;

use http::HeaderMap;
use http::header::{DATE, ETAG, IF_RANGE, LAST_MODIFIED, RANGE};

use super::fields::{cut, date, first, members, number};

#[derive(Debug, PartialEq)]
pub(crate) enum Selection {
    /// Also for several ranges and for a malformed one, which a server may ignore.
    Whole,
    Part(Range<usize>),
    Unsatisfiable,
}

pub(crate) fn select(request: &HeaderMap, response: &HeaderMap, length: usize) -> Selection {
    let mut ranges = members(request, RANGE);
    match (ranges.next(), ranges.next()) {
        (Some(range), None) if length > 0 && is_current(request, response) => {
            match resolve(range, length) {
                Some(range) if range.is_empty() => Selection::Unsatisfiable,
                Some(range) => Selection::Part(range),
                None => Selection::Whole,
            }
        }
        _ => Selection::Whole,
    }
}

fn resolve(range: &[u8], length: usize) -> Option<Range<usize>> {
    let position = |text| number(text).map(|at| usize::try_from(at).unwrap_or(usize::MAX));
    let (unit, range) = cut(range, b'=');
    match cut(range.filter(|_| unit.eq_ignore_ascii_case(b"bytes"))?, b'-') {
        ([], suffix) => Some(length.saturating_sub(position(suffix?)?)..length),
        (start, Some([])) => Some(position(start)?..length),
        (start, last) => {
            let (start, last) = (position(start)?, position(last?)?);
            (start <= last).then(|| start..last.saturating_add(1).min(length))
        }
    }
}

/// `If-Range` needs a strong validator, which a date is only once its second has passed.
fn is_current(request: &HeaderMap, response: &HeaderMap) -> bool {
    match first(request, IF_RANGE) {
        None => true,
        Some(tag @ [b'"', ..]) => first(response, ETAG) == Some(tag),
        Some(_) => date(response, LAST_MODIFIED).is_some_and(|modified| {
            date(request, IF_RANGE) == Some(modified)
                && date(response, DATE) >= Some(modified + Duration::from_secs(1))
        }),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::headers;
    use super::*;

    #[test]
    fn each_form_selects_its_bytes() {
        let cases = [
            ("bytes=2-4", Selection::Part(2..5)),
            ("Bytes = 8-99999999999999999999", Selection::Part(8..10)),
            ("bytes=3-", Selection::Part(3..10)),
            ("bytes=-30", Selection::Part(0..10)),
            ("bytes=10-", Selection::Unsatisfiable),
            ("bytes=-0", Selection::Unsatisfiable),
            ("bytes=4-2", Selection::Whole),
            ("bytes=0-1,4-5", Selection::Whole),
            ("items=0-1", Selection::Whole),
            (r#"bytes=-1 | if-range: "a""#, Selection::Part(9..10)),
            (r#"bytes=-1 | if-range: "b""#, Selection::Whole),
            (r#"bytes=-1 | if-range: W/"a""#, Selection::Whole),
        ];
        for (range, expected) in cases {
            let request = headers(&format!("range: {range}"));
            assert_eq!(
                select(&request, &headers(r#"etag: "a""#), 10),
                expected,
                "{range}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_part_lies_within_the_body(range in "range: bytes=[0-9]{0,2}-[0-9]{0,22}", length in 0..60_usize) {
            if let Selection::Part(part) = select(&headers(&range), &HeaderMap::new(), length) {
                prop_assert!(part.start < part.end && part.end <= length);
            }
        }
    }
}
