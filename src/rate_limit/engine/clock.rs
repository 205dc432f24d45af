//! What this instance has seen of the clock of Redis, by which a script can tell that it stepped back.

use std::time::Instant;

use parking_lot::Mutex;

use super::request::RedisTime;

/// A smaller step does no harm, and the masters of a Cluster may differ by this much.
const TOLERANCE: RedisTime = 50;

#[derive(Default)]
pub(crate) struct RedisClock(Mutex<Sightings>);

#[derive(Clone, Copy, Default)]
pub(super) struct Sightings {
    latest: Option<Sighting>,
    /// The last before a step, for as long as keys from then can still lie ahead.
    before_step: Option<Sighting>,
}

#[derive(Clone, Copy)]
struct Sighting {
    time: RedisTime,
    at: Instant,
}

impl Sightings {
    /// A time that the clock has passed, what it should show by now, and what it would without its last
    /// step. Each is 0 if it is not known.
    pub(super) fn times(self) -> [RedisTime; 3] {
        let by_now = |it: Sighting| it.time.saturating_add(it.at.elapsed().as_millis() as u64);
        let seen = self.before_step.or(self.latest).map_or(0, |it| it.time);
        [
            seen.saturating_sub(TOLERANCE),
            self.latest.map_or(0, by_now),
            self.before_step.map_or(0, by_now),
        ]
    }
}

impl RedisClock {
    pub(super) fn sightings(&self) -> Sightings {
        *self.0.lock()
    }

    /// Replies can overtake each other, so only what was `known` before the call shows a step.
    pub(super) fn note(&self, time: RedisTime, known: Sightings) {
        let is_ahead = |it: &Sighting| it.time.saturating_sub(TOLERANCE) > time;
        let (at, mut sightings) = (Instant::now(), self.0.lock());
        sightings.before_step =
            (known.latest.filter(is_ahead)).or(sightings.before_step.filter(is_ahead));
        sightings.latest = Some(Sighting { time, at });
    }
}
