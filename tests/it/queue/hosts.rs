//! Hosts that lack something, are full, or refuse in words of their own.

use std::future::pending;
use std::sync::Arc;

use parking_lot::Mutex;
use redis_layers::ErrorKind;

use super::*;
use crate::support::StrictProxy;

#[tokio::test]
async fn a_host_that_chooses_stream_ids_is_named_and_runs_tracked_jobs() {
    let rule = "name == 'XADD' and string.find(words[3], '^%d+%-%d+$') and 'ERR not that'";
    let backend = Backend::private().patient();
    let host = StrictProxy::refusing(&backend, rule).await;
    let queue = queue_on(host.backend()).await;
    for job in [NewJob::new(1), NewJob::new(1).delay(HOUR)] {
        let error = queue.enqueue_job(&job).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("Active-Active"), "{error}");
    }
    assert_eq!(backend.keys(), [""; 0]);

    let mut worker = Driven::start(eager(&queue, GROUP));
    add(&queue, NewJob::new(2).track(HOUR).delay(ms(1))).await;
    worker.next().await.fail("once");
    assert_eq!(worker.finish(1).await, [2]);
    worker.stop().await;
}

#[tokio::test]
async fn a_host_without_the_ranges_of_streams_is_named_when_a_worker_starts() {
    for rule in [
        "name == 'XTRIM' and words[4] == '~' and 'ERR Invalid stream ID'",
        "name == 'XPENDING' and string.sub(words[4] or '', 1, 1) == '(' and 'ERR Invalid stream ID'",
    ] {
        let host = StrictProxy::refusing(&Backend::private().patient(), rule).await;
        let worker = queue_on(host.backend()).await.worker(GROUP);
        let running = worker.run_fn(async |_| Ok(()), pending::<()>());
        let error = soon("the worker to stop", running).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("XTRIM MINID ~"), "{error}");
    }
}

#[tokio::test]
async fn an_error_in_unknown_words_does_not_end_a_worker() {
    let rule = "real.call('EXISTS', 'refuse') == 1 and real.call('INCR', 'refused') and 'ERR over your plan'";
    let backend = Backend::private().patient();
    let host = StrictProxy::refusing(&backend, rule).await;
    let queue = queue_on(&backend).await;
    backend.run(("SET", "refuse", 1));
    let mut worker = Driven::start(eager(&queue_on(host.backend()).await, GROUP));
    for value in [1, 2] {
        backend.run(("MSET", "refuse", 1, "refused", 0));
        let was_refused = async || backend.query::<u32>(("GET", "refused")) > 2;
        eventually("the worker has been refused", was_refused).await;
        backend.run(("DEL", "refuse"));
        add(&queue, NewJob::new(value).delay(ms(1))).await;
        assert_eq!(worker.finish(1).await, [value]);
        until_finished(&queue.group(GROUP)).await;
    }
    worker.stop().await;
}

/// Dragonfly looks at its memory before each command that adds data.
#[tokio::test]
async fn scripts_that_are_stopped_halfway_lose_no_job_and_hold_up_no_key() {
    const JOBS: u32 = 240;
    let rule = "string.find(' HSET HSETNX HINCRBY SET XADD ZADD ', ' ' .. name .. ' ') \
        and string.find(real.sha1hex(real.call('INCR', 'writes')), '^0[0-7]') and 'ERR Out of memory'";
    let backend = Backend::private().patient();
    let host = StrictProxy::refusing(&backend, rule).await;
    let (queue, direct) = (queue_on(host.backend()).await, queue_on(&backend).await);
    let (mut workers, done) = (Vec::new(), Arc::new(Mutex::new(HashSet::new())));
    for group in ["a", "b"] {
        direct.group(group).create().await.unwrap();
    }
    for group in ["a", "b"] {
        let done = Arc::clone(&done);
        let worker = eager(&queue, group).lease(ms(500)).max_attempts(u32::MAX);
        workers.push(Running::start(worker, move |job| {
            let fails = job.attempt() == 1 && job.value() % 5 == 0;
            done.lock()
                .extend((!fails).then_some((group, *job.value())));
            std::future::ready(if fails { Err("once".into()) } else { Ok(()) })
        }));
    }
    for value in 0..JOBS {
        let (job, key) = (NewJob::new(value), (value % 24).to_string());
        let job = match value % 6 {
            0 => job,
            1 => job.delay(ms(1)),
            2 => job.unique(value.to_string()).delay(ms(1)),
            3 => job.ordering_key(key).key_concurrency(2),
            _ => job.ordering_key(key),
        };
        eventually("it is added", async || {
            queue.enqueue_job(&job).await.is_ok()
        })
        .await;
    }
    eventually("all ran", async || done.lock().len() == 2 * JOBS as usize).await;
    for group in ["a", "b"].map(|name| direct.group(name)) {
        until_finished(&group).await;
        assert_eq!(group.stats().await.unwrap().dead(), 0);
    }
}
