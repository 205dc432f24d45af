//! The lock, as the lease module sees it.

use crate::client::Script;
use crate::lease::Kind;

pub(super) static LOCK: Kind = Kind {
    script: Script::new(concat!(
        include_str!("../client/clock.lua"),
        include_str!("../lease/line/protocol.lua"),
        include_str!("lock.lua"),
    )),
    pattern: "lock",
    noun: "lock",
    busy_message: "the lock is held by someone else",
    outcome_metric: "redis_layers_lock_total",
    wait_metric: "redis_layers_lock_wait_seconds",
    held_metric: "redis_layers_lock_held_seconds",
};
