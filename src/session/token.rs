//! The session ID that a client holds.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::client::digest;
use crate::error::{Error, ErrorKind, Result};

const LOCATOR_CHARS: usize = 20;
const CHARS: usize = 48;

/// Starts every stored verifier, and so gives the format of the whole record.
pub(super) const FORMAT: &str = "1:";

/// A locator of 120 random bits, then a secret of 168, in URL-safe Base64.
///
/// Rotation replaces only the secret. The session thus stays under one key, and rotation and
/// logout are single writes on a Cluster too. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Token(String);

impl Token {
    pub(super) fn random() -> Result<Self> {
        let mut random = [0; CHARS / 4 * 3];
        getrandom::fill(&mut random).map_err(|cause| {
            let message = "the system gives no random numbers";
            Error::caused_by(ErrorKind::Config, message, cause.to_string())
        })?;
        Ok(Self(URL_SAFE_NO_PAD.encode(random)))
    }

    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        let is_well_formed = text.len() == CHARS && text.iter().all(is_base64);
        is_well_formed.then(|| Self(String::from_utf8_lossy(text).into_owned()))
    }

    pub(super) fn rotated(&self) -> Result<Self> {
        let mut next = Self::random()?;
        next.0.replace_range(..LOCATOR_CHARS, self.locator());
        Ok(next)
    }

    /// Names the session for its whole life, and grants nothing.
    pub(super) fn public_id(&self) -> String {
        digest(self.locator())
    }

    /// What Redis holds in place of the token.
    pub(super) fn verifier(&self) -> String {
        [FORMAT, &digest(&self.0)].concat()
    }

    pub(super) fn reveal(&self) -> &str {
        &self.0
    }

    fn locator(&self) -> &str {
        &self.0[..LOCATOR_CHARS]
    }
}
