//! A quota and a breaker for each ordering key.

use std::time::{Instant, SystemTime};

use redis_layers::ErrorKind;
use redis_layers::breaker::{Breaker, BreakerState};
use redis_layers::queue::GiveUp;
use redis_layers::rate_limit::{Quota, RateLimiter};

use super::*;
use crate::support::{FaultProxy, Log};

fn of(key: impl ToString, value: u32) -> NewJob<u32> {
    NewJob::new(value).ordering_key(key.to_string())
}

async fn until_waiting(group: &Group<u32>, keys: u64) {
    eventually("the keys wait", async || {
        let stats = group.stats().await.unwrap();
        (stats.retrying(), stats.running()) == (keys, 0)
    })
    .await;
}

#[tokio::test]
async fn a_key_over_its_quota_keeps_its_order_and_delays_no_other() {
    let backend = Backend::shared();
    let (sender, mut starts) = mpsc::unbounded_channel();
    let mut workers = Vec::new();
    for _ in 0..2 {
        let (redis, sender) = (backend.connect().await, sender.clone());
        let limiter = RateLimiter::new(&redis, "calls", Quota::per_day(1));
        let quota = |job: &Job<u32>| match job.ordering_key() {
            Some("paced é:&=") => Some(Quota::per_second(20).burst(1)),
            Some("free") => Some(Quota::per_second(1000)),
            _ => None,
        };
        let worker = Queue::new(&redis, "jobs").worker(GROUP).concurrency(1);
        let worker = worker.max_attempts(1).rate_limit_by_key(&limiter, quota);
        workers.push(Running::start(worker, move |job| {
            std::future::ready(sender.send(job.into_value()).map_err(Into::into))
        }));
    }
    let (queue, start) = (queue_on(&backend).await, Instant::now());
    let keys = ["daily", "paced é:&=", "free"];
    add_many(
        &queue,
        (0..30).map(|value| of(keys[value as usize / 10], value)),
    )
    .await;
    let mut values = Vec::new();
    for _ in 0..21 {
        values.push(soon("a job", starts.recv()).await.unwrap());
    }
    assert!(start.elapsed() >= ms(9 * 50 - 5));
    values.sort_by_key(|value| value / 10);
    assert_eq!(values, Vec::from_iter((0..1).chain(10..30)));
    let group = queue.group(GROUP);
    until_waiting(&group, 1).await;
    let stats = group.stats().await.unwrap();
    assert_eq!((stats.depth(), stats.dead()), (9, 0));
}

#[tokio::test]
async fn ten_thousand_waiting_keys_cause_no_polling() {
    const KEYS: u32 = 10_000;
    let backend = Backend::private().patient();
    let (queue, proxy) = (queue_on(&backend).await, FaultProxy::to(&backend).await);
    add_many(&queue, (0..2 * KEYS).map(|value| of(value % KEYS, value))).await;
    let redis = proxy.backend().connect().await;
    let limiter = RateLimiter::new(&redis, "calls", Quota::per_day(1));
    let worker = Queue::new(&redis, "jobs").worker(GROUP).concurrency(256);
    let _worker = Running::start(worker.rate_limit_by_key(&limiter, |_| None), async |_| {
        Ok(())
    });
    until_waiting(&queue.group(GROUP), KEYS.into()).await;

    let (before, sweeps) = (proxy.round_trips(), backend.calls("xtrim"));
    eventually("it sweeps", async || backend.calls("xtrim") > sweeps).await;
    assert!(proxy.round_trips() - before < 20);
    assert_eq!(queue.depth().await.unwrap(), u64::from(KEYS));
}

#[tokio::test]
async fn an_open_key_uses_no_attempt_and_closes_after_a_probe() {
    let redis = Backend::shared().connect().await;
    let (queue, open_for) = (Queue::new(&redis, "jobs"), ms(1500));
    let breaker = Breaker::new(&redis, "calls").failures_in_a_row(2);
    let breaker = breaker.open_for(open_for);
    let worker = queue.worker(GROUP).concurrency(1).max_attempts(3);
    let mut worker = Driven::start(worker.backoff_delays([ms(1)]).breaker_by_key(&breaker));
    let state = async || breaker.status("a").await.unwrap().state();
    add_many(&queue, (0..4).map(|value| of("a", value))).await;
    for _ in 0..2 {
        worker.next().await.fail(GiveUp::new("the job's own fault"));
    }
    worker.next().await.fail("down");
    let (held, start) = (worker.next().await, Instant::now());
    held.fail("down");
    eventually("it opens", async || state().await == BreakerState::Open).await;

    add(&queue, of("b", 9)).await;
    assert_eq!(worker.finish(1).await, [9]);
    let probe = worker.next().await;
    assert!(start.elapsed() >= open_for - ms(5));
    assert_eq!((*probe.job.value(), probe.job.attempt()), (2, 3));
    assert_eq!(state().await, BreakerState::HalfOpen);
    probe.succeed();
    assert_eq!(worker.finish(1).await, [3]);
    assert_eq!(state().await, BreakerState::Closed);
}

