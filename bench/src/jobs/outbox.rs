//! How fast a relay drains its table, and how soon after a commit an idle worker starts the job.

#[path = "../../../tests/it/support/postgres.rs"]
mod postgres;

use std::future::{pending, ready};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use redis_layers::Redis;
use redis_layers::outbox::{Outbox, PostgresStore};
use redis_layers::queue::{Job, NewJob, Queue};
use sqlx::PgPool;
use tokio::sync::mpsc;

use self::postgres::TestPostgres;
use super::trial::payload;
use super::{NAME, Payload};
use crate::Effort;
use crate::apps::Side;
use crate::samples::{Samples, micros_since, quantile};
use crate::store::{Link, Store};

const ROWS: u64 = 50_000;
const LONE_JOBS: u64 = 100;

/// Long enough for the relay and the worker to be idle again.
const REST: Duration = Duration::from_millis(20);

struct Trial {
    pool: PgPool,
    queue: Queue<Payload>,
    outbox: Outbox<Payload, PostgresStore>,
    is_keyed: bool,
}

pub async fn outbox(is_keyed: bool, effort: Effort) -> Result<Samples> {
    let (postgres, mut samples) = (TestPostgres::start(&[]), Samples::default());
    for _ in 0..effort.rounds {
        let store = Store::start(Link::Loopback).await?;
        let queue = Queue::new(&Redis::connect(store.url(Side::Ours)).await?, NAME);
        let pool = PgPool::connect(&postgres.database().await).await?;
        let trial = Trial {
            outbox: Outbox::new(&queue, NAME, PostgresStore::new(pool.clone())),
            pool,
            queue,
            is_keyed,
        };
        let waits = trial.waits_in_ms().await?;
        samples.push("ours", "start_ms", quantile(&waits, 0.5));
        samples.push("ours", "start_p99_ms", quantile(&waits, 0.99));
        let before = store.usage().await?.cpu_us;
        samples.push("ours", "per_second", trial.rows_per_second().await?);
        let cpu_us = store.usage().await?.cpu_us - before;
        samples.push("ours", "redis_us", cpu_us / ROWS as f64);
    }
    Ok(samples)
}

impl Trial {
    /// Gives the moment at which it asked for the commit.
    async fn commit(&self, numbers: std::ops::Range<u64>) -> Result<Instant> {
        let job = |number: u64| match self.is_keyed {
            true => NewJob::new(payload(number)).ordering_key((number % 1000).to_string()),
            false => NewJob::new(payload(number)),
        };
        let (jobs, mut transaction) = (Vec::from_iter(numbers.map(job)), self.pool.begin().await?);
        self.outbox.add_many(&mut transaction, jobs).await?;
        let start = Instant::now();
        transaction.commit().await?;
        Ok(start)
    }

    async fn waits_in_ms(&self) -> Result<Vec<f64>> {
        let (sender, mut starts) = mpsc::unbounded_channel();
        let handler = move |_: Job<Payload>| ready(sender.send(()).map_err(Into::into));
        let mut waits = Vec::new();
        let committing = async {
            for number in 0..LONE_JOBS {
                let start = self.commit(number..number + 1).await?;
                starts.recv().await.context("the worker has stopped")?;
                waits.push(micros_since(start) / 1000.0);
                tokio::time::sleep(REST).await;
            }
            anyhow::Ok(())
        };
        tokio::select! {
            done = committing => done?,
            ended = self.outbox.clone().relay(pending::<()>()) => bail!("the relay stopped: {ended:?}"),
            ended = self.queue.worker(NAME).run_fn(handler, pending::<()>()) => bail!("the worker stopped: {ended:?}"),
        }
        Ok(waits)
    }

    async fn rows_per_second(&self) -> Result<f64> {
        self.commit(0..ROWS).await?;
        let (before, start) = (self.queue.depth().await?, Instant::now());
        let drained = async {
            while self
                .queue
                .depth()
                .await
                .is_ok_and(|depth| depth < before + ROWS)
            {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        self.outbox.clone().relay(drained).await?;
        let elapsed = start.elapsed();
        let left = sqlx::query_scalar("SELECT count(*) FROM redis_layers_outbox");
        let left: i64 = left.fetch_one(&self.pool).await?;
        let added = self.queue.depth().await? - before;
        ensure!(
            (left, added) == (0, ROWS),
            "{added} jobs were added, and {left} rows are left"
        );
        Ok(ROWS as f64 / elapsed.as_secs_f64())
    }
}
