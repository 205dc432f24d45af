//! A calendar that knows nothing of jiff: its dates and its zones' rules are written here.

use crate::rate_limit::quota::calendar::CalendarUnit;

const MINUTE: u64 = 60_000;
pub(super) const HOUR: u64 = 60 * MINUTE;
pub(super) const DAY: u64 = 24 * HOUR;

pub(super) const ZONES: [&str; 5] = [
    "UTC",
    "Asia/Kathmandu",
    "Europe/Berlin",
    "America/New_York",
    "America/Havana",
];

fn days_in(year: u64, month: u64) -> u64 {
    let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    match month {
        2 => 28 + u64::from(is_leap),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// Days since 1970.
pub(super) fn day_number(year: u64, month: u64, day: u64) -> u64 {
    let leap_days = |through: u64| through / 4 - through / 100 + through / 400;
    let years = 365 * (year - 1970) + leap_days(year - 1) - leap_days(1969);
    years + (1..month).map(|month| days_in(year, month)).sum::<u64>() + day - 1
}

fn year_and_month(day: u64) -> (u64, u64) {
    let year = (1970 + day / 366..).find(|year| day_number(year + 1, 1, 1) > day);
    let year = year.unwrap();
    let month = (1..=12).rfind(|month| day_number(year, *month, 1) <= day);
    (year, month.unwrap())
}

/// Midnight in UTC on the first Sunday from this date on. 1970 began on a Thursday.
pub(super) fn sunday_from(year: u64, month: u64, day: u64) -> u64 {
    let sunday = (day_number(year, month, day)..).find(|day| day % 7 == 3);
    sunday.unwrap() * DAY
}

/// What the clocks of `zone` show at the Unix millisecond `at`.
fn local(zone: &str, at: u64) -> u64 {
    let (year, _) = year_and_month(at / DAY);
    let summer = |from: u64, until: u64| HOUR * u64::from((from..until).contains(&at));
    let (march, november) = (sunday_from(year, 3, 8), sunday_from(year, 11, 1));
    match zone {
        "UTC" => at,
        "Asia/Kathmandu" => at + 5 * HOUR + 45 * MINUTE,
        "Europe/Berlin" => {
            let (from, until) = (sunday_from(year, 3, 25), sunday_from(year, 10, 25));
            at + HOUR + summer(from + HOUR, until + HOUR)
        }
        "America/New_York" => at - 5 * HOUR + summer(march + 7 * HOUR, november + 6 * HOUR),
        // Here one day has no midnight, and another has two.
        _ => at - 5 * HOUR + summer(march + 5 * HOUR, november + 5 * HOUR),
    }
}

/// A number that is the same throughout a period, and higher in the next.
pub(super) fn period_of(unit: CalendarUnit, zone: &str, at: u64) -> u64 {
    let day = local(zone, at) / DAY;
    let (year, month) = year_and_month(day);
    match unit {
        CalendarUnit::Day => day,
        CalendarUnit::Week => (day + 3) / 7,
        CalendarUnit::Month => year * 12 + month,
        CalendarUnit::Year => year,
    }
}

/// The first millisecond of the next period, by bisection.
pub(super) fn end_of(unit: CalendarUnit, zone: &str, at: u64) -> u64 {
    let (period, mut low, mut high) = (period_of(unit, zone, at), at, at + 367 * DAY);
    while low < high {
        let middle = low.midpoint(high);
        if period_of(unit, zone, middle) > period {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    low
}
