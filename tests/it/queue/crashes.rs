//! Workers that die, as real processes.

use std::future::pending;

use super::*;
use crate::support::{Child, Part};

#[tokio::test]
async fn a_crashed_workers_jobs_go_to_a_new_worker_of_the_same_name() {
    const TEST: &str = "queue::crashes::a_crashed_workers_jobs_go_to_a_new_worker_of_the_same_name";
    let named = |queue: &Queue<u32>| eager(queue, GROUP).name("host-1").lease(LEASE);
    if let Some(part) = Part::of_this_process() {
        let mut worker = Driven::start(named(&Queue::new(&part.connect().await, "jobs")));
        worker.next().await.fail("so that a retry is running too");
        let _held = (worker.next().await, worker.next().await);
        part.say("holding");
        return pending().await;
    }
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    let ids = enqueue_all(&queue, [0, 1]).await;
    let mut child = Child::spawn(TEST, &backend, "worker");
    child.hear().await.unwrap();
    child.kill().await;

    let mut heir = Driven::start(named(&queue));
    let mut jobs = [heir.next().await.succeed(), heir.next().await.succeed()];
    jobs.sort_by_key(|job| *job.value());
    assert_eq!((jobs[0].id(), jobs[0].attempt()), (&ids[0], 3));
    assert_eq!((jobs[1].id(), jobs[1].attempt()), (&ids[1], 2));
    heir.stop().await;
    assert_eq!(queue.depth().await.unwrap(), 0);
}

#[tokio::test]
async fn a_job_that_kills_every_worker_becomes_a_dead_letter() {
    const TEST: &str = "queue::crashes::a_job_that_kills_every_worker_becomes_a_dead_letter";
    let limited = |queue: &Queue<u32>| eager(queue, GROUP).max_attempts(2).lease(LEASE);
    if let Some(part) = Part::of_this_process() {
        let mut worker = Driven::start(limited(&Queue::new(&part.connect().await, "jobs")));
        let held = worker.next().await;
        part.say(held.job.attempt());
        std::process::exit(1);
    }
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    let id = &enqueue_all(&queue, [13]).await[0];
    for attempt in ["1", "2"] {
        let mut child = Child::spawn(TEST, &backend, "worker");
        assert_eq!(child.hear().await.unwrap(), attempt);
    }

    let (group, survivor) = (queue.group(GROUP), Driven::start(limited(&queue)));
    until_finished(&group).await;
    survivor.stop().await;
    let letter = &group.dead_letters(0, 10).await.unwrap()[0];
    assert_eq!((letter.id(), letter.attempts()), (id, 2));
    assert!(letter.reason().contains("worker stopped"));
}

#[tokio::test]
async fn ten_thousand_jobs_complete_while_workers_are_killed_at_random() {
    const TEST: &str =
        "queue::crashes::ten_thousand_jobs_complete_while_workers_are_killed_at_random";
    const JOBS: u32 = 10_000;
    let persistent = |queue: &Queue<u32>| eager(queue, GROUP).max_attempts(100).lease(LEASE);
    // The work that a job stands for is to add its number to a set.
    if let Some(part) = Part::of_this_process() {
        let redis = part.connect().await;
        let worker = persistent(&Queue::new(&redis, "jobs")).concurrency(32);
        let handler = move |job: Job<u32>| {
            let (mut connection, key) = (redis.connection(), part.role.clone());
            async move {
                tokio::time::sleep(ms(10)).await;
                let mut add = redis::cmd("SADD");
                Ok(add
                    .arg(key)
                    .arg(job.value())
                    .exec_async(&mut connection)
                    .await?)
            }
        };
        return worker.run_fn(handler, pending::<()>()).await.unwrap();
    }
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    enqueue_at_once(&queue, JOBS).await;
    let (group, done) = (queue.group(GROUP), format!("{}:done", backend.prefix()));
    let spawn = || Child::spawn(TEST, &backend, &done);
    let mut children = [spawn(), spawn(), spawn()];
    let mut random = fastrand::Rng::with_seed(8);
    for kill in 0..18 {
        let progress = u64::from(JOBS - kill * 500 - random.u32(100..500));
        let is_reached = async || group.stats().await.unwrap().waiting() <= progress;
        eventually("the workers get further", is_reached).await;
        let victim = &mut children[random.usize(..3)];
        std::mem::replace(victim, spawn()).kill().await;
    }
    until_finished(&group).await;
    assert_eq!(backend.query::<u32>(("SCARD", &done)), JOBS);
    assert_eq!(group.stats().await.unwrap().dead(), 0);
    assert_eq!(stream_length(&backend), 0);

    drop(children);
    let sweeper = Driven::start(persistent(&queue).name("sweeper"));
    let is_alone = async || {
        consumers(&backend)
            .iter()
            .all(|name| name.starts_with("sweeper:"))
    };
    eventually("the dead are removed", is_alone).await;
    sweeper.stop().await;
    assert_eq!(consumers(&backend).len(), 0);
}

