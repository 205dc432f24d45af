//! A request's view of a session's fields, and what it has changed.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Error, ErrorKind, Result};

#[derive(Default)]
pub(super) struct Fields {
    values: BTreeMap<String, Vec<u8>>,
    /// Bytes of names and values, counted as `save.lua` does.
    size: usize,
    changed: BTreeSet<String>,
    is_cleared: bool,
    /// Why a field's latest write was refused.
    refused: BTreeMap<String, Error>,
}

/// What is to be written.
#[derive(Clone, Default)]
pub(super) struct Changes {
    /// Every stored field goes first, also those that this request never saw.
    pub(super) clear: bool,
    pub(super) set: Vec<(String, Vec<u8>)>,
    pub(super) removed: Vec<String>,
}

impl Changes {
    pub(super) fn is_empty(&self) -> bool {
        !self.clear && self.set.is_empty() && self.removed.is_empty()
    }
}

pub(super) fn too_large(max_size: usize) -> Error {
    Error::new(
        ErrorKind::TooLarge,
        format!("the session would be over its limit of {max_size} bytes"),
    )
}

impl Fields {
    pub(super) fn get(&self, name: &str) -> Option<&[u8]> {
        self.values.get(name).map(Vec::as_slice)
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.values.keys().cloned().collect()
    }

    /// Whether this request's own change hides what Redis holds.
    pub(super) fn is_changed(&self, name: &str) -> bool {
        self.is_cleared || self.changed.contains(name)
    }

    pub(super) fn has_changes(&self) -> bool {
        self.is_cleared || !self.changed.is_empty()
    }

    /// Notes what Redis holds, which is no change.
    pub(super) fn observe(&mut self, name: &str, value: Option<Vec<u8>>) {
        self.size -= self.size_of(name);
        match value {
            Some(value) => {
                self.size += name.len() + value.len();
                self.values.insert(name.to_owned(), value)
            }
            None => self.values.remove(name),
        };
    }

    pub(super) fn set(&mut self, name: &str, value: Vec<u8>, max_size: usize) -> Result<()> {
        let size = self.size - self.size_of(name) + name.len() + value.len();
        // A session that is over a lowered limit may still shrink.
        if size > max_size.max(self.size) {
            return Err(too_large(max_size));
        }
        self.observe(name, Some(value));
        self.changed.insert(name.to_owned());
        Ok(())
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.observe(name, None);
        self.refused.remove(name);
        self.changed.insert(name.to_owned());
    }

    pub(super) fn clear(&mut self) {
        *self = Self::default();
        self.is_cleared = true;
    }

    /// Notes how a write of the field ended, and passes that on.
    pub(super) fn note<T>(&mut self, name: &str, written: Result<T>) -> Result<T> {
        match &written {
            Ok(_) => self.refused.remove(name),
            Err(error) => self.refused.insert(name.to_owned(), error.clone()),
        };
        written
    }

    /// A refused write that no later one has made up for.
    pub(super) fn refusal(&self) -> Option<&Error> {
        self.refused.values().next()
    }

    pub(super) fn take_changes(&mut self) -> Changes {
        let mut changes = Changes {
            clear: std::mem::take(&mut self.is_cleared),
            ..Changes::default()
        };
        for name in std::mem::take(&mut self.changed) {
            match self.values.get(&name) {
                Some(value) => changes.set.push((name, value.clone())),
                None => changes.removed.push(name),
            }
        }
        changes
    }

    fn size_of(&self, name: &str) -> usize {
        self.get(name).map_or(0, |value| name.len() + value.len())
    }
}
