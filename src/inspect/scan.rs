//! The walk through all keys under the prefix, one bounded call at a time.

use super::names::{Name, NamesInUse};
use super::pattern::Pattern;
use crate::client::{Master, Redis};
use crate::error::Result;

/// A search for the names in use, made by [`Inspector::scan`](super::Inspector::scan).
///
/// It keeps up to 10,000 names. A name is in use while it has a key or
/// [statistics](Redis::record_statistics). A pub/sub channel has neither.
pub struct Scan {
    redis: Redis,
    /// Those that are left, the current one last. `None` before the first step.
    masters: Option<Vec<Master>>,
    cursor: u64,
    pub(crate) found: NamesInUse,
}

impl Scan {
    pub(super) fn new(redis: &Redis) -> Self {
        Self {
            redis: redis.clone(),
            masters: None,
            cursor: 0,
            found: NamesInUse::default(),
        }
    }

    /// Looks at about 1,000 more keys with one `SCAN`, and says whether any are left.
    ///
    /// After an error the rest of that master is skipped. Call it again to go on with the others.
    pub async fn advance(&mut self) -> Result<bool> {
        if self.masters.is_none() {
            let masters = self.redis.masters().await;
            self.masters = Some(masters.clone().unwrap_or_default());
            masters?;
        }
        let masters = self.masters.get_or_insert_default();
        let Some(master) = masters.last() else {
            return Ok(false);
        };
        let step = master.scan(self.cursor).await;
        self.cursor = step.as_ref().map_or(0, |(cursor, _)| *cursor);
        if self.cursor == 0 {
            masters.pop();
        }
        for key in step?.1 {
            self.found.add(&key, self.redis.prefix());
        }
        Ok(!masters.is_empty())
    }

    /// The names found so far, by pattern.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.found.iter()
    }

    /// What was found of one name. Its [`key_count`](Name::key_count) is 0 if nothing was.
    pub fn name(&self, pattern: Pattern, name: &str) -> Name {
        self.found.get(pattern, name)
    }
}

debug_fields!(Scan, |it| redis: it.redis);
