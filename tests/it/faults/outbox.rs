//! `outbox` under faults: every committed job is enqueued once, and in its key's order.

use std::collections::HashMap;
use std::future::{pending, ready};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis_layers::outbox::Outbox;
use redis_layers::queue::{Job, NewJob, Queue};

use super::Storm;
use crate::support::{Table, eventually};

const KEYS: u32 = 3;

/// A job takes many calls, and the slowest host has to keep up.
const PAUSE: Duration = Duration::from_millis(40);

pub(super) async fn workload(storm: Storm) {
    let queues =
        [storm.connect().await, storm.connect().await].map(|it| Queue::new(&it, "relayed"));
    let table = Table::default();
    let outboxes = queues
        .each_ref()
        .map(|it| Outbox::new(it, "main", table.clone()));
    let (runs, mut committed) = (Arc::new(Mutex::new(Vec::new())), 0);
    let producing = async {
        while !storm.is_over() {
            let (outbox, job) = (&outboxes[committed as usize % 2], NewJob::new(committed));
            let job = match committed % KEYS {
                0 => job,
                key => job.ordering_key(key.to_string()),
            };
            tokio::time::sleep(PAUSE).await;
            table.commit(outbox.row(job).unwrap());
            outbox.wake();
            committed += 1;
        }
        let is_drained =
            async || table.is_empty() && queues[0].depth().await.is_ok_and(|it| it == 0);
        eventually("the table and the queue drain", is_drained).await;
    };
    let (noted, counter) = (Arc::clone(&runs), storm.clone());
    let handler = move |job: Job<u32>| {
        noted.lock().unwrap().push((*job.value(), job.id().clone()));
        counter.succeeded();
        ready(Ok(()))
    };
    let worker = queues[0].worker("workers").lease(Duration::from_secs(1));
    let worker = worker
        .backoff_delays([Duration::ZERO])
        .max_attempts(u32::MAX);
    tokio::select! {
        () = producing => {}
        ended = worker.run_fn(handler, pending::<()>()) => panic!("the worker stopped: {ended:?}"),
        ended = outboxes[0].clone().relay(pending::<()>()) => panic!("a relay stopped: {ended:?}"),
        ended = outboxes[1].clone().relay(pending::<()>()) => panic!("a relay stopped: {ended:?}"),
    }
    if storm.may_lose_writes() {
        return;
    }

    let (runs, mut ids) = (runs.lock().unwrap(), HashMap::new());
    for (value, id) in runs.iter() {
        assert_eq!(*ids.entry(value).or_insert(id), id, "{value} was doubled");
    }
    assert_eq!(ids.len(), committed as usize, "a job was lost");
    for key in 1..KEYS {
        let values = runs.iter().map(|(value, _)| value);
        assert!(
            values.filter(|value| *value % KEYS == key).is_sorted(),
            "key {key}"
        );
    }
}
