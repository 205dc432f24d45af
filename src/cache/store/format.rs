//! Reads what `finish.lua` writes.
//!
//! An entry is its epoch, a byte that is 1 if any record has stamps, and its records, newest first.
//! A record is three `f64` in milliseconds (stored at, fresh for, kept for), its variant, its
//! stamps and its body. A stamp is a key suffix and that key's value. Numbers are big-endian, and
//! each string follows its length: two bytes for variant and stamps, four for the body, else one.

use std::time::Duration;

use bytes::Bytes;

/// The records of an entry, as of one moment.
#[derive(Default)]
pub(super) struct Snapshot {
    records: Bytes,
    /// Redis's clock, in milliseconds.
    now: u64,
}

pub(super) struct Header<'a> {
    pub(super) epoch: &'a [u8],
    pub(super) is_stamped: bool,
}

pub(super) struct StoredRecord<'a> {
    pub(super) age: Duration,
    pub(super) fresh: Duration,
    kept: Duration,
    pub(super) variant: &'a [u8],
    stamps: &'a [u8],
    pub(super) body: &'a [u8],
}

impl<'a> Header<'a> {
    pub(super) fn of(entry: &'a [u8]) -> Option<Self> {
        Self::read(&mut &*entry)
    }

    fn read(rest: &mut &'a [u8]) -> Option<Self> {
        Some(Self {
            epoch: string::<1>(rest)?,
            is_stamped: *rest.split_off_first()? != 0,
        })
    }
}

impl Snapshot {
    pub(super) fn new(entry: Option<Vec<u8>>, now: u64) -> Self {
        let entry = Bytes::from(entry.unwrap_or_default());
        let mut rest = &*entry;
        match Header::read(&mut rest) {
            Some(_) => Self {
                records: entry.slice_ref(rest),
                now,
            },
            None => Self::default(),
        }
    }

    /// Those that have not expired, up to the first that is damaged.
    pub(super) fn records(&self) -> impl Iterator<Item = StoredRecord<'_>> {
        let mut rest = &*self.records;
        let now = Duration::from_millis(self.now);
        std::iter::from_fn(move || {
            Some(StoredRecord {
                age: now.saturating_sub(milliseconds(&mut rest)?),
                fresh: milliseconds(&mut rest)?,
                kept: milliseconds(&mut rest)?,
                variant: string::<2>(&mut rest)?,
                stamps: string::<2>(&mut rest)?,
                body: string::<4>(&mut rest)?,
            })
        })
        .filter(|record| record.age < record.kept)
    }

    /// A part of one of the records, without a copy.
    pub(super) fn share(&self, part: &[u8]) -> Bytes {
        self.records.slice_ref(part)
    }

    pub(super) fn size(&self) -> usize {
        self.records.len()
    }
}

impl<'a> StoredRecord<'a> {
    /// The suffix of each stamp's key, and the value that it must have.
    pub(super) fn stamps(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        let mut rest = self.stamps;
        std::iter::from_fn(move || string::<1>(&mut rest).zip(string::<1>(&mut rest)))
    }
}

fn milliseconds(rest: &mut &[u8]) -> Option<Duration> {
    let number = f64::from_be_bytes(rest.split_off(..8)?.try_into().ok()?);
    Some(Duration::from_millis(number as u64))
}

fn string<'a, const LENGTH_BYTES: usize>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.split_off(..LENGTH_BYTES)?.iter();
    rest.split_off(..length.fold(0, |length, &byte| length << 8 | usize::from(byte)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn entry(bodies: &[Vec<u8>]) -> Vec<u8> {
        let mut entry = b"\x01E\x01".to_vec();
        for body in bodies {
            entry.extend(
                [1000.0_f64, 50.0, 90.0]
                    .into_iter()
                    .flat_map(f64::to_be_bytes),
            );
            entry.extend(b"\0\x01v\0\x07\x04:t:a\x01S");
            entry.extend((body.len() as u32).to_be_bytes());
            entry.extend(body);
        }
        entry
    }

    #[test]
    fn a_record_ages_and_expires() {
        let snapshot = Snapshot::new(Some(entry(&[vec![7]])), 1089);
        let record = snapshot.records().next().unwrap();
        assert_eq!(record.age, Duration::from_millis(89));
        assert_eq!(Vec::from_iter(record.stamps()), [(&b":t:a"[..], &b"S"[..])]);
        let expired = Snapshot::new(Some(entry(&[vec![7]])), 1090);
        assert_eq!(expired.records().count(), 0);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_cut_entry_gives_only_whole_records(
            bodies in prop::collection::vec(any::<Vec<u8>>(), 1..4),
            cut in 0..200_usize,
        ) {
            let mut entry = entry(&bodies);
            entry.truncate(entry.len().saturating_sub(cut));
            let snapshot = Snapshot::new(Some(entry), 1000);
            let read: Vec<_> = snapshot.records().map(|record| record.body.to_vec()).collect();
            prop_assert!(bodies.starts_with(&read));
            prop_assert_eq!(read.len() == bodies.len(), cut == 0);
        }
    }
}
