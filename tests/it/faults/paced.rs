//! Paced keys under faults: each job runs, in its key's order, and waiting uses no attempt.

use std::collections::HashSet;
use std::future::{pending, ready};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis_layers::breaker::Breaker;
use redis_layers::queue::{Job, NewJob, Queue};
use redis_layers::rate_limit::{Quota, RateLimiter};
use redis_layers::{BoxError, Redis};

use super::Storm;
use crate::support::eventually;

const KEYS: u32 = 4;

/// A job takes many calls, and the slowest host has to keep up.
const PAUSE: Duration = Duration::from_millis(40);

pub(super) async fn workload(storm: Storm) {
    let instances = [storm.connect().await, storm.connect().await];
    let done = Arc::new(Mutex::new(Vec::new()));
    let work = async |redis: &Redis| {
        let limiter = RateLimiter::new(redis, "paced", Quota::per_second(8).burst(1));
        let breaker = Breaker::new(redis, "paced").failures_in_a_row(1);
        let worker = Queue::new(redis, "paced").worker("workers");
        let worker = (worker.lease(Duration::from_secs(1)).max_attempts(u32::MAX))
            .backoff_delays([Duration::from_millis(1)])
            .rate_limit_by_key(&limiter, |_| None)
            .breaker_by_key(&breaker.open_for(Duration::from_millis(30)));
        let (storm, done) = (storm.clone(), Arc::clone(&done));
        let handler = move |job: Job<u32>| {
            if job.value().is_multiple_of(25) && job.attempt() == 1 {
                return ready(Err(BoxError::from("this opens the key")));
            }
            done.lock().unwrap().push((*job.value(), job.id().clone()));
            storm.succeeded();
            ready(Ok(()))
        };
        let ended = worker.run_fn(handler, pending::<()>()).await;
        panic!("the worker stopped: {ended:?}");
    };
    let (queue, mut accepted) = (Queue::new(&instances[0], "paced"), Vec::new());
    let producing = async {
        for value in (0..).take_while(|_| !storm.is_over()) {
            tokio::time::sleep(PAUSE).await;
            let job = NewJob::new(value).ordering_key((value % KEYS).to_string());
            match storm.in_time(queue.enqueue_job(&job)).await {
                Ok(_) => accepted.push(value),
                Err(error) => assert!(error.is_outage(), "{error:?}"),
            }
        }
        let is_drained = async || queue.depth().await.is_ok_and(|depth| depth == 0);
        eventually("the queue drains", is_drained).await;
    };
    tokio::select! {
        () = producing => {}
        () = work(&instances[0]) => {}
        () = work(&instances[1]) => {}
    }
    if storm.may_lose_writes() {
        return;
    }
    let done = done.lock().unwrap();
    let values = HashSet::<u32>::from_iter(done.iter().map(|(value, _)| *value));
    assert!(accepted.iter().all(|value| values.contains(value)));
    for key in 0..KEYS {
        let runs = done.iter().filter(|(value, _)| value % KEYS == key);
        assert!(runs.is_sorted_by_key(|(_, id)| id.as_str()), "key {key}");
    }
}
