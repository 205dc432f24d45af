//! A worker that has nothing to do costs next to nothing, and still starts jobs on time.

use std::time::Instant;

use redis_layers::queue::{GiveUp, Schedule};

use super::*;
use crate::support::FaultProxy;

/// Only a worker's sweeps trim. It sweeps every ten seconds, and finds all that is due by that.
fn sweeps(backend: &Backend) -> u64 {
    backend.calls("xtrim")
}

async fn until_blocked(backend: &Backend, workers: u32) {
    let are_blocked = async || backend.info("blocked_clients") == Some(workers);
    eventually("the workers wait", are_blocked).await;
}

#[tokio::test]
async fn an_idle_worker_with_schedules_makes_few_round_trips() {
    let backend = Backend::private().patient();
    let proxy = FaultProxy::to(&backend).await;
    let queue = queue_on(&backend).await;
    let far_off = Schedule::cron("0 0 0 1 1 * 2200");
    queue.schedule("s", far_off, 0).await.unwrap();
    add(&queue, NewJob::new(0).delay(HOUR).track(HOUR)).await;
    add(&queue, NewJob::new(0).delay(HOUR)).await;
    let worker = Driven::start(queue_on(proxy.backend()).await.worker(GROUP));
    until_blocked(&backend, 1).await;
    // Its start, with the scripts that it loads, is over by the second read.
    let reads = backend.calls("xreadgroup");
    eventually("it reads again", async || {
        backend.calls("xreadgroup") > reads
    })
    .await;

    let (start, before, swept) = (Instant::now(), proxy.round_trips(), sweeps(&backend));
    eventually("it sweeps", async || sweeps(&backend) > swept).await;
    let (round_trips, seconds) = (proxy.round_trips() - before, start.elapsed().as_secs());
    assert!(
        round_trips <= 3 && seconds >= 3,
        "{round_trips} in {seconds} s"
    );

    // A shutdown interrupts the read, and does not wait it out.
    until_blocked(&backend, 1).await;
    let errors = || backend.info::<String>("errorstat_NOGROUP");
    let before = errors();
    worker.stop().await;
    assert_ne!(errors(), before);
}

#[tokio::test]
async fn an_idle_worker_is_told_of_retries_requeues_and_replays() {
    let backend = Backend::private().patient();
    let queue = queue_on(&backend).await.retention(HOUR);
    let group = queue.group(GROUP);
    let mut worker = Driven::start(queue.worker(GROUP).backoff(ms(20), ms(20)).lease(HOUR));
    until_blocked(&backend, 1).await;
    let start = Instant::now();
    for job in [NewJob::new(1), NewJob::new(2).track(HOUR)] {
        let id = add(&queue, job).await;
        for is_hopeless in [false, true] {
            let held = worker.next().await;
            until_blocked(&backend, 1).await;
            match is_hopeless {
                true => held.fail(GiveUp::new("no")),
                false => held.fail("again"),
            };
        }
        until_state(&group, &id, JobState::Dead).await;
        assert!(group.requeue(&id).await.unwrap());
        worker.finish(1).await;
        until_finished(&group).await;
    }
    until_blocked(&backend, 1).await;
    group.replay_all().await.unwrap();
    assert_eq!(worker.finish(1).await, [1]);
    // Without a wake-up, any one of these would have waited for the read to end.
    assert!(start.elapsed() < ms(4900));
}

#[tokio::test]
async fn a_worker_without_room_passes_on_what_it_was_told() {
    let backend = Backend::private().patient();
    let queue = queue_on(&backend).await;
    let worker = || Driven::start(queue.worker(GROUP).concurrency(1).lease(HOUR));
    let mut first = worker();
    until_blocked(&backend, 1).await;
    let mut second = worker();
    until_blocked(&backend, 2).await;
    let before = sweeps(&backend);
    // Both jobs are announced together, so only one worker hears of them.
    add_many(&queue, [300, 600].map(|it| NewJob::new(0).delay(ms(it)))).await;
    let _held = tokio::join!(first.next(), second.next());
    assert_eq!(sweeps(&backend), before);
}
