//! Where a store's data lives.
//!
//! Everything that decides whether an entry is valid is in the entry's own shard, so that one
//! command can check it. A single server has one shard and a Cluster has 64.

use crate::client::{KeyName, Keyspace, Redis};

/// Hash tags whose slots are evenly spaced, so that every master gets its share.
const SHARD_TAGS: [u16; 64] = [
    14, 270, 117, 703, 29, 21, 736, 122, 175, 761, 76, 212, 148, 140, 227, 43, 109, 101, 266, 343,
    134, 720, 6, 253, 68, 91, 777, 163, 55, 231, 667, 742, 712, 106, 261, 269, 133, 727, 1, 9, 532,
    67, 770, 164, 52, 236, 151, 159, 13, 277, 110, 118, 242, 26, 731, 125, 172, 766, 71, 79, 753,
    147, 220, 44,
];

pub(super) struct Keys {
    pub(super) channel: KeyName,
    pub(super) shards: Box<[Shard]>,
}

#[derive(Clone)]
pub(super) struct Shard {
    pub(super) index: u16,
    /// Entries that were written under another value of this key are invalid.
    pub(super) epoch: KeyName,
    /// The tags that were invalidated while fills were in flight.
    pub(super) purge_log: KeyName,
    entries: KeyName,
    key_stamps: KeyName,
}

impl Keys {
    pub(super) fn new(redis: &Redis, kind: &'static str, name: &str) -> Self {
        let keyspace = Keyspace::new(redis, kind, name);
        let shard = |index, tag: &str| {
            let epoch = keyspace.key(tag);
            Shard {
                index,
                purge_log: epoch.child("purged"),
                entries: epoch.child("e"),
                key_stamps: epoch.child("k"),
                epoch,
            }
        };
        let shards = if redis.is_cluster() {
            (0..)
                .zip(SHARD_TAGS)
                .map(|(index, tag)| shard(index, &tag.to_string()))
                .collect()
        } else {
            Box::from([shard(0, "0")])
        };
        Self {
            channel: keyspace.root(),
            shards,
        }
    }

    pub(super) fn shard_of(&self, key: &[u8]) -> &Shard {
        match &*self.shards {
            [only] => only,
            all => &all[usize::from(crc16::State::<crc16::XMODEM>::calculate(key)) % all.len()],
        }
    }
}

impl Shard {
    pub(super) fn entry(&self, key: &[u8], partition: &[u8]) -> KeyName {
        let entry = self.entries.child(key);
        if partition.is_empty() {
            entry
        } else {
            entry.child(partition)
        }
    }

    /// The tokens and leases of all the key's partitions.
    pub(super) fn fills(&self, key: &[u8]) -> KeyName {
        self.epoch.child("f").child(key)
    }

    /// A large body on its way into an entry.
    pub(super) fn upload(&self, token: &str) -> KeyName {
        self.epoch.child("u").child(token)
    }

    /// Stamps the key's partitions, as a tag would.
    pub(super) fn key_stamp(&self, key: &[u8]) -> KeyName {
        self.key_stamps.child(key)
    }

    /// Records that were stamped with another value of this key are invalid.
    pub(super) fn tag_stamp(&self, tag: &str) -> KeyName {
        self.epoch.child("t").child(tag)
    }

    /// What names a stamp in records and messages. It is the same in every shard.
    pub(super) fn suffix<'a>(&self, stamp: &'a KeyName) -> &'a str {
        &stamp.as_str()[self.epoch.as_str().len()..]
    }

    pub(super) fn key_suffix(&self, key: &[u8]) -> String {
        self.suffix(&self.key_stamp(key)).to_owned()
    }

    /// The entry, the fills and the stamp of a key. `None` if the suffix is not a key's.
    pub(super) fn keys_behind(&self, suffix: &str) -> Option<[KeyName; 3]> {
        let key = suffix.strip_prefix(":k")?.as_bytes();
        Some(["e", "f", "k"].map(|kind| self.epoch.child(kind).with_suffix(key)))
    }
}
