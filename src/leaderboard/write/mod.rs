//! Changes boards. A `submission` becomes an `update` of each board that it feeds, and updates go to
//! Redis in a `batch`.

pub(super) mod batch;
pub(super) mod submission;
mod update;
