//! When a schedule's ticks fall. Times are Unix milliseconds.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::error::{Error, ErrorKind, Result};

/// For an expression, and for the name of a time zone.
const MAX_TEXT_SIZE: usize = 256;

/// What each field counts, and how many of those come before it starts over.
const FIELDS: [(&str, u16); 6] = [
    ("seconds", 60),
    ("minutes", 60),
    ("hours", 24),
    ("days", 31),
    ("months", 12),
    ("days of the week", 7),
];

pub(super) enum Timing {
    Cron(Box<Cron>, TimeZone),
    Every(i64),
}

impl Timing {
    pub(super) fn cron(expression: &str, zone: &str) -> Result<Self> {
        if expression.len().max(zone.len()) > MAX_TEXT_SIZE {
            return Err(Error::config(
                "a cron expression and the name of its time zone can have 256 bytes each",
            ));
        }
        // As in Vixie cron, `30 2,14 * * *` names times of day, which a change of clocks neither
        // skips nor repeats.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard);
        // Quartz and AWS write a step as `0/20`.
        let cron = parser
            .sloppy_ranges(true)
            .build()
            .parse(expression)
            .map_err(|cause| {
                let message =
                    format!("{expression:?} is not a cron expression such as \"30 2 * * *\"");
                Error::caused_by(ErrorKind::Config, message, cause.to_string())
            })?;
        Ok(Self::Cron(Box::new(cron), time_zone(zone)?))
    }

    pub(super) fn first_after(&self, time: i64) -> Option<i64> {
        match self {
            Self::Every(interval) => (time - time.rem_euclid(*interval)).checked_add(*interval),
            Self::Cron(cron, zone) => {
                let next = cron.find_next_occurrence(&whole_second(time, zone)?, false);
                Some(next.ok()?.timestamp().as_millisecond())
            }
        }
    }

    pub(super) fn last_up_to(&self, time: i64) -> Option<i64> {
        match self {
            Self::Every(interval) => Some(time - time.rem_euclid(*interval)),
            Self::Cron(cron, zone) => {
                let last = cron.find_previous_occurrence(&whole_second(time, zone)?, true);
                Some(last.ok()?.timestamp().as_millisecond())
            }
        }
    }
}

fn time_zone(name: &str) -> Result<TimeZone> {
    if ["UTC", "Etc/UTC"]
        .iter()
        .any(|utc| utc.eq_ignore_ascii_case(name))
    {
        return Ok(TimeZone::UTC);
    }
    TimeZone::get(name).map_err(|_| {
        Error::config(format!(
            "this system does not know the time zone {name:?}; \
             give a name such as \"Europe/Berlin\", and install the package tzdata"
        ))
    })
}

/// Refuses an expression that parses, but would not tick as its writer expects.
pub(super) fn check_meaning(expression: &str) -> Result<()> {
    let fields = Vec::from_iter(expression.split(' '));
    let units = &FIELDS[usize::from(fields.len() == 5)..];
    for (field, (unit, span)) in fields.iter().zip(units) {
        let mut steps = (field.split(',')).filter_map(|part| part.split_once('/')?.1.parse().ok());
        if steps.any(|step: u16| step > *span) {
            return Err(Error::config(format!(
                "cron starts over after {span} {unit}, so it cannot keep the step in {field:?}; \
                 use `Schedule::every`"
            )));
        }
    }
    // Quartz and AWS, whose mark is `?`, count Sunday as 1. Cron and Spring count Monday as 1.
    let weekdays = fields.get(units.len() - 1).copied().unwrap_or_default();
    let days = weekdays
        .split(',')
        .filter_map(|part| part.split(['/', '#']).next());
    if expression.contains('?') && days.flat_map(str::bytes).any(|byte| byte.is_ascii_digit()) {
        return Err(Error::config(
            "with `?`, a number for a day of the week is ambiguous; write a name such as MON",
        ));
    }
    Ok(())
}

fn whole_second(time: i64, zone: &TimeZone) -> Option<jiff::ZonedDateTime> {
    let second = Timestamp::from_second(time.div_euclid(1000)).ok()?;
    Some(second.to_zoned_datetime(zone.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks(expression: &str, after: &str) -> Vec<String> {
        let timing = Timing::cron(expression, "Europe/Berlin").unwrap();
        let after = after.parse::<Timestamp>().unwrap().as_millisecond();
        let ticks = std::iter::successors(Some(after), |&tick| timing.first_after(tick));
        let text = |tick| Timestamp::from_millisecond(tick).unwrap().to_string();
        ticks.skip(1).take(2).map(text).collect()
    }

    #[test]
    fn a_time_of_day_that_clocks_skip_runs_right_after_the_gap() {
        let expected = ["2026-03-29T01:00:00Z", "2026-03-30T00:30:00Z"];
        assert_eq!(ticks("30 2 * * *", "2026-03-28T12:00:00.5Z"), expected);
    }

    #[test]
    fn a_time_of_day_that_clocks_repeat_runs_once() {
        let expected = ["2026-10-25T00:30:00Z", "2026-10-25T13:30:00Z"];
        assert_eq!(ticks("30 2,14 * * *", "2026-10-24T22:00:00Z"), expected);
    }

    #[test]
    fn a_wildcard_keeps_its_pace_through_a_repeated_hour() {
        let expected = ["2026-10-25T00:30:00Z", "2026-10-25T01:30:00Z"];
        assert_eq!(ticks("30 * * * *", "2026-10-25T00:00:00Z"), expected);
    }
}
