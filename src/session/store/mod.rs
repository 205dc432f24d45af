//! One session in Redis.
//!
//! A client's `token` names a `record`, which holds the application's `fields`. `operations` has all
//! that can be done to one, and sends the usual two in batches: `load` and `save`.

pub(super) mod fields;
pub(super) mod load;
pub(super) mod operations;
pub(super) mod record;
pub(super) mod save;
pub(super) mod token;
