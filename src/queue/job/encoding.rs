//! How a job's body and headers are stored.

use std::collections::BTreeMap;

use crate::codec::{self, Codec};
use crate::error::{Error, ErrorKind, Result};

/// The first byte of a body. Scripts move bodies without looking inside.
const FORMAT: u8 = b'1';

pub(crate) fn body_of(encoded: &[u8]) -> Vec<u8> {
    [&[FORMAT], encoded].concat()
}

/// What the codec wrote, unless the body is in another format.
pub(crate) fn encoded_in(body: &[u8]) -> Option<&[u8]> {
    body.strip_prefix(&[FORMAT])
}

pub(crate) fn decode<T: 'static>(codec: &dyn Codec<T>, body: &[u8]) -> Result<T> {
    let encoded = encoded_in(body).ok_or_else(|| {
        Error::new(
            ErrorKind::UnknownFormat,
            "the job is in a format that this release does not know",
        )
    })?;
    codec::decode(codec, encoded)
}

/// A key is stored URL-encoded, and as nothing if the job has none.
pub(crate) fn ordering_key_in(stored: &[u8]) -> Option<String> {
    let (key, _) = form_urlencoded::parse(stored).next()?;
    Some(key.into_owned())
}

/// Stored as a URL-encoded form.
#[derive(Clone, Debug, Default)]
pub(crate) struct Headers(BTreeMap<String, String>);

impl Headers {
    /// Of two with one name the later counts, so that scripts can append.
    pub(crate) fn parse(form: &[u8]) -> Self {
        Self(form_urlencoded::parse(form).into_owned().collect())
    }

    pub(crate) fn to_form(&self) -> String {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs(&self.0).finish()
    }

    pub(crate) fn insert(&mut self, mut name: String, value: String) {
        name.make_ascii_lowercase();
        self.0.insert(name, value);
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(&name.to_ascii_lowercase()).map(String::as_str)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.0.iter()).map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn size(&self) -> usize {
        self.iter().map(|(name, it)| name.len() + it.len()).sum()
    }
}
