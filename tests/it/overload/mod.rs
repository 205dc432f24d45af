//! Load that stays within the documented limits must not harm other users of the handle.

mod bystanders;
mod caches;
mod largest;
mod limits;
mod priorities;
mod queues;
mod sessions;
mod stalls;
mod subscriptions;

use bystanders::Bystanders;

const KIB: usize = 1024;

/// Stores text as it is, since JSON is slow on large values in a debug build.
struct Raw;

impl redis_layers::Codec<Vec<u8>> for Raw {
    fn encode(&self, value: &Vec<u8>) -> Result<Vec<u8>, redis_layers::BoxError> {
        Ok(value.clone())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Vec<u8>, redis_layers::BoxError> {
        Ok(bytes.to_vec())
    }
}
