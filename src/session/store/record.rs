//! A session as Redis holds it: one hash.
//!
//! | Field | Content |
//! |---|---|
//! | `s` | the format and the digest of the ID; the format alone once the session has ended |
//! | `t` | start and absolute deadline in Unix microseconds, 1 if remembered, else 0, and the last use if there was one since |
//! | `n` | bytes of the application's names and values |
//! | `p`, `r` | the previous `s`, and when it was replaced |
//! | `u`, `g`, `l` | the user, the grant of the sign-in, and its label |
//! | `c` | the name of the cookie in which the ID was issued |
//! | `k` | [`KeptAlive`], once a long connection has renewed the session |
//! | `:name` | a value of the application's, as JSON |

use std::time::Duration;

use serde::Serialize;

use super::fields::Fields;
use super::token::FORMAT;
use crate::error::{Error, ErrorKind, Result};

pub(crate) const FIELD_MARK: &str = ":";
const SEPARATOR: u8 = 255;

/// A large session is read after the time, and may have changed meanwhile.
const CLOCK_SLACK: Duration = Duration::from_secs(10);

/// A long connection renews a session but cannot renew its cookie. So the cookie of such a session
/// is set to last until the absolute deadline.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub(crate) enum KeptAlive {
    #[serde(rename = "0")]
    CookieIsDue,
    #[serde(rename = "1")]
    CookieIsSet,
}

/// Times are since the Unix epoch, by the clock of Redis.
#[derive(Clone, Default)]
pub(crate) struct Record {
    pub(crate) read_at: Duration,
    pub(crate) ttl: Duration,
    pub(crate) verifier: String,
    pub(crate) started_at: Duration,
    pub(crate) deadline: Duration,
    pub(crate) is_remembered: bool,
    pub(crate) seen_at: Duration,
    pub(crate) kept_alive: Option<KeptAlive>,
    pub(crate) previous_verifier: String,
    pub(crate) replaced_at: Duration,
    pub(crate) user: Option<String>,
    pub(crate) grant: String,
    pub(crate) label: Option<String>,
    pub(crate) cookie_name: Option<String>,
    pub(crate) fields: Fields,
}

pub(crate) fn unknown_format() -> Error {
    Error::new(
        ErrorKind::UnknownFormat,
        "the session was stored in a format that this release does not know",
    )
}

impl Record {
    /// `hash` is as `load.lua` gives it.
    pub(crate) fn unpack(read_at: Duration, ttl: Duration, hash: &[u8]) -> Result<Self> {
        Self::decode(read_at, ttl, hash.split(|&byte| byte == SEPARATOR))
    }

    /// `items` are names and values in turn.
    pub(crate) fn decode<'a>(
        read_at: Duration,
        ttl: Duration,
        mut items: impl Iterator<Item = &'a [u8]>,
    ) -> Result<Self> {
        let mut record = Self {
            read_at,
            ttl,
            ..Self::default()
        };
        while let Some(name) = items.next() {
            let field = items.next().and_then(|value| record.set(name, value));
            field.ok_or_else(unknown_format)?;
        }
        if !record.verifier.starts_with(FORMAT) {
            return Err(unknown_format());
        }
        Ok(record)
    }

    fn set(&mut self, name: &[u8], value: &[u8]) -> Option<()> {
        if let Some(name) = name.strip_prefix(FIELD_MARK.as_bytes()) {
            self.fields
                .observe(str::from_utf8(name).ok()?, Some(value.to_vec()));
            return Some(());
        }
        let micros = |text: &str| text.parse().ok().map(Duration::from_micros);
        let text = str::from_utf8(value).ok();
        match name {
            b"s" => self.verifier = text?.to_owned(),
            b"p" => self.previous_verifier = text?.to_owned(),
            b"r" => self.replaced_at = micros(text?)?,
            b"u" => self.user = Some(text?.to_owned()),
            b"g" => self.grant = text?.to_owned(),
            b"l" => self.label = Some(text?.to_owned()),
            b"c" => self.cookie_name = Some(text?.to_owned()),
            b"k" if value == b"1" => self.kept_alive = Some(KeptAlive::CookieIsSet),
            b"k" => self.kept_alive = Some(KeptAlive::CookieIsDue),
            b"t" => {
                let mut parts = text?.split(' ');
                self.started_at = micros(parts.next()?)?;
                self.deadline = micros(parts.next()?)?;
                self.is_remembered = parts.next()? == "1";
                self.seen_at = parts.next().and_then(micros).unwrap_or(self.started_at);
            }
            _ => {}
        }
        Some(())
    }

    /// How much later the session would expire if it were renewed now.
    pub(crate) fn gain_from_renewal(&self, idle_timeout: Duration) -> Duration {
        self.remaining().min(idle_timeout).saturating_sub(self.ttl)
    }

    /// The time until the absolute deadline.
    pub(crate) fn remaining(&self) -> Duration {
        self.deadline.saturating_sub(self.read_at)
    }

    pub(crate) fn unseen_for(&self) -> Duration {
        self.read_at.abs_diff(self.seen_at)
    }

    pub(crate) fn remembered_for(&self) -> Option<Duration> {
        (self.is_remembered).then(|| self.deadline.saturating_sub(self.started_at))
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.verifier == FORMAT
    }

    /// What seems to lie well ahead came before the clock stepped back, so nobody knows how long ago.
    pub(crate) fn replaced_since(&self) -> Duration {
        if self.replaced_at > self.read_at + CLOCK_SLACK {
            return Duration::MAX;
        }
        self.read_at.saturating_sub(self.replaced_at)
    }
}
