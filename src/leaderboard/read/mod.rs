//! Reads boards. A `query` gives each `entry` as of one moment, and a large page fetches its
//! `page_data` apart.

pub(crate) mod entry;
pub(super) mod page_data;
pub(super) mod query;
