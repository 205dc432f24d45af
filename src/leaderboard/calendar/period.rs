//! Which stretch of time a board covers.

use std::ops::Range;
use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

const DAY: Duration = Duration::from_secs(24 * 3600);

/// How often a board starts afresh, at midnight in its time zone. For periods with bounds of your
/// own choice, see [`Leaderboard::season`](crate::leaderboard::Leaderboard::season).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Period {
    /// Never.
    #[default]
    AllTime,
    /// Every day.
    Daily,
    /// Every Monday.
    Weekly,
    /// On the first of every month.
    Monthly,
}

/// One day, week, month or season.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Interval {
    /// Part of the stored format.
    pub(crate) id: String,
    /// In milliseconds since 1970.
    pub(crate) millis: Range<i64>,
}

impl Period {
    pub(crate) fn default_ttl(self) -> Option<Duration> {
        match self {
            Self::AllTime => None,
            Self::Daily => Some(7 * DAY),
            Self::Weekly => Some(35 * DAY),
            Self::Monthly => Some(366 * DAY),
        }
    }

    /// The period that lies `back` periods before the one that holds `moment`.
    pub(crate) fn interval(
        self,
        zone: &TimeZone,
        moment: i64,
        back: u32,
    ) -> Result<Interval, jiff::Error> {
        let today = || Timestamp::from_millisecond(moment).map(|at| zone.to_datetime(at).date());
        let (letter, first_day, length) = match self {
            Self::AllTime => {
                let (id, millis) = ("all".into(), i64::MIN..i64::MAX);
                return Ok(Interval { id, millis });
            }
            Self::Daily => ('d', today()?, Span::new().days(1)),
            Self::Weekly => ('w', monday_of(today()?)?, Span::new().weeks(1)),
            Self::Monthly => ('m', today()?.first_of_month(), Span::new().months(1)),
        };
        let start_of = |day: Date| {
            let midnight = day.to_zoned_datetime(zone.clone());
            midnight.map(|at| at.timestamp().as_millisecond())
        };
        // Where clocks go back over midnight, the new day has begun although the date is the old.
        let has_ended = moment >= start_of(first_day.checked_add(length)?)?;
        let shift = length.checked_mul(i64::from(has_ended) - i64::from(back))?;
        let first_day = first_day.checked_add(shift)?;
        Ok(Interval {
            id: format!("{letter}{first_day}"),
            millis: start_of(first_day)?..start_of(first_day.checked_add(length)?)?,
        })
    }
}

fn monday_of(day: Date) -> Result<Date, jiff::Error> {
    day.checked_sub(Span::new().days(day.weekday().to_monday_zero_offset()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn interval(period: Period, zone: &str, moment: &str, back: u32) -> (String, i64) {
        let moment = moment.parse::<Timestamp>().unwrap().as_millisecond();
        let interval = period
            .interval(&TimeZone::get(zone).unwrap(), moment, back)
            .unwrap();
        assert!(back > 0 || interval.millis.contains(&moment));
        (
            interval.id,
            (interval.millis.end - interval.millis.start) / 3_600_000,
        )
    }

    #[test]
    fn periods_follow_the_calendar_of_their_zone() {
        use Period::*;
        for (period, zone, moment, back, id, hours) in [
            (
                Daily,
                "Europe/Berlin",
                "2025-03-29T23:00Z",
                0,
                "d2025-03-30",
                23,
            ),
            (
                Daily,
                "Europe/Berlin",
                "2025-10-26T23:00Z",
                1,
                "d2025-10-26",
                25,
            ),
            // A day without a midnight.
            (
                Daily,
                "America/Sao_Paulo",
                "2018-11-04T03:00Z",
                0,
                "d2018-11-04",
                23,
            ),
            // Clocks went from 00:01 back to 23:01.
            (
                Daily,
                "America/St_Johns",
                "2010-11-07T03:00Z",
                0,
                "d2010-11-07",
                25,
            ),
            (Weekly, "UTC", "2026-01-04T23:59Z", 0, "w2025-12-29", 168),
            (
                Weekly,
                "Asia/Tokyo",
                "2026-01-04T15:00Z",
                0,
                "w2026-01-05",
                168,
            ),
            (
                Monthly,
                "UTC",
                "2024-03-31T12:00Z",
                1,
                "m2024-02-01",
                29 * 24,
            ),
        ] {
            assert_eq!(interval(period, zone, moment, back), (id.into(), hours));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn periods_hold_their_moment_and_leave_no_gap(
            period in prop::sample::select(&[Period::Daily, Period::Weekly, Period::Monthly]),
            zone in prop::sample::select(&["UTC", "America/Santiago", "Australia/Lord_Howe"]),
            moment in 0..4_000_000_000_000_i64,
        ) {
            let zone = TimeZone::get(zone).unwrap();
            let current = period.interval(&zone, moment, 0).unwrap();
            let before = period.interval(&zone, moment, 1).unwrap();
            prop_assert!(current.millis.contains(&moment));
            prop_assert_eq!(before.millis.end, current.millis.start);
            prop_assert_eq!(before, period.interval(&zone, current.millis.start - 1, 0).unwrap());
        }
    }
}
