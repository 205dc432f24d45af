//! How values become bytes in Redis.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{BoxError, Error, ErrorKind, Result};

/// Turns values into bytes and back. Implement it to store something other than [`Json`].
///
/// ```
/// use redis_layers::{BoxError, Codec};
///
/// struct Text;
///
/// impl Codec<String> for Text {
///     fn encode(&self, value: &String) -> Result<Vec<u8>, BoxError> {
///         Ok(value.clone().into_bytes())
///     }
///
///     fn decode(&self, bytes: &[u8]) -> Result<String, BoxError> {
///         Ok(std::str::from_utf8(bytes)?.to_owned())
///     }
/// }
/// ```
pub trait Codec<V>: Send + Sync + 'static {
    /// The bytes to store for `value`.
    fn encode(&self, value: &V) -> Result<Vec<u8>, BoxError>;

    /// The value that `bytes` stand for.
    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError>;
}

/// The default [`Codec`]: JSON, through serde.
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

impl<V: Serialize + DeserializeOwned> Codec<V> for Json {
    fn encode(&self, value: &V) -> Result<Vec<u8>, BoxError> {
        Ok(serde_json::to_vec(value)?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError> {
        Ok(serde_json::from_slice(bytes)?)
    }
}

pub(crate) fn encode<V: 'static>(codec: &dyn Codec<V>, value: &V) -> Result<Vec<u8>> {
    codec
        .encode(value)
        .map_err(|cause| Error::caused_by(ErrorKind::Codec, "cannot encode the value", cause))
}

pub(crate) fn decode<V: 'static>(codec: &dyn Codec<V>, bytes: &[u8]) -> Result<V> {
    codec
        .decode(bytes)
        .map_err(|cause| Error::caused_by(ErrorKind::Codec, "cannot decode the value", cause))
}

/// Refuses `size` bytes as [`TooLarge`](ErrorKind::TooLarge) if that is over `limit`.
pub(crate) fn check_size(what: &str, size: usize, limit: usize) -> Result<()> {
    if size > limit {
        let message = format!("{what} has {size} bytes, and the limit is {limit}");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(())
}
