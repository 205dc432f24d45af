//! Holds the script against simple models, on a real server whose clock the test sets.

mod algorithms;
mod billing;
mod calendar;

use std::sync::LazyLock;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tokio::runtime::Runtime;

use super::decider::{Decider, SOURCE};
use super::request::{Operation, Request};
use super::share::Share;
use crate::client::{Redis, Script};
use crate::rate_limit::{Quota, RateLimiter};
use crate::testing::TestServer;

/// The year 2100 in microseconds, so that the server itself expires nothing.
const START: u64 = 4_102_444_800_000_000;

/// Sets the clock, and deletes the keys that would have expired by then.
const SET_CLOCK: &str = "
    redis.call('DEL', 'clock')
    for _, key in ipairs(redis.call('KEYS', '*')) do
        local ttl, real = redis.call('PTTL', key), redis.call('TIME')
        assert(ttl > 0, 'a key does not expire')
        if ttl + real[1] * 1000 + real[2] / 1000 + 2 < ARGV[1] / 1000 then redis.call('DEL', key) end
    end
    redis.call('RPUSH', 'clock', string.sub(ARGV[1], 1, -7), string.sub(ARGV[1], -6))";

/// While the key `lose` exists, a settlement runs and its caller learns only of an outage.
const REPLY_OR_LOSE_IT: &str = "
    if next(receipts) and redis.call('DEL', 'lose') == 1 then return redis.error_reply('LOADING lost') end
    return table.concat(reply)";

static ON_TEST_CLOCK: LazyLock<[Script; 2]> = LazyLock::new(|| {
    [SOURCE, super::plain_buckets::SOURCE].map(|source| {
        let source = source.replace("redis.call('TIME')", "redis.call('LRANGE', 'clock', 0, 1)");
        let source = source.replace("return table.concat(reply)", REPLY_OR_LOSE_IT);
        Script::new(source.leak())
    })
});

struct Rig {
    redis: Redis,
    runtime: Runtime,
    admin: std::cell::RefCell<redis::Connection>,
    _server: TestServer,
}

impl Rig {
    fn new() -> Self {
        let server = TestServer::start().unwrap();
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build().unwrap();
        let redis = Redis::builder().timeout(Duration::from_secs(30));
        let admin = redis::Client::open(server.url()).unwrap();
        Self {
            redis: runtime.block_on(redis.connect(server.url())).unwrap(),
            runtime,
            admin: admin.get_connection().unwrap().into(),
            _server: server,
        }
    }

    fn decider(&self) -> Decider {
        Decider {
            redis: self.redis.clone(),
            script: &ON_TEST_CLOCK[0],
            plain_script: &ON_TEST_CLOCK[1],
            clock: Default::default(),
        }
    }

    fn limiter(&self, quota: Quota) -> RateLimiter {
        RateLimiter::with_decider(self.decider(), "model", &[quota]).refusal_ttl(Duration::ZERO)
    }

    fn run(&self, command: &mut redis::Cmd) {
        command.exec(&mut *self.admin.borrow_mut()).unwrap();
    }

    fn clear(&self) {
        self.run(&mut redis::cmd("FLUSHALL"));
    }

    fn set_clock(&self, micros: u64) {
        self.run(redis::cmd("EVAL").arg(SET_CLOCK).arg(0).arg(micros));
    }
}

fn request(limiter: &RateLimiter, operation: Operation, units: u64) -> Request {
    Share::new(limiter, limiter.plan_for(&[]).unwrap(), b"key").request(operation, units)
}

/// Runs `test` on a seeded sample of `inputs`, each on an empty server.
fn for_all<S: Strategy>(cases: u32, inputs: S, test: impl Fn(&Rig, S::Value)) {
    let rig = Rig::new();
    let mut runner = TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    });
    let outcome = runner.run(&inputs, |input| {
        rig.clear();
        test(&rig, input);
        Ok(())
    });
    outcome.unwrap();
}
