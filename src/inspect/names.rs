//! The names in use, as gathered from the names of keys.

use std::collections::{BTreeMap, BTreeSet};

use super::pattern::{KeyPieces, Pattern};
use crate::client::{escape_segment, unescape};

const MAX_NAMES: usize = 10_000;
const MAX_ITEMS: usize = 1000;
const MAX_SUFFIXES: usize = 256;

/// Items and suffixes of all names together. Each has at most 96 bytes.
const MAX_DETAILS: usize = 100_000;

/// A queue, limiter, cache or other pattern that has keys in Redis.
#[derive(Clone, Debug)]
pub struct Name {
    pattern: Pattern,
    name: String,
    is_digest: bool,
    key_count: u64,
    /// As they are stored.
    items: BTreeSet<String>,
    /// With their lengths, so that the shortest stay. The long ones are those of single users.
    suffixes: BTreeSet<(usize, String)>,
    is_partial: bool,
}

impl Name {
    fn new(pattern: Pattern, stored: &str) -> Self {
        let name = text_of(stored);
        Self {
            pattern,
            is_digest: name.is_none(),
            name: name.unwrap_or_else(|| stored.to_owned()),
            key_count: 0,
            items: BTreeSet::new(),
            suffixes: BTreeSet::new(),
            is_partial: false,
        }
    }

    /// What it is the name of.
    pub fn pattern(&self) -> Pattern {
        self.pattern
    }

    /// The name that the application gave, unless it [is a digest](Self::is_digest).
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the name was too long for a key, so that Redis holds only `#` and its digest. Give
    /// the whole name to [`Scan::name`](super::Scan::name) to read its state.
    pub fn is_digest(&self) -> bool {
        self.is_digest
    }

    /// About how many Redis keys it has. Keys that come or go during a scan may be miscounted.
    pub fn key_count(&self) -> u64 {
        self.key_count
    }

    /// Up to 1,000 of a lock's or a semaphore's keys, of the users who have sessions, of rooms, or of a
    /// leaderboard's periods. Those that are stored as a digest, or are not text, are left out.
    pub fn items(&self) -> impl Iterator<Item = String> {
        self.items.iter().filter_map(|stored| text_of(stored))
    }

    pub(crate) fn stored_items(&self) -> impl ExactSizeIterator<Item = &str> {
        self.items.iter().map(String::as_str)
    }

    /// As they are stored.
    pub(crate) fn suffixes(&self) -> impl Iterator<Item = &str> {
        self.suffixes.iter().map(|(_, suffix)| suffix.as_str())
    }

    /// For a suffix that is known without a scan.
    pub(crate) fn add_suffix(&mut self, suffix: String) {
        self.suffixes.insert((suffix.len(), suffix));
    }

    /// Whether it has more items or suffixes than were kept.
    pub(crate) fn is_partial(&self) -> bool {
        self.is_partial
    }

    fn details(&self) -> usize {
        self.items.len() + self.suffixes.len()
    }

    fn add(&mut self, key: &KeyPieces<'_>, has_room: bool) {
        if key.is_statistics {
            return;
        }
        self.key_count += 1;
        if let Some(item) = key.item().filter(|item| !self.items.contains(*item)) {
            if has_room && self.items.len() < MAX_ITEMS {
                self.items.insert(item.to_owned());
            } else {
                self.is_partial = true;
            }
        }
        if let Some(suffix) = key.suffix()
            && self.suffixes.insert((suffix.len(), suffix.to_owned()))
            && self.suffixes.len() > if has_room { MAX_SUFFIXES } else { 1 }
        {
            self.suffixes.pop_last();
            self.is_partial = true;
        }
    }
}

pub(crate) fn text_of(stored: &str) -> Option<String> {
    String::from_utf8(unescape(stored)?).ok()
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NamesInUse {
    /// By the name as it is stored.
    names: BTreeMap<Pattern, BTreeMap<String, Name>>,
    count: usize,
    details: usize,
    /// Keys under the prefix that belong to none of the names.
    pub(crate) other_keys: u64,
}

impl NamesInUse {
    pub(super) fn add(&mut self, key: &[u8], prefix: &str) {
        // The dashboard's own note of an action, which lasts for seconds.
        if (key.strip_prefix(prefix.as_bytes())).is_some_and(|it| it.starts_with(b":action1:")) {
            return;
        }
        let Some(key) = KeyPieces::parse(key, prefix) else {
            self.other_keys += 1;
            return;
        };
        let names = self.names.entry(key.pattern).or_default();
        if self.count < MAX_NAMES && !names.contains_key(key.name) {
            names.insert(key.name.to_owned(), Name::new(key.pattern, key.name));
            self.count += 1;
        }
        let Some(name) = names.get_mut(key.name) else {
            self.other_keys += 1;
            return;
        };
        let details_of_others = self.details - name.details();
        name.add(&key, self.details < MAX_DETAILS);
        self.details = details_of_others + name.details();
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Name> {
        self.names.values().flat_map(BTreeMap::values)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.count == MAX_NAMES
    }

    pub(crate) fn get(&self, pattern: Pattern, name: &str) -> Name {
        let stored = escape_segment(name);
        let found = (self.names.get(&pattern)).and_then(|names| names.get(&stored));
        Name {
            name: name.to_owned(),
            is_digest: false,
            ..found.map_or_else(|| Name::new(pattern, &stored), Name::clone)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_kept_is_bounded() {
        let mut names = NamesInUse::default();
        for number in 0..MAX_NAMES + 5 {
            for key in [
                format!("rl:lock1:orders:{{{number}}}"),
                format!("rl:http1:pages:{{0}}:e:/:host%0Au{number}"),
                format!("rl:idem1:{number}:{{k}}"),
            ] {
                names.add(key.as_bytes(), "rl");
            }
        }
        names.add(b"rl:http1:pages:{0}:e:/:host", "rl");
        assert_eq!((names.iter().count(), names.other_keys), (MAX_NAMES, 7));
        let locks = names.get(Pattern::Lock, "orders");
        assert_eq!((locks.key_count(), locks.items().count()), (10_005, 1000));
        let pages = names.get(Pattern::HttpCache, "pages");
        assert_eq!(pages.suffixes().count(), MAX_SUFFIXES);
        assert_eq!(pages.suffixes().next(), Some("host"));
        assert!(locks.is_partial() && pages.is_partial());
    }
}
