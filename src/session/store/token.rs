//! The session ID that a client holds.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::client::digest;
use crate::error::Result;

const LOCATOR_CHARS: usize = 20;
const CHARS: usize = 48;

/// Starts every stored verifier, and so gives the format of the whole record.
pub(crate) const FORMAT: &str = "1:";

/// A locator of 120 random bits, then a secret of 168, in URL-safe Base64.
///
/// Rotation replaces only the secret. The session thus stays under one key, and rotation and
/// logout are single writes on a Cluster too. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Token {
    text: String,
    /// It stands for an imported session that no client may name yet.
    pub(crate) is_provisional: bool,
}

impl Token {
    fn new(text: String) -> Self {
        Self {
            text,
            is_provisional: false,
        }
    }

    pub(crate) fn random() -> Result<Self> {
        let random: [u8; CHARS / 4 * 3] = crate::random::bytes()?;
        Ok(Self::new(URL_SAFE_NO_PAD.encode(random)))
    }

    /// Always the same for one secret, which must have enough random bits itself.
    #[cfg(feature = "tower-sessions015")]
    pub(crate) fn derived(secret: &[u8]) -> Self {
        use sha2::{Digest, Sha512};
        let hash = Sha512::digest([b"redis-layers session", secret].concat());
        Self::new(URL_SAFE_NO_PAD.encode(&hash[..CHARS / 4 * 3]))
    }

    #[cfg(feature = "tower-sessions015")]
    pub(crate) fn provisional(&self) -> Self {
        Self {
            text: self.text.clone(),
            is_provisional: true,
        }
    }

    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        let is_well_formed = text.len() == CHARS && text.iter().all(is_base64);
        is_well_formed.then(|| Self::new(String::from_utf8_lossy(text).into_owned()))
    }

    pub(crate) fn rotated(&self) -> Result<Self> {
        Self::at(self.locator())
    }

    /// A new ID for the session with this locator.
    pub(crate) fn at(locator: &str) -> Result<Self> {
        let text = [locator, &Self::random()?.text[LOCATOR_CHARS..]].concat();
        Self::parse(text.as_bytes()).ok_or_else(crate::session::store::record::unknown_format)
    }

    /// Names the session for its whole life, and grants nothing.
    pub(crate) fn public_id(&self) -> String {
        digest(self.locator())
    }

    /// What Redis holds in place of the token.
    pub(crate) fn verifier(&self) -> String {
        let suffix = if self.is_provisional { "?" } else { "" };
        [FORMAT, &digest(&self.text), suffix].concat()
    }

    pub(crate) fn reveal(&self) -> &str {
        &self.text
    }

    pub(crate) fn locator(&self) -> &str {
        &self.text[..LOCATOR_CHARS]
    }
}
