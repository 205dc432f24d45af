//! The ID that a job keeps for life.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::{Error, Result};

/// Names a job within its queue. It is the same in every group, and on every retry, requeue and
/// replay, so a handler can use it to recognise work that it has done.
///
/// It can be stored as text and parsed again.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct JobId(pub(crate) String);

impl JobId {
    /// The ID as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// When the job was enqueued, by Redis's clock.
    pub fn enqueued_at(&self) -> SystemTime {
        time_at(self.position().map_or(0, |(millis, _)| millis))
    }

    pub(crate) fn is_tracked(&self) -> bool {
        self.0.contains('t')
    }

    /// The earliest entry that can hold this job. A delayed one joins the stream some time after.
    pub(crate) fn position(&self) -> Option<(u64, u64)> {
        let (millis, serial) = self.0.split_once('-')?;
        let serial = match serial.strip_prefix(['d', 't']) {
            Some(serial) => number(serial).and(Some(0)),
            None => number(serial),
        };
        number(millis).zip(serial)
    }
}

fn number(digits: &str) -> Option<u64> {
    let is_plain = digits.len() <= 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| is_plain)
}

pub(crate) fn time_at(millis: u64) -> SystemTime {
    UNIX_EPOCH
        .checked_add(Duration::from_millis(millis))
        .unwrap_or(UNIX_EPOCH)
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for JobId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let id = Self(text.trim().to_ascii_lowercase());
        id.position().map(|_| id).ok_or_else(|| {
            Error::invalid_input("this is not a job ID; one looks like 1735689600000-42")
        })
    }
}

impl Serialize for JobId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for JobId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(serde::de::Error::custom)
    }
}
