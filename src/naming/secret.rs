//! Which headers and parameters may be a client's secret, and so are stored as digests.

use std::net::IpAddr;

/// A digest would not hide anything shorter.
const MIN_SECRET_SIZE: usize = 6;

/// Whatever a field is called, a value of this size may be a token.
const MIN_TOKEN_SIZE: usize = 12;

const CREDENTIAL_WORDS: [&str; 13] = [
    "auth",
    "bearer",
    "cookie",
    "credential",
    "jwt",
    "key",
    "licen",
    "otp",
    "pass",
    "secret",
    "session",
    "signature",
    "token",
];

/// How readily a layer takes a field for a secret.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hiding {
    /// Only by the field's name. This is for locks, whose keys last a moment, and are mostly IDs that
    /// a `Locker` names too.
    Named,
    /// By its name, or by the size of its value.
    Possible,
}

impl Hiding {
    pub(crate) fn hides(self, is_credential: bool, text: &[u8]) -> bool {
        let is_long = self == Self::Possible && text.len() >= MIN_TOKEN_SIZE;
        (is_credential || is_long) && may_be_secret(text)
    }
}

pub(crate) fn names_credential(field: &str) -> bool {
    let field = field.to_ascii_lowercase();
    CREDENTIAL_WORDS.iter().any(|word| field.contains(word))
}

/// False for text that is stored as it is, whatever field it came in.
fn may_be_secret(text: &[u8]) -> bool {
    let is_number = text.len() < MIN_TOKEN_SIZE && text.iter().all(u8::is_ascii_digit);
    let is_address = || str::from_utf8(text).is_ok_and(|it| it.parse::<IpAddr>().is_ok());
    text.len() >= MIN_SECRET_SIZE && !is_number && !is_address()
}
