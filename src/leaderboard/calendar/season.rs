//! Periods whose names and bounds the application chooses.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;

use super::period::Interval;
use crate::error::{Error, Result};

pub(crate) const DEFAULT_TTL: Duration = Duration::from_secs(366 * 24 * 3600);

const MAX_NAME_BYTES: usize = 256;

/// The first letter of a season's ID, which its name follows. Part of the stored format.
const MARK: char = 's';

/// The seasons of one board, in order. They do not overlap, and may leave gaps.
#[derive(Clone, Debug, Default)]
pub(crate) struct Seasons(Arc<[Interval]>);

/// The season that a call is about.
pub(crate) struct Selected {
    pub(crate) season: Interval,
    /// Whether scores may go to it.
    pub(crate) is_open: bool,
    /// The times at which the same call would select the same.
    pub(crate) valid_during: Range<i64>,
}

impl Seasons {
    pub(crate) fn with(&self, name: &str, during: Range<SystemTime>) -> Result<Self> {
        let refuse = |fault: &str| Error::config(format!("the season {name:?} {fault}"));
        if name.trim().is_empty() || name.len() > MAX_NAME_BYTES {
            return Err(Error::config(
                "a season needs a name of 1 to 256 bytes that is not blank",
            ));
        }
        let millis = |time| {
            let time = Timestamp::try_from(time).map(Timestamp::as_millisecond);
            time.map_err(|_| refuse("is outside the years -9999 to 9999"))
        };
        let season = Interval {
            id: format!("{MARK}{name}"),
            millis: millis(during.start)?..millis(during.end)?,
        };
        if season.millis.is_empty() {
            return Err(refuse("must end after it starts"));
        }
        for other in self.0.iter() {
            if other.id == season.id {
                return Err(refuse("is given twice"));
            }
            if other.millis.start < season.millis.end && season.millis.start < other.millis.end {
                let other = &other.id[MARK.len_utf8()..];
                let fault =
                    format!("overlaps {other:?}; put them on two boards, and use `also_feeds`");
                return Err(refuse(&fault));
            }
        }
        let mut seasons = self.0.to_vec();
        seasons.push(season);
        seasons.sort_by_key(|season| season.millis.start);
        Ok(Self(seasons.into()))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn share_a_name_with(&self, others: &Self) -> bool {
        (self.0.iter()).any(|season| others.0.iter().any(|other| other.id == season.id))
    }

    /// With `back` 0, the last season to have begun by `moment`. With 1, the last to have ended, and
    /// so on. If there is none, it is a season without a name, which is always empty.
    pub(crate) fn select(&self, moment: i64, back: u32) -> Selected {
        let ended = self.0.partition_point(|season| season.millis.end <= moment);
        let (last, next) = (self.0[..ended].last(), self.0.get(ended));
        let running = next.filter(|season| season.millis.contains(&moment));
        let gap =
            last.map_or(i64::MIN, |it| it.millis.end)..next.map_or(i64::MAX, |it| it.millis.start);
        let season = match back {
            0 => running.or(last),
            _ => ended.checked_sub(back as usize).map(|index| &self.0[index]),
        };
        Selected {
            is_open: season.is_some() && (back > 0 || running.is_some()),
            valid_during: running.map_or(gap, |season| season.millis.clone()),
            season: season.cloned().unwrap_or_else(|| Interval {
                id: MARK.into(),
                millis: 0..0,
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_selection_holds_for_as_long_as_it_says(
            bounds in prop::collection::vec((0..40_u64, 1..10_u64), 0..8),
            moment in -2..52_i64,
            back in 0..3_u32,
        ) {
            let at = |millis| UNIX_EPOCH + Duration::from_millis(millis);
            let mut seasons = Seasons::default();
            for (start, length) in bounds {
                let added = seasons.with(&start.to_string(), at(start)..at(start + length));
                seasons = added.unwrap_or(seasons);
            }
            let selected = seasons.select(moment, back);
            prop_assert!(selected.valid_during.contains(&moment));
            let running = seasons.0.iter().filter(|season| season.millis.contains(&moment));
            if back == 0 {
                let open = selected.is_open.then_some(&selected.season);
                prop_assert_eq!(Vec::from_iter(running), Vec::from_iter(open));
            }
            for other in (-2..52).filter(|other| selected.valid_during.contains(other)) {
                let again = seasons.select(other, back);
                prop_assert_eq!((&again.season, again.is_open), (&selected.season, selected.is_open));
            }
        }
    }
}
