//! The characters of a code, and the ways in which people type them.

use crate::error::Result;
use crate::random;

pub(super) const DIGITS: &[u8] = b"0123456789";

/// Crockford's Base32, which has no letter that looks like a digit.
pub(super) const CHARACTERS: &[u8] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";

/// More than any code has, so the rest of a longer text cannot make it right.
const MAX_READ: usize = 64;

/// The zero of each run of digits that keyboards give: full-width, Arabic, Persian, Devanagari,
/// Bengali and Thai.
const ZEROS: [u32; 6] = [0xFF10, 0x660, 0x6F0, 0x966, 0x9E6, 0xE50];

pub(super) fn draw(alphabet: &[u8], length: usize) -> Result<String> {
    // Bytes from here on would make the first characters likelier.
    let fair = 256 - 256 % alphabet.len();
    let mut code = String::with_capacity(length);
    while code.len() < length {
        let bytes = random::bytes::<32>()?.map(usize::from).into_iter();
        let fair = bytes.filter(|&byte| byte < fair).take(length - code.len());
        code.extend(fair.map(|byte| char::from(alphabet[byte % alphabet.len()])));
    }
    Ok(code)
}

/// `typed` as it was drawn.
pub(super) fn clean(typed: &str) -> String {
    let kept = typed.chars().map(narrow).filter(|&it| !is_separator(it));
    let unconfused = kept.map(|it| match it.to_ascii_uppercase() {
        'O' => '0',
        'I' | 'L' => '1',
        other => other,
    });
    unconfused.take(MAX_READ).collect()
}

fn narrow(typed: char) -> char {
    let code = u32::from(typed);
    let zero = ZEROS
        .iter()
        .find(|&&zero| (zero..zero + 10).contains(&code));
    let ascii = match zero {
        Some(zero) => char::from_digit(code - zero, 10),
        None if (0xFF01..=0xFF5E).contains(&code) => char::from_u32(code - 0xFEE0),
        None => None,
    };
    ascii.unwrap_or(typed)
}

/// Spaces and dashes, and the invisible marks that come along when text is copied.
fn is_separator(typed: char) -> bool {
    typed.is_whitespace()
        || matches!(
            typed,
            '-' | '\u{AD}' | '\u{200B}'..='\u{2015}' | '\u{202A}'..='\u{202E}' | '\u{2060}'..='\u{2069}' | '\u{2212}' | '\u{FEFF}'
        )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn other_keyboards_and_look_alikes_give_the_same_code() {
        assert_eq!(clean("１２ａ－٣۴ oIl"), "12A34011");
    }

    #[test]
    fn every_digit_is_as_likely() {
        let drawn = draw(DIGITS, 1_000_000).unwrap();
        // The plain remainder of a byte would give 60.9%. The deviation is 0.05%.
        let low = drawn.bytes().filter(|&digit| digit < b'6').count();
        assert!((596_000..604_000).contains(&low), "{low}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn case_and_separators_change_nothing(
            typed in prop::collection::vec((0..32_usize, any::<bool>(), "[ \t\n\u{A0}\u{200B}–-]{0,3}"), 1..33),
        ) {
            let code: String = typed.iter().map(|it| char::from(CHARACTERS[it.0])).collect();
            let spell = |(drawn, (_, is_lower, gap)): (char, &(usize, bool, String))| {
                format!("{gap}{}", if *is_lower { drawn.to_ascii_lowercase() } else { drawn })
            };
            prop_assert_eq!(clean(&code.chars().zip(&typed).map(spell).collect::<String>()), code);
        }
    }
}
