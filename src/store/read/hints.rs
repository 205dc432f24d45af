//! The size and tags that entries had when they were last read, for planning the next read.

use std::sync::Arc;

use crate::client::KeyName;
use crate::hints::{Hint, Hints};

const STAMP_BYTES: usize = 96;

#[derive(Clone, PartialEq)]
pub(crate) struct ReadHint {
    size: usize,
    tag_stamps: Option<Arc<[KeyName]>>,
}

impl ReadHint {
    pub(super) fn new(size: usize, mut tag_stamps: Vec<KeyName>) -> Self {
        tag_stamps.sort_unstable_by(|a, b| a.as_ref().cmp(b.as_ref()));
        tag_stamps.dedup();
        Self {
            size,
            tag_stamps: (!tag_stamps.is_empty()).then(|| tag_stamps.into()),
        }
    }

    pub(super) fn tag_stamps(&self) -> &[KeyName] {
        self.tag_stamps.as_deref().unwrap_or_default()
    }

    /// The bytes that a read moves.
    pub(crate) fn cost(&self) -> usize {
        self.size.saturating_add(self.heap_size())
    }
}

impl Hint for ReadHint {
    fn heap_size(&self) -> usize {
        self.tag_stamps().len() * STAMP_BYTES
    }
}

impl Hints<ReadHint> {
    /// An absent entry has no hint, since it can be filled with anything.
    pub(super) fn update(&self, entry: &KeyName, assumed: Option<&ReadHint>, found: ReadHint) {
        let found = Some(found).filter(|found| found.size > 0);
        if found.as_ref() != assumed {
            self.set(entry, found);
        }
    }

    /// Notes a record that this process stores, so that the first read of it is planned too.
    pub(crate) fn expect(&self, entry: &KeyName, size: usize, tag_stamps: &[KeyName]) {
        self.set(entry, Some(ReadHint::new(size, tag_stamps.to_vec())));
    }
}
