//! Mends a queue's timers after Redis's clock has been set back, by NTP or in a failover.
//!
//! What was timed by the later clock would wait for as long as the step was. Redis remembers the
//! step until a rewind has ended, so any worker completes what another began.

use std::time::Duration;

use super::definition::Definition;
use super::ticker::read_schedules;
use super::timing::Timing;
use crate::client::{Script, millis};
use crate::error::Result;
use crate::queue::limits::Limits;
use crate::queue::store::{MAX_MOVED_BYTES, QueueStore};

static JOBS: Script = Script::new(lua!("queue/lua/work/rewind.lua"));
static SCHEDULES: Script = Script::new(lua!("queue/lua/schedule/rewind.lua"));

/// As in Vixie cron, after a step of more ms than this the earlier clock counts as wrong.
const CORRECTION: i64 = 3 * 60 * 60 * 1000;
const PAGE_SIZE: usize = 100;

/// `step` is in ms.
pub(super) async fn rewind(
    store: &QueueStore,
    limits: Limits,
    step: i64,
    lease: Duration,
) -> Result<()> {
    let queue = &*store.name;
    tracing::warn!(queue, step_ms = step, "Redis's clock was set back");
    // A tick that another worker enqueues meanwhile shifts the pages, which can hide a schedule.
    while rewind_schedules(store, limits, step).await? {}
    for name in store.depth().await?.1 {
        let (group, mut cursor) = (store.of_group(&name), Some((1, String::new())));
        while let Some(from) = cursor.take() {
            let call = store.redis.script(&JOBS, group.keys_with_tracked());
            let call = call.arg((&name, step, millis(lease), from));
            cursor = call.expecting(MAX_MOVED_BYTES).run().await?;
        }
    }
    let keys = store.queue_keys().chain(store.schedule_keys());
    store.redis.script(&SCHEDULES, keys).run().await
}

/// Says whether it has changed any.
async fn rewind_schedules(store: &QueueStore, limits: Limits, step: i64) -> Result<bool> {
    let (mut passed, mut has_changed) = (0, false);
    loop {
        let page = read_schedules(store, limits, passed..passed + PAGE_SIZE, false).await?;
        if page.rows.is_empty() {
            return Ok(has_changed);
        }
        passed += page.rows.len();
        let changes = page.rows.iter().filter_map(|(name, tick, stored, _)| {
            let timing = Definition::decode(stored).ok()?.0.schedule.timing().ok()?;
            Some((name, tick, earlier_tick(&timing, *tick, page.now, step)?))
        });
        let changes = Vec::from_iter(changes);
        if !changes.is_empty() {
            has_changed = true;
            let keys = store.queue_keys().chain(store.schedule_keys());
            (store
                .redis
                .script(&SCHEDULES, keys)
                .arg(changes)
                .run::<()>())
            .await?;
        }
    }
}

/// After a small step a lone tick is not repeated, so that a nightly job does not run twice.
fn earlier_tick(timing: &Timing, tick: i64, now: i64, step: i64) -> Option<i64> {
    let first = timing.first_after(now).filter(|first| *first < tick)?;
    (step > CORRECTION || timing.first_after(first)? < tick).then_some(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_tick_is_repeated_only_after_a_large_step() {
        const HOUR: i64 = 3_600_000;
        let (daily, hourly) = (Timing::Every(24 * HOUR), Timing::Every(HOUR));
        let earlier = |timing, tick, step| earlier_tick(timing, tick, 23 * HOUR + 1, step);
        assert_eq!(earlier(&daily, 24 * HOUR, 24 * HOUR), None);
        assert_eq!(earlier(&daily, 48 * HOUR, 2 * HOUR), None);
        assert_eq!(earlier(&daily, 48 * HOUR, 24 * HOUR), Some(24 * HOUR));
        assert_eq!(earlier(&hourly, 26 * HOUR, 2 * HOUR), Some(24 * HOUR));
    }
}
