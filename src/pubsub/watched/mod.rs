//! One `value` in Redis, whose changes are announced. Each `watcher` then reads it again.

pub(super) mod value;
pub(super) mod watcher;
