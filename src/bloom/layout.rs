//! How large a filter is, and where an item goes. The hashing is part of the stored format.

use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

/// Fixed, so that instances agree on an item's shard while a deploy changes the capacity.
pub(super) const SHARDS: usize = 16;

/// Below this, items share all their positions more often than the lowest error rate allows.
const MIN_SHARD_BITS: u32 = 1 << 13;
/// 64 MiB.
const MAX_SHARD_BITS: u32 = 1 << 29;
const MIN_ERROR_RATE: f64 = 1e-9;

/// The size of each shard.
#[derive(Clone, Copy, Debug)]
pub(super) struct Geometry {
    pub(super) bits: u32,
    pub(super) hashes: u32,
}

impl Geometry {
    pub(super) fn new(capacity: u64, error_rate: f64) -> Result<Self> {
        if capacity == 0 {
            return Err(Error::config("a Bloom filter's capacity must be above 0"));
        }
        if !(MIN_ERROR_RATE..1.0).contains(&error_rate) {
            return Err(Error::config(format!(
                "a Bloom filter's error rate must be at least {MIN_ERROR_RATE} and below 1, not {error_rate}; 0.01 means 1%"
            )));
        }
        let mean = capacity as f64 / SHARDS as f64;
        // Shards do not fill evenly.
        let items = mean + mean.sqrt();
        let hashes = (-error_rate.log2()).round().max(1.0);
        let bits = (-hashes * items / (1.0 - error_rate.powf(1.0 / hashes)).ln()).ceil();
        if bits >= f64::from(MAX_SHARD_BITS) {
            return Err(Error::config(format!(
                "a Bloom filter of {capacity} items at an error rate of {error_rate} needs more than the limit of 1 GiB"
            )));
        }
        Ok(Self {
            // With an even size, some items would reach only even positions.
            bits: (bits as u32).max(MIN_SHARD_BITS) | 1,
            hashes: hashes as u32,
        })
    }
}

/// All that Redis learns of an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint {
    shard: u8,
    /// Three numbers, from which `bitmap.lua` derives the positions.
    pub(super) seeds: [u8; 12],
}

impl Fingerprint {
    pub(super) fn of(item: impl AsRef<[u8]>) -> Self {
        let digest = Sha256::digest(item);
        Self {
            shard: digest[12] % SHARDS as u8,
            seeds: std::array::from_fn(|index| digest[index]),
        }
    }

    /// Done before a future is made: one that held the caller's iterator would often not be `Send`.
    pub(super) fn of_all(items: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<Self> {
        items.into_iter().map(Self::of).collect()
    }

    pub(super) fn one_in_each_shard() -> impl Iterator<Item = Self> {
        (0..SHARDS as u8).map(|shard| Self {
            shard,
            seeds: [0; 12],
        })
    }

    pub(super) fn shard(self) -> usize {
        self.shard.into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_full_filter_is_expected_to_meet_its_error_rate(
            capacity in 1..100_000_000_u64,
            exponent in -8.9..-0.01_f64,
        ) {
            let error_rate = 10_f64.powf(exponent);
            let geometry = Geometry::new(capacity, error_rate).unwrap();
            let hashes = f64::from(geometry.hashes);
            let load = hashes * capacity as f64 / SHARDS as f64 / f64::from(geometry.bits);
            prop_assert!((1.0 - (-load).exp()).powf(hashes) <= error_rate);
        }
    }
}
