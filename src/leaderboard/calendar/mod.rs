//! Which board a moment belongs to: a `period` of the calendar, or a `season` of the application's.

pub(crate) mod period;
pub(crate) mod season;
