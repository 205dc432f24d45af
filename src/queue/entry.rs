//! A job as a stream holds it.

use redis::Value;

use super::job_id::JobId;
use crate::codec::{self, Codec};
use crate::error::{Error, ErrorKind, Result};

/// The first byte of a body. Scripts move bodies without looking inside.
const FORMAT: u8 = b'1';

pub(super) fn body_of(encoded: &[u8]) -> Vec<u8> {
    [&[FORMAT], encoded].concat()
}

/// What the codec wrote, unless the body is in another format.
pub(super) fn encoded_in(body: &[u8]) -> Option<&[u8]> {
    body.strip_prefix(&[FORMAT])
}

pub(super) fn decode<T: 'static>(codec: &dyn Codec<T>, body: &[u8]) -> Result<T> {
    let encoded = encoded_in(body).ok_or_else(|| {
        Error::new(
            ErrorKind::UnknownFormat,
            "the job is in a format that this release does not know",
        )
    })?;
    codec::decode(codec, encoded)
}

/// Where a job that a worker holds is pending.
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub(super) is_retry: bool,
    pub(super) entry_id: String,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) place: Place,
    pub(super) id: JobId,
    pub(super) earlier_attempts: u32,
    pub(super) body: Vec<u8>,
}

/// Reads the reply to XREADGROUP on one stream: a map in RESP3, and a list of pairs in RESP2.
pub(super) fn from_read(reply: Value) -> Result<Vec<Entry>> {
    let entries = match reply {
        Value::Nil => return Ok(Vec::new()),
        Value::Map(mut streams) => streams.pop().map(|(_, entries)| entries),
        Value::Array(mut streams) => streams.pop().and_then(|pair| items(pair)?.pop()),
        _ => None,
    };
    from_list(entries.ok_or_else(Error::unexpected_reply)?, false)
}

pub(super) fn from_list(entries: Value, is_retry: bool) -> Result<Vec<Entry>> {
    let entries = items(entries).ok_or_else(Error::unexpected_reply)?;
    let parse = |entry| parse(entry, is_retry).ok_or_else(Error::unexpected_reply);
    entries.into_iter().map(parse).collect()
}

fn parse(entry: Value, is_retry: bool) -> Option<Entry> {
    let [entry_id, fields] = items(entry)?.try_into().ok()?;
    let entry_id = text(entry_id)?;
    let (mut id, mut attempts, mut body) = (None, None, Vec::new());
    let mut fields = items(fields)?.into_iter();
    while let (Some(name), Some(value)) = (fields.next(), fields.next()) {
        match bytes(name)?.as_slice() {
            b"job" => body = bytes(value)?,
            b"id" => id = text(value),
            b"attempts" => attempts = text(value).and_then(|count| count.parse().ok()),
            _ => {}
        }
    }
    Some(Entry {
        id: JobId(id.unwrap_or_else(|| entry_id.clone())),
        place: Place { is_retry, entry_id },
        earlier_attempts: attempts.unwrap_or(0),
        body,
    })
}

fn items(value: Value) -> Option<Vec<Value>> {
    match value {
        Value::Array(items) => Some(items),
        _ => None,
    }
}

fn bytes(value: Value) -> Option<Vec<u8>> {
    match value {
        Value::BulkString(bytes) => Some(bytes),
        _ => None,
    }
}

fn text(value: Value) -> Option<String> {
    String::from_utf8(bytes(value)?).ok()
}
