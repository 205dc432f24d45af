//! A request's view of a session's fields, and what it has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};

/// A field makes as much work for Redis as this many bytes do.
pub(crate) const FIELD_COST: usize = 64;

#[derive(Clone, Default)]
pub(crate) struct Fields {
    /// Requests that loaded a large session together share it until they change it.
    values: Arc<BTreeMap<String, Vec<u8>>>,
    /// Bytes of names and values, counted as `save.lua` does.
    size: usize,
    changed: BTreeSet<String>,
    is_cleared: bool,
    /// The work of the changes, beyond their own bytes: what they replace or remove.
    replaced_cost: usize,
    /// Why a field's latest write was refused.
    refused: BTreeMap<String, Error>,
}

/// What is to be written.
#[derive(Clone, Default)]
pub(crate) struct Changes {
    /// Every stored field goes first, also those that this request never saw.
    pub(crate) clear: bool,
    pub(crate) set: Vec<(String, Vec<u8>)>,
    pub(crate) removed: Vec<String>,
    replaced_cost: usize,
}

impl Changes {
    pub(crate) fn is_empty(&self) -> bool {
        !self.clear && self.set.is_empty() && self.removed.is_empty()
    }

    /// The work for Redis, in bytes.
    pub(crate) fn cost(&self) -> usize {
        let set = self
            .set
            .iter()
            .map(|(name, value)| name.len() + value.len());
        let sizes = set.chain(self.removed.iter().map(String::len));
        self.replaced_cost + sizes.map(|size| size + FIELD_COST).sum::<usize>()
    }
}

pub(crate) fn too_large(max_size: usize) -> Error {
    Error::new(
        ErrorKind::TooLarge,
        format!("the session would be over its limit of {max_size} bytes"),
    )
}

impl Fields {
    pub(crate) fn get(&self, name: &str) -> Option<&[u8]> {
        self.values.get(name).map(Vec::as_slice)
    }

    /// The work for Redis of reading or removing them all, in bytes.
    pub(crate) fn cost(&self) -> usize {
        self.size + self.values.len() * FIELD_COST
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.values.keys().cloned().collect()
    }

    /// Whether this request's own change hides what Redis holds.
    pub(crate) fn is_changed(&self, name: &str) -> bool {
        self.is_cleared || self.changed.contains(name)
    }

    pub(crate) fn has_changes(&self) -> bool {
        self.is_cleared || !self.changed.is_empty()
    }

    /// Notes what Redis holds, which is no change.
    pub(crate) fn observe(&mut self, name: &str, value: Option<Vec<u8>>) {
        self.size -= self.size_of(name);
        let values = Arc::make_mut(&mut self.values);
        match value {
            Some(value) => {
                self.size += name.len() + value.len();
                values.insert(name.to_owned(), value)
            }
            None => values.remove(name),
        };
    }

    pub(crate) fn set(&mut self, name: &str, value: Vec<u8>, max_size: usize) -> Result<()> {
        let size = self.size - self.size_of(name) + name.len() + value.len();
        // A session that is over a lowered limit may still shrink.
        if size > max_size.max(self.size) {
            return Err(too_large(max_size));
        }
        self.replaced_cost += self.size_of(name);
        self.observe(name, Some(value));
        self.changed.insert(name.to_owned());
        Ok(())
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.replaced_cost += self.size_of(name);
        self.observe(name, None);
        self.refused.remove(name);
        self.changed.insert(name.to_owned());
    }

    pub(crate) fn clear(&mut self) {
        *self = Self {
            is_cleared: true,
            replaced_cost: self.replaced_cost + self.cost(),
            ..Self::default()
        };
    }

    /// Sets the fields of `other` that are absent here, unless this request has removed them.
    /// The save checks their size.
    pub(crate) fn fill_from(&mut self, other: &Self) {
        for (name, value) in other.values.iter() {
            if self.get(name).is_none() && !self.is_changed(name) {
                self.observe(name, Some(value.clone()));
                self.changed.insert(name.clone());
            }
        }
    }

    /// Keeps only this request's own changes.
    pub(crate) fn forget_loaded(&mut self) {
        for name in self.names() {
            if !self.changed.contains(&name) {
                self.observe(&name, None);
            }
        }
    }

    /// Notes how a write of the field ended, and passes that on.
    pub(crate) fn note<T>(&mut self, name: &str, written: Result<T>) -> Result<T> {
        match &written {
            Ok(_) => self.refused.remove(name),
            Err(error) => self.refused.insert(name.to_owned(), error.clone()),
        };
        written
    }

    /// A refused write that no later one has made up for.
    pub(crate) fn refusal(&self) -> Option<&Error> {
        self.refused.values().next()
    }

    pub(crate) fn take_changes(&mut self) -> Changes {
        let mut changes = Changes {
            clear: std::mem::take(&mut self.is_cleared),
            replaced_cost: std::mem::take(&mut self.replaced_cost),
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
