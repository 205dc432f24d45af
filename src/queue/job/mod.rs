//! What producers, workers and operators all know of a job: its ID, its stored form, its trace, and
//! the news of its end.

pub(crate) mod encoding;
pub(super) mod events;
pub(crate) mod id;
pub(crate) mod trace;
