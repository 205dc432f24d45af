//! The days, weeks, months and years of a time zone.

use std::fmt;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CalendarUnit {
    Day,
    Week,
    Month,
    Year,
}

impl CalendarUnit {
    pub(crate) const ALL: [Self; 4] = [Self::Day, Self::Week, Self::Month, Self::Year];

    /// Key names hold this text.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Year => "year",
        }
    }

    pub(crate) const fn usual_length(self) -> Duration {
        let days = match self {
            Self::Day => 1,
            Self::Week => 7,
            Self::Month => 30,
            Self::Year => 365,
        };
        Duration::from_secs(days * 86_400)
    }

    /// The first day of the period that holds `day`, and the period's length.
    fn period_of(self, day: Date) -> Result<(Date, Span), jiff::Error> {
        let since_monday = Span::new().days(day.weekday().to_monday_zero_offset());
        Ok(match self {
            Self::Day => (day, Span::new().days(1)),
            Self::Week => (day.checked_sub(since_monday)?, Span::new().weeks(1)),
            Self::Month => (day.first_of_month(), Span::new().months(1)),
            Self::Year => (day.first_of_year(), Span::new().years(1)),
        })
    }
}

/// The name of a time zone, held inline so that a quota stays `Copy`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ZoneName {
    /// Longer than any real name, so that one which was cut short is unknown.
    bytes: [u8; 40],
    length: u8,
}

impl ZoneName {
    pub(crate) const fn new(name: &str) -> Self {
        let (name, mut bytes, mut length) = (name.trim_ascii().as_bytes(), [0; 40], 0);
        while length < name.len() && length < bytes.len() {
            bytes[length] = name[length];
            length += 1;
        }
        let length = length as u8;
        Self { bytes, length }
    }

    pub(crate) fn look_up(&self) -> Option<TimeZone> {
        let zone = TimeZone::get(&self.to_string()).ok();
        zone.filter(|zone| !zone.is_unknown())
    }
}

impl fmt::Display for ZoneName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.bytes[..self.length.into()]))
    }
}

debug_fields!(ZoneName, |it| name: it.to_string());

/// Redis has no time zones, so a call tells it the period that is thought to be current. If its
/// clock is outside that period it does nothing but report the time, and is asked again.
#[derive(Debug)]
pub(crate) struct Calendar {
    unit: CalendarUnit,
    zone: TimeZone,
    /// In Unix milliseconds. The standard mutex keeps a `Decision` unwind safe.
    current: Mutex<Range<u64>>,
}

impl Calendar {
    pub(crate) fn new(unit: CalendarUnit, zone: TimeZone) -> Result<Self> {
        let current = Mutex::new(0..0);
        let calendar = Self {
            unit,
            zone,
            current,
        };
        calendar.period(Some(local_time()))?;
        Ok(calendar)
    }

    /// The period that holds the Unix millisecond `at`, or else the one that was last asked for.
    pub(crate) fn period(&self, at: Option<u64>) -> Result<Range<u64>> {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(at) = at.filter(|at| !current.contains(at)) {
            let period = self.work_out(at.try_into().unwrap_or(i64::MAX));
            *current = period.map_err(|_| Error::unexpected_reply())?;
        }
        Ok(current.clone())
    }

    fn work_out(&self, at: i64) -> Result<Range<u64>, jiff::Error> {
        let start_of = |day: Date| {
            let midnight = day.to_zoned_datetime(self.zone.clone());
            midnight.map(|start| start.timestamp().as_millisecond())
        };
        let today = self.zone.to_datetime(Timestamp::from_millisecond(at)?);
        let (mut first_day, length) = self.unit.period_of(today.date())?;
        // Where clocks go back over midnight, the new day has begun although the date is the old.
        if at >= start_of(first_day.checked_add(length)?)? {
            first_day = first_day.checked_add(length)?;
        }
        let (start, end) = (
            start_of(first_day)?,
            start_of(first_day.checked_add(length)?)?,
        );
        Ok(start.max(0).unsigned_abs()..end.max(0).unsigned_abs())
    }
}

/// This machine's Unix milliseconds, as a guess at those of Redis.
pub(crate) fn local_time() -> u64 {
    Timestamp::now().as_millisecond().max(0).unsigned_abs()
}
