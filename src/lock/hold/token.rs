//! The token of a hold, and its text.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::{Buf, BufMut};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::client::digest;
use crate::error::{Error, Result};
use crate::lock::locker::handle::main_name;

const FORMAT: u8 = 1;
const MAX_TEXT_BYTES: usize = 256 * 1024;

/// Keys or permits that stay taken for a fixed time, whatever becomes of this value and its process.
///
/// As text, and through serde, it is a URL-safe string, with which any instance can check, extend or
/// release the hold. That text cannot be guessed, but its keys can be read from it. One that was
/// altered holds nothing, so check a hold from a client before you trust its keys and fences.
#[derive(Clone, PartialEq, Eq)]
#[must_use = "without its token, a hold can only run out"]
pub struct Hold {
    pub(super) secret: [u8; 16],
    /// 0 for locks.
    pub(super) permits: u32,
    /// In the order of their names.
    pub(super) parts: Vec<Part>,
}

/// One name in Redis. A key has several if layers spell it in other ways.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Part {
    pub(super) name: Vec<u8>,
    pub(super) is_as_given: bool,
    /// 0 for permits.
    pub(super) fence: u64,
}

impl Hold {
    /// The keys, sorted and each once.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let given = self.parts.iter().filter(|part| part.is_as_given);
        given.filter_map(|part| str::from_utf8(&part.name).ok())
    }

    /// The [fence](crate::lock::HeldLock::fence) of one of the keys. Permits have none.
    pub fn fence(&self, key: impl AsRef<str>) -> Option<u64> {
        let name = main_name(key.as_ref().as_bytes());
        let part = self.parts.iter().find(|part| part.name == name)?;
        Some(part.fence).filter(|&fence| fence > 0)
    }

    /// How many permits it has, or 0 if it holds locks.
    pub fn permits(&self) -> u32 {
        self.permits
    }

    /// What Redis knows it by. That covers all but the fences, which Redis has itself.
    pub(super) fn token(&self) -> String {
        let id = digest(self.encode(|_| 0));
        match self.permits {
            0 => format!("{id}.0=hold"),
            permits => format!("{id}.0*{permits}-0"),
        }
    }

    fn encode(&self, fence: impl Fn(&Part) -> u64) -> Vec<u8> {
        let mut bytes = vec![FORMAT];
        bytes.extend(self.secret);
        bytes.put_u32(self.permits);
        for part in &self.parts {
            bytes.put_u8(part.is_as_given.into());
            bytes.put_u64(fence(part));
            bytes.put_u16(part.name.len() as u16);
            bytes.extend(&part.name);
        }
        bytes
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        bytes.try_get_u8().ok().filter(|&it| it == FORMAT)?;
        let mut hold = Self {
            secret: bytes.try_get_u128().ok()?.to_be_bytes(),
            permits: bytes.try_get_u32().ok()?,
            parts: Vec::new(),
        };
        while let Ok(flag) = bytes.try_get_u8() {
            let (fence, length) = (bytes.try_get_u64().ok()?, bytes.try_get_u16().ok()?);
            hold.parts.push(Part {
                name: bytes.split_off(..length.into())?.to_vec(),
                is_as_given: *[false, true].get(usize::from(flag))?,
                fence,
            });
        }
        (1..=super::MAX_NAMES)
            .contains(&hold.parts.len())
            .then_some(hold)
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(self.encode(|part| part.fence)))
    }
}

impl FromStr for Hold {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = Some(text.trim()).filter(|text| text.len() <= MAX_TEXT_BYTES);
        let bytes = text.and_then(|text| URL_SAFE_NO_PAD.decode(text).ok());
        let hold = bytes.and_then(|bytes| Self::decode(&bytes));
        hold.ok_or_else(|| Error::invalid_input("the text is not that of a hold"))
    }
}

impl Serialize for Hold {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Hold {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(de::Error::custom)
    }
}

debug_fields!(Hold, |it| keys: it.keys().count(), permits: it.permits);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_hold_is_read_back_and_any_change_shows(
            parts in prop::collection::vec((any::<Vec<u8>>(), any::<bool>(), any::<u64>()), 1..4),
            (secret, permits, at, flip) in (any::<[u8; 16]>(), 0..3_u32, any::<usize>(), 1..=255_u8),
        ) {
            let part = |(name, is_as_given, fence)| Part { name, is_as_given, fence };
            let hold = Hold { secret, permits, parts: parts.into_iter().map(part).collect() };
            prop_assert_eq!(&hold.to_string().parse::<Hold>().unwrap(), &hold);

            let mut bytes = hold.encode(|part| part.fence);
            let at = at % bytes.len();
            prop_assert!(Hold::decode(&bytes[..at]).is_none_or(|cut| cut.token() != hold.token()));
            bytes[at] ^= flip;
            let fences = |hold: &Hold| Vec::from_iter(hold.parts.iter().map(|part| part.fence));
            if let Some(other) = Hold::decode(&bytes) {
                prop_assert!(other.token() != hold.token() || fences(&other) != fences(&hold));
            }
        }
    }
}
