//! The ID of a topic's message.

use std::fmt;
use std::str::FromStr;

use http::HeaderMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::error::{Error, Result};

/// Names a message of a [`Topic`](super::handle::Topic). Within one history, later messages have
/// higher IDs.
///
/// As text, and through serde, it is a string of up to 16 digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId(pub(super) u64);

impl MessageId {
    /// Comes before every message, so a subscription after it begins with the whole history.
    pub const ZERO: Self = Self(0);

    pub(super) const DIGITS: usize = 16;
    pub(super) const MAX: Self = Self(10_u64.pow(Self::DIGITS as u32) - 1);

    /// The ID in a request's `Last-Event-ID`, or `None` if that header is absent or blank.
    ///
    /// Anything else than one ID is an [`InvalidInput`](crate::ErrorKind::InvalidInput) error,
    /// which a handler's `?` turns into a 400.
    pub fn from_last_event_id(headers: &HeaderMap) -> Result<Option<Self>> {
        let lines = headers.get_all("last-event-id").into_iter();
        // A proxy may join repeated lines with commas.
        let items = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
        let mut found = None;
        for item in items.map(<[u8]>::trim_ascii).filter(|it| !it.is_empty()) {
            let id = Self::parse(item).ok_or_else(|| malformed("`Last-Event-ID`"))?;
            if found.replace(id).is_some_and(|other| other != id) {
                let message = "the request has several different values of `Last-Event-ID`";
                return Err(Error::invalid_input(message));
            }
        }
        Ok(found)
    }

    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        if text.len() > Self::DIGITS || !text.iter().all(u8::is_ascii_digit) {
            return None;
        }
        str::from_utf8(text).ok()?.parse().ok().map(Self)
    }
}

fn malformed(subject: &str) -> Error {
    Error::invalid_input(format!(
        "{subject} is not the ID of a message, which has 1 to 16 digits"
    ))
}

impl FromStr for MessageId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text.trim().as_bytes()).ok_or_else(|| malformed("the text"))
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for MessageId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for MessageId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(de::Error::custom)
    }
}
