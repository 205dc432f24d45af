//! A leaderboard's configuration, and its defaults.

use super::rules::{Rules, When};
use crate::error::{Error, Result};

const DEFAULT_MAX_DATA_SIZE: usize = 4096;

/// How members with equal scores are ranked. Either way, the first to get there is listed first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Ties {
    /// The first to reach a score ranks higher: 1, 2, 3, 4.
    #[default]
    FirstWins,
    /// They share a rank, and the ranks after it are skipped: 1, 2, 2, 4.
    Shared,
}

#[derive(Clone)]
pub(super) struct Config {
    pub(super) rules: Rules,
    /// The other boards that writes go to.
    pub(super) fed: Vec<Rules>,
    /// An argument that an option could not take.
    pub(super) mistake: Option<Error>,
    pub(super) when: When,
    pub(super) ties: Ties,
    pub(super) max_data_size: Option<usize>,
    pub(super) has_data: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            rules: Rules::new(),
            fed: Vec::new(),
            mistake: None,
            when: When::default(),
            ties: Ties::default(),
            max_data_size: None,
            has_data: false,
        }
    }
}

impl Config {
    /// This board, and then those that it feeds.
    pub(super) fn boards(&self) -> impl Iterator<Item = &Rules> {
        std::iter::once(&self.rules).chain(&self.fed)
    }

    pub(super) fn data_limit(&self) -> usize {
        self.max_data_size.unwrap_or(DEFAULT_MAX_DATA_SIZE)
    }

    pub(super) fn check(&self) -> Result<()> {
        self.mistake.clone().map_or(Ok(()), Err)?;
        let lacks_zone = |fed: &Rules| fed.follows_calendar() && fed.zone.is_none();
        let has_idle_zone = self.rules.zone.is_some() && !self.rules.follows_calendar();
        let fault = match self.max_data_size {
            Some(0) => Some("`max_data_size` must be above 0"),
            Some(_) if !self.has_data => Some("`max_data_size` has no effect without `with_data`"),
            _ if self.when.moment.is_some() && self.boards().all(Rules::is_all_time) => Some(
                "an all-time leaderboard has no past: set a `period` or a `season`, or use no `at`",
            ),
            _ if has_idle_zone && self.fed.iter().any(lacks_zone) => Some(
                "`time_zone` does not reach the boards of `also_feeds`: set it on each of them",
            ),
            _ => None,
        };
        fault.map_or(Ok(()), |fault| Err(Error::config(fault)))?;
        for (index, rules) in self.boards().enumerate() {
            let is_repeated = self
                .boards()
                .take(index)
                .any(|other| other.shares_keys_with(rules));
            if is_repeated {
                return Err(Error::config(
                    "the boards of `also_feeds` must differ in their `period`, or in the names of their seasons",
                ));
            }
            rules.check(self.when)?;
        }
        Ok(())
    }
}