#[tokio::test]
async fn workers_that_are_killed_at_random_lose_no_job_and_break_no_order() {
    const TEST: &str =
        "queue::crashes::workers_that_are_killed_at_random_lose_no_job_and_break_no_order";
    const KEYS: u32 = 30;
    const JOBS: u32 = 40 * KEYS;
    // Each run notes its start and its end in a list that all keys share.
    if let Some(part) = Part::of_this_process() {
        let redis = part.connect().await;
        let worker = eager(&Queue::new(&redis, "jobs"), GROUP).max_attempts(100);
        let handler = move |job: Job<u32>| {
            let (mut connection, log) = (redis.connection(), part.role.clone());
            async move {
                for event in ["start", "end"] {
                    let note = format!("{event} {} {}", job.value(), job.attempt());
                    let mut push = redis::cmd("RPUSH");
                    push.arg(&log).arg(note).exec_async(&mut connection).await?;
                    tokio::time::sleep(ms(3)).await;
                }
                Ok(())
            }
        };
        let worker = worker.lease(LEASE).concurrency(4);
        return worker.run_fn(handler, pending::<()>()).await.unwrap();
    }
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    let job = |value: u32| NewJob::new(value).ordering_key((value % KEYS).to_string());
    add_many(
        &queue,
        (0..JOBS).map(|value| job(value).priority(value as i16 % 7)),
    )
    .await;
    let (group, log) = (queue.group(GROUP), format!("{}:log", backend.prefix()));
    let spawn = || Child::spawn(TEST, &backend, &log);
    let mut children = [spawn(), spawn(), spawn()];
    let mut random = fastrand::Rng::with_seed(20);
    for kill in 0..6 {
        let progress = u64::from(JOBS - kill * 100 - random.u32(50..100));
        let is_reached = async || group.stats().await.unwrap().waiting() <= progress;
        eventually("the workers get further", is_reached).await;
        std::mem::replace(&mut children[random.usize(..3)], spawn())
            .kill()
            .await;
    }
    until_finished(&group).await;

    // For each key, the run that started last, and whether its job has ever ended.
    let mut latest = std::collections::HashMap::<u32, (u32, u32, bool)>::new();
    for note in backend.query::<Vec<String>>(("LRANGE", &log, 0, -1)) {
        let words = Vec::from_iter(note.split(' '));
        let (value, attempt): (u32, u32) = (words[1].parse().unwrap(), words[2].parse().unwrap());
        let (last_value, last_attempt, has_ended) =
            latest
                .entry(value % KEYS)
                .or_insert((value % KEYS, 0, false));
        if words[0] == "end" {
            assert_eq!(
                (value, attempt),
                (*last_value, *last_attempt),
                "two runs overlapped"
            );
            *has_ended = true;
            continue;
        }
        if value != *last_value {
            assert!(
                value == *last_value + KEYS && *has_ended,
                "{value} came too early"
            );
            *has_ended = false;
        }
        (*last_value, *last_attempt) = (value, attempt);
    }
    assert_eq!(latest.len() as u32, KEYS);
    assert!(
        latest
            .values()
            .all(|&(value, _, has_ended)| value >= JOBS - KEYS && has_ended)
    );
    assert_no_tracked_job_is_left(&backend);
}