#[tokio::test]
async fn three_instances_send_one_probe() {
    let backend = Backend::shared();
    let (handlers, mut starts) = mpsc::unbounded_channel();
    let (mut workers, mut breakers) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let (redis, handlers) = (backend.connect().await, handlers.clone());
        let breaker = Breaker::new(&redis, "calls").failures_in_a_row(1);
        let breaker = breaker.open_for(ms(200));
        let worker = Queue::new(&redis, "jobs").worker(GROUP).concurrency(2);
        let worker = worker.backoff_delays([HOUR]).breaker_by_key(&breaker);
        workers.push((worker, handlers));
        breakers.push(breaker);
    }
    let redis_layers::breaker::Admission::Permit(permit) = breakers[0].acquire("a").await.unwrap()
    else {
        panic!("it is closed at first");
    };
    permit.failure().await;
    let queue = queue_on(&backend).await;
    add_many(
        &queue,
        (0..6).map(|value| of("a", value).key_concurrency(6)),
    )
    .await;
    let _running = Vec::from_iter(workers.into_iter().map(|(worker, handlers)| {
        Running::start(worker, move |_| {
            let (ending, ended) = oneshot::channel::<()>();
            handlers.send(ending).unwrap();
            async { Ok(ended.await?) }
        })
    }));
    let probe = soon("the probe", starts.recv()).await.unwrap();
    let group = queue.group(GROUP);
    eventually("the others wait", async || {
        group.stats().await.unwrap().retrying() == 5
    })
    .await;
    assert!(starts.is_empty());
    probe.send(()).unwrap();
    for _ in 0..5 {
        soon("a job", starts.recv())
            .await
            .unwrap()
            .send(())
            .unwrap();
    }
}

#[tokio::test]
async fn mistakes_are_named() {
    let (log, redis) = (Log::capture(), Backend::shared().connect().await);
    let queue = Queue::<u32>::new(&redis, "jobs");
    let (none, one) = (
        RateLimiter::new(&redis, "calls", []),
        RateLimiter::new(&redis, "calls", Quota::per_day(1)),
    );
    let never_opens = Breaker::new(&redis, "calls").failures_in_a_row(None);
    for worker in [
        queue.worker(GROUP).rate_limit_by_key(&none, |_| None),
        queue.worker(GROUP).breaker_by_key(&never_opens),
    ] {
        assert_eq!(worker.validate().unwrap_err().kind(), ErrorKind::Config);
    }

    let wrong = |_: &Job<u32>| Quota::new(1, Duration::ZERO);
    let worker = queue.worker(GROUP).max_attempts(1);
    let mut worker = Driven::start(worker.rate_limit_by_key(&one, wrong));
    let ids = add_many(&queue, [of("a", 1), NewJob::new(2)]).await;
    assert_eq!(worker.finish(1).await, [2]);
    assert_eq!(log.count("has no ordering key"), 1);
    let dead = queue.group(GROUP).wait(&ids[0], PATIENCE).await.unwrap();
    assert!(dead.unwrap().last_error().unwrap().contains("window"));
}

#[tokio::test]
async fn a_key_with_a_quota_of_0_asks_again_within_a_minute() {
    let redis = Backend::shared().connect().await;
    let (queue, limiter) = (
        Queue::new(&redis, "jobs"),
        RateLimiter::new(&redis, "calls", Quota::per_day(1)),
    );
    let id = queue
        .enqueue_job(&of("suspended", 1))
        .await
        .unwrap()
        .id()
        .clone();
    let worker = (queue.worker(GROUP)).rate_limit_by_key(&limiter, |_| Some(Quota::per_day(0)));
    let _worker = Running::start(worker, async |_| Ok(()));
    let group = queue.group(GROUP);
    until_waiting(&group, 1).await;
    let due_at = group.status(&id).await.unwrap().unwrap().due_at().unwrap();
    assert!(due_at <= SystemTime::now() + Duration::from_secs(61));
}
