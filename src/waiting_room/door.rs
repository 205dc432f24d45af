//! The steps of visitors in Redis. `state.lua` and `door.lua` describe them.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use redis::ToRedisArgs;

use super::room::Occupancy;
use crate::client::{Batch, Batcher, KeyName, Keyspace, Redis, Script, digest, millis};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::sleep;

static DOOR: Script = Script::new(lua!("waiting_room/lua/door.lua"));
static OCCUPANCY: Script = Script::new(lua!("waiting_room/lua/occupancy.lua"));

/// How long a visitor that has yet to show that it keeps its cookie stays inside, and in line.
const IDLE_ON_TRIAL: Duration = Duration::from_secs(30);
const PATIENCE_ON_TRIAL: Duration = Duration::from_secs(10);

const TENDING_INTERVAL: Duration = Duration::from_secs(1);

/// 132 bits of a digest.
const ID_CHARS: usize = 22;

#[derive(Clone, Copy, Debug)]
pub(super) struct Config {
    pub(super) capacity: u32,
    pub(super) per_minute: Option<u32>,
    pub(super) max_waiting: u32,
    pub(super) idle_timeout: Duration,
    pub(super) patience: Duration,
}

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub(super) enum Action {
    Ask = b'a',
    AskWithCookie = b'c',
    AskWithoutCookie = b'n',
    AskAsBrowserWithCookie = b'C',
    AskAsBrowserWithoutCookie = b'N',
    Leave = b'l',
    Tend = b't',
}

/// A visitor as Redis knows it: by a digest, since a key may be a secret and a cookie is one.
#[derive(Clone, Copy, Default)]
pub(super) struct Visitor([u8; ID_CHARS]);

impl Visitor {
    pub(super) fn with_key(key: &[u8]) -> Self {
        Self::of(b"key:", key)
    }

    pub(super) fn with_cookie(value: &[u8]) -> Self {
        Self::of(b"cookie:", value)
    }

    fn of(kind: &[u8], name: &[u8]) -> Self {
        let digest = digest([kind, name].concat());
        Self(digest.as_bytes().first_chunk().copied().unwrap_or_default())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Answer {
    pub(super) number: i64,
    /// How long the line takes to move one place. `None` while the room is closed.
    pub(super) pace: Option<Duration>,
    /// How many waited before this batch, and still do. Those behind them are new.
    pub(super) known: u32,
    has_line: bool,
    has_more_to_tend: bool,
}

/// The keys of one room.
pub(crate) struct Keys {
    pub(super) redis: Redis,
    names: [KeyName; 5],
}

impl Keys {
    pub(crate) fn new(redis: &Redis, name: &str) -> Self {
        let state = Keyspace::new(redis, "waiting1", name).key(name);
        let [inside, line, deadlines, log] =
            ["inside", "line", "deadlines", "log"].map(|it| state.child(it));
        Self {
            redis: redis.clone(),
            names: [state, inside, line, deadlines, log],
        }
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.names[0] == other.names[0]
    }

    /// `capacity` is the caller's own, if it has one.
    pub(crate) async fn occupancy(&self, capacity: Option<u32>) -> Result<Occupancy> {
        let (inside, waiting, set, last) = self.count(None::<u32>).await?;
        Ok(Occupancy {
            inside,
            waiting,
            capacity: set.or(capacity).or(last).unwrap_or(0),
        })
    }

    pub(super) async fn set_capacity(&self, capacity: Option<u32>) -> Result<()> {
        let text = capacity.map(|it| it.to_string()).unwrap_or_default();
        self.count(text).await.map(drop)
    }

    async fn count(
        &self,
        change: impl ToRedisArgs,
    ) -> Result<(u32, u32, Option<u32>, Option<u32>)> {
        let call = self.redis.script(&OCCUPANCY, &self.names).arg(change);
        call.run::<Option<_>>().await?.ok_or_else(unknown_format)
    }
}

pub(super) struct Door {
    pub(super) name: Arc<str>,
    batcher: Batcher<Steps>,
    is_tended: AtomicBool,
}

struct Steps {
    keys: Keys,
    config: Config,
}

impl Door {
    pub(super) fn new(redis: &Redis, name: &str, config: Config) -> Arc<Self> {
        let keys = Keys::new(redis, name);
        Arc::new(Self {
            name: name.into(),
            batcher: Batcher::new(redis, Steps { keys, config }),
            is_tended: AtomicBool::new(false),
        })
    }

    pub(super) fn keys(&self) -> &Keys {
        &self.batcher.batch().keys
    }

    pub(super) fn config(&self) -> Config {
        self.batcher.batch().config
    }

    pub(super) async fn step(self: &Arc<Self>, action: Action, visitor: Visitor) -> Result<Answer> {
        let answer = self.batcher.submit(0, (action, visitor)).await?;
        if answer.has_line && !self.is_tended.swap(true, SeqCst) {
            let tending = tend(Arc::downgrade(self));
            self.keys().redis.spawn_untracked(tending);
        }
        Ok(answer)
    }
}

/// Runs while there is a line. It keeps the room's clock going, and takes an abandoned line apart in
/// small steps, where its expiry would block Redis.
async fn tend(door: Weak<Door>) {
    let mut pause = TENDING_INTERVAL;
    loop {
        sleep(pause).await;
        let Some(door) = door.upgrade() else {
            return;
        };
        // From here on, whoever sees a line starts another task. Only one of the two goes on.
        door.is_tended.store(false, SeqCst);
        let answer = door
            .batcher
            .submit(0, (Action::Tend, Visitor::default()))
            .await;
        if answer.as_ref().is_ok_and(|it| !it.has_line) || door.is_tended.swap(true, SeqCst) {
            return;
        }
        pause = match answer.is_ok_and(|it| it.has_more_to_tend) {
            true => Duration::from_millis(1),
            false => TENDING_INTERVAL,
        };
    }
}

impl Batch for Steps {
    type Request = (Action, Visitor);
    type Reply = Answer;

    const MAX_SIZE: usize = 128;

    async fn run(&self, steps: &mut [Self::Request]) -> Result<Vec<Answer>> {
        let Config {
            capacity,
            per_minute,
            max_waiting,
            idle_timeout,
            patience,
        } = self.config;
        let on_trial = [
            idle_timeout.min(IDLE_ON_TRIAL),
            patience.min(PATIENCE_ON_TRIAL),
        ];
        let call = self.keys.redis.script(&DOOR, &self.keys.names);
        let call = call.arg((capacity, per_minute.unwrap_or(0), max_waiting));
        let mut call = call.arg((&[idle_timeout, patience].map(millis), &on_trial.map(millis)));
        for (action, visitor) in steps.iter() {
            let mut step = [*action as u8; 1 + ID_CHARS];
            step[1..].copy_from_slice(&visitor.0);
            call = call.arg(&step[..]);
        }
        let reply: Option<(u32, u32, bool, i64, Vec<i64>)> = call.run().await?;
        let (waiting, known, has_more_to_tend, pace, numbers) = reply.ok_or_else(unknown_format)?;
        let answer = |number| Answer {
            number,
            pace: pace.try_into().ok().map(Duration::from_micros),
            known,
            has_line: waiting > 0,
            has_more_to_tend,
        };
        Ok(numbers.into_iter().map(answer).collect())
    }
}

fn unknown_format() -> Error {
    let message = "the waiting room is stored in a format that this release does not know";
    Error::new(ErrorKind::UnknownFormat, message)
}
