//! Holders and waiters in other processes, which get real signals.

use std::time::Instant;

use redis::AsyncCommands;
use redis_layers::ErrorKind;

use super::*;
use crate::support::{Child, Part, join_all};

#[tokio::test]
async fn processes_lose_no_update() {
    const TEST: &str = "lock::processes::processes_lose_no_update";
    const TASKS: usize = 4;
    const UPDATES: usize = 25;
    if let Some(part) = Part::of_this_process() {
        let redis = part.connect().await;
        let locker = Locker::new(&redis, NAME);
        let increment = async |_| {
            let mut connection = redis.connection();
            let count: usize = connection.get(&part.role).await.unwrap();
            let () = connection.set(&part.role, count + 1).await.unwrap();
        };
        let task = async |_| {
            for _ in 0..UPDATES {
                locker.run("counter", PATIENCE, increment).await.unwrap();
            }
        };
        join_all((0..TASKS).map(task)).await;
        return;
    }
    let backend = Backend::shared();
    let counter = format!("{}:counter", backend.prefix());
    backend.run(("SET", &counter, 0));
    // They all start from one line, so that they really contend.
    let gate = replica(&backend).await.try_lock("counter").await.unwrap();
    let children = [(); 3].map(|()| Child::spawn(TEST, &backend, &counter));
    until_waiting(&backend, "counter", 3 * TASKS).await;
    gate.release().await.unwrap();
    join_all(children.map(Child::succeed)).await;
    let count: usize = backend.query(("GET", &counter));
    assert_eq!(count, 3 * TASKS * UPDATES);
}

#[tokio::test]
async fn a_killed_or_stopped_holder_is_succeeded_with_a_higher_fence() {
    const TEST: &str =
        "lock::processes::a_killed_or_stopped_holder_is_succeeded_with_a_higher_fence";
    if let Some(part) = Part::of_this_process() {
        let locker = Locker::new(&part.connect().await, NAME).lease(SHORT_LEASE);
        let guard = locker.try_lock(&part.role).await.unwrap();
        part.say(guard.fence());
        guard.lost().await;
        assert_eq!(kind(guard.release().await), ErrorKind::Lost);
        return;
    }
    let backend = Backend::shared();
    let locker = replica(&backend).await;
    let start_holder = async |key| {
        let mut child = Child::spawn(TEST, &backend, key);
        let fence: u64 = child.hear().await.unwrap().parse().unwrap();
        (child, fence)
    };
    let (killed, killed_fence) = start_holder("killed").await;
    let (stopped, stopped_fence) = start_holder("stopped").await;
    killed.kill().await;
    stopped.signal("STOP");

    let successor = locker.lock("killed", PATIENCE).await.unwrap();
    assert!(successor.fence() > killed_fence);
    let successor = locker.lock("stopped", PATIENCE).await.unwrap();
    assert!(successor.fence() > stopped_fence);
    stopped.signal("CONT");
    stopped.succeed().await;
    successor.release().await.unwrap();
}

#[tokio::test]
async fn dead_waiters_delay_the_living_by_a_fixed_bound() {
    const TEST: &str = "lock::processes::dead_waiters_delay_the_living_by_a_fixed_bound";
    const WAITERS: usize = 100;
    if let Some(part) = Part::of_this_process() {
        let locker = Locker::new(&part.connect().await, NAME).lease(LONG_LEASE);
        join_all((0..WAITERS).map(|_| locker.lock("a", LONG_LEASE))).await;
        return;
    }
    let backend = Backend::shared();
    let locker = replica(&backend).await;
    let holder = locker.try_lock("a").await.unwrap();
    let [killed, stopped] = [(); 2].map(|()| Child::spawn(TEST, &backend, "waiters"));
    until_waiting(&backend, "a", 2 * WAITERS).await;
    killed.kill().await;
    stopped.signal("STOP");

    let start = Instant::now();
    holder.release().await.unwrap();
    let guard = locker.lock("a", PATIENCE).await.unwrap();
    // The bound is two seconds. A twentieth of a second for each dead waiter would exceed this.
    assert!(start.elapsed() < Duration::from_secs(10));
    guard.release().await.unwrap();
    until_no_keys(&backend).await;
}
