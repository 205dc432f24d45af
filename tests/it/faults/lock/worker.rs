//! A process that uses every primitive, and reports what it held.

use std::time::{Duration, SystemTime};

use redis::aio::MultiplexedConnection;
use redis_layers::lock::{Election, Locker, Semaphore};
use redis_layers::{ErrorKind, Result};
use tokio::time::sleep;

use super::history::Span;
use crate::support::{Part, join_all};

/// The test whose name starts a worker.
pub(super) const TEST: &str =
    "faults::lock::overlapping::histories_hold_through_overlapping_faults";
pub(super) const NAME: &str = "crew";
pub(super) const LEASE: Duration = Duration::from_secs(1);
pub(super) const PERMITS: u32 = 3;
pub(super) const ACCOUNTS: [&str; 4] = ["a", "b", "c", "d"];

const READERS: u32 = 100;
const TICK: Duration = Duration::from_millis(15);

/// A database that checks fences. With balances after the two fences, it stores them.
/// A read raises the fence too, so that a stale holder cannot write after its successor has read.
const FENCED: &str = "
for at = 1, 2 do
  if tonumber(redis.call('HGET', 'fences', KEYS[at]) or 0) > tonumber(ARGV[at]) then return false end
end
redis.call('HSET', 'fences', KEYS[1], ARGV[1], KEYS[2], ARGV[2])
if ARGV[3] then redis.call('MSET', KEYS[1], ARGV[3], KEYS[2], ARGV[4]) end
return redis.call('MGET', KEYS[1], KEYS[2])";

struct Worker {
    part: Part,
    locker: Locker,
    semaphore: Semaphore,
    election: Election,
    database: MultiplexedConnection,
    may_lose_writes: bool,
}

/// Its role is its seed, whether Redis may lose writes, and the database's URL. It never ends.
pub(super) async fn work(part: Part) {
    let (seed, may_lose_writes, database): (u64, bool, String) =
        serde_json::from_str(&part.role).unwrap();
    let builder = part.builder().timeout(LEASE / 2);
    let redis = builder.connect_lazy(&part.url).unwrap();
    let database = redis::Client::open(database).unwrap();
    let patient = redis::AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None);
    let database = database.get_multiplexed_async_connection_with_config(&patient);
    let worker = Worker {
        part,
        locker: Locker::new(&redis, NAME).lease(LEASE),
        semaphore: Semaphore::new(&redis, NAME, PERMITS).lease(LEASE),
        election: Election::new(&redis, NAME).lease(LEASE),
        database: database.await.unwrap(),
        may_lose_writes,
    };
    let task = async |task: u64| {
        let mut random = fastrand::Rng::with_seed(seed * 100 + task);
        loop {
            let wait = [Duration::ZERO, LEASE, LEASE][random.usize(..3)];
            let outcome = match task {
                0 | 1 => worker.use_permits(random.u32(1..=2), wait).await,
                2 | 3 => worker.read_or_write(random.usize(..4) == 0, wait).await,
                4 => worker.transfer(&mut random, wait).await,
                _ => worker.lead().await,
            };
            if let Err(error) = outcome {
                let is_contention = matches!(error.kind(), ErrorKind::Busy | ErrorKind::Lost);
                assert!(error.is_outage() || is_contention, "{error:?}");
            }
            sleep(TICK).await;
        }
    };
    join_all((0..6).map(task)).await;
}

pub(super) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

fn span(resource: &str, weight: u32, capacity: u32, fence: Option<u64>) -> Span {
    Span {
        resource: resource.to_owned(),
        capacity,
        weight,
        fence,
        grant: fastrand::u64(..),
        start: now(),
        end: 0,
    }
}

impl Worker {
    /// The clock is read before the loss signal, so a process that is stopped claims too little
    /// and never too much.
    async fn hold(&self, spans: &mut [Span], is_lost: impl Fn() -> bool) {
        for _ in 0..2 {
            sleep(TICK).await;
            let end = now();
            if is_lost() {
                return;
            }
            for span in &mut *spans {
                span.end = end;
                self.part.say(serde_json::to_string(span).unwrap());
                span.start = end;
            }
        }
    }

    async fn use_permits(&self, count: u32, wait: Duration) -> Result<()> {
        let permit = self.semaphore.acquire_many("pool", count, wait).await?;
        let held = span("permits", count, PERMITS, None);
        self.hold(&mut [held], || permit.is_lost()).await;
        permit.release().await
    }

    async fn read_or_write(&self, writes: bool, wait: Duration) -> Result<()> {
        let (guard, weight) = match writes {
            true => (self.locker.lock("document", wait).await?, READERS),
            false => (self.locker.lock_shared("document", wait).await?, 1),
        };
        let held = span("document", weight, READERS, Some(guard.fence()));
        self.hold(&mut [held], || guard.is_lost()).await;
        Ok(())
    }

    async fn lead(&self) -> Result<()> {
        let term = self.election.run(async |term| {
            let held = span("leader", 1, 1, Some(term.fence()));
            self.hold(&mut [held], || term.is_lost()).await;
        });
        term.await.map(drop)
    }

    async fn transfer(&self, random: &mut fastrand::Rng, wait: Duration) -> Result<()> {
        let mut accounts = ACCOUNTS;
        random.shuffle(&mut accounts);
        let pair = [accounts[0], accounts[1]];
        let guard = self.locker.lock_all(pair, wait).await?;
        let fences = pair.map(|account| guard.fence(account).unwrap());
        let mut held = [0, 1].map(|at| span(pair[at], 1, 1, Some(fences[at])));
        let access = async |balances: &[i64]| {
            let mut eval = redis::cmd("EVAL");
            eval.arg((FENCED, 2, &pair, &fences, balances));
            let mut database = self.database.clone();
            let reply: Option<(i64, i64)> = eval.query_async(&mut database).await.unwrap();
            let is_excused = guard.is_lost() || self.may_lose_writes;
            assert!(reply.is_some() || is_excused, "a holder's fence is stale");
            reply
        };
        if let Some((from, to)) = access(&[]).await {
            // It writes even after a loss, as a process does that was stopped at a bad moment.
            self.hold(&mut held, || guard.is_lost()).await;
            let amount = random.i64(1..10);
            access(&[from - amount, to + amount]).await;
        }
        guard.release().await
    }
}
