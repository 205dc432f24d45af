//! Several keys at once.

use std::cell::Cell;

use super::*;
use crate::support::{join_all, soon, spawn};

#[tokio::test]
async fn all_keys_are_taken_or_none() {
    let backend = Backend::shared();
    let (locker, other) = (replica(&backend).await, replica(&backend).await);
    let holder = other.try_lock("c").await.unwrap();
    for wait in [Duration::ZERO, Duration::from_millis(50)] {
        let refused = locker.lock_all(["d", "c", "b", "a"], wait).await;
        assert_eq!(kind(refused), ErrorKind::Busy);
        assert_eq!(backend.keys(), [redis_key(&backend, "c")]);
    }
    let waiting = locker.clone();
    let cancelled = spawn(async move { waiting.lock_all(["c", "a"], PATIENCE).await });
    until_waiting(&backend, "c", 1).await;
    cancelled.abort();
    holder.release().await.unwrap();
    until_no_keys(&backend).await;

    let guard = locker.lock_all(["b", "a", "b"], PATIENCE).await.unwrap();
    for key in ["a", "b"] {
        let status = other.status(key).await.unwrap();
        assert_eq!(guard.fence(key), Some(status.holders()[0].fence()));
    }
    assert_eq!(guard.fence("c"), None);
    guard.release().await.unwrap();
    assert!(backend.keys().is_empty());
}

#[tokio::test]
async fn a_call_that_waits_holds_only_the_keys_before_that_one() {
    let backend = Backend::shared();
    let (locker, other) = (replica(&backend).await, replica(&backend).await);
    let holder = other.try_lock("c").await.unwrap();
    let waiting = spawn(async move { locker.lock_all(["e", "d", "c", "b", "a"], PATIENCE).await });
    until_waiting(&backend, "c", 1).await;
    assert_eq!(kind(other.try_lock("b").await), ErrorKind::Busy);
    let later = other.lock_all(["d", "e"], Duration::ZERO).await.unwrap();
    holder.release().await.unwrap();
    until_waiting(&backend, "d", 1).await;
    later.release().await.unwrap();
    let guard = waiting.await.unwrap().unwrap();
    for key in ["a", "b", "c", "d", "e"] {
        let status = other.status(key).await.unwrap();
        assert_eq!(guard.fence(key), Some(status.holders()[0].fence()));
    }
}

#[tokio::test]
async fn of_calls_that_overlap_and_do_not_wait_one_wins() {
    let backend = Backend::shared();
    let lockers = [replica(&backend).await, replica(&backend).await];
    for _ in 0..20 {
        let tries = (0_u32..).zip(&lockers).map(|(own, locker)| {
            let keys = [own].into_iter().chain(10..30).map(u32::to_be_bytes);
            locker.lock_all(keys, Duration::ZERO)
        });
        let mut guards = Vec::from_iter(join_all(tries).await.into_iter().flatten());
        assert_eq!(guards.len(), 1);
        guards.remove(0).release().await.unwrap();
    }
}

#[tokio::test]
async fn many_free_keys_take_few_calls() {
    let backend = Backend::private();
    let (locker, keys) = (replica(&backend).await, (0..100).map(u32::to_be_bytes));
    locker.try_lock("a").await.unwrap().release().await.unwrap();
    let before = backend.calls("evalsha");
    let _guard = locker.lock_all(keys, PATIENCE).await.unwrap();
    assert!(backend.calls("evalsha") - before < 20);
}

#[tokio::test]
async fn transfers_in_any_order_neither_deadlock_nor_lose_money() {
    let backend = Backend::shared();
    let lockers = [replica(&backend).await, replica(&backend).await];
    let balances = [100; 4].map(Cell::new);
    let task = async |seed: usize| {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        for _ in 0..15 {
            let mut accounts = [0, 1, 2, 3];
            random.shuffle(&mut accounts);
            let keys = accounts[..random.usize(2..=4)].iter().map(usize::to_string);
            let guard = lockers[seed % 2].lock_all(keys, PATIENCE).await.unwrap();
            let (from, to) = (&balances[accounts[0]], &balances[accounts[1]]);
            let transfer = async {
                let read = (from.get(), to.get());
                tokio::time::sleep(Duration::from_millis(1)).await;
                from.set(read.0 - 7);
                to.set(read.1 + 7);
            };
            guard.run(transfer).await.unwrap();
        }
    };
    join_all((0..8).map(task)).await;
    assert_eq!(balances.iter().map(Cell::get).sum::<i32>(), 400);
}

#[tokio::test]
async fn the_loss_of_one_cancels_the_work_and_frees_the_rest() {
    let backend = Backend::shared();
    let locker = replica(&backend).await.lease(SHORT_LEASE);
    let guard = locker.lock_all(["a", "b"], PATIENCE).await.unwrap();
    backend.run(("DEL", redis_key(&backend, "b")));
    let endless = guard.run(std::future::pending::<()>());
    assert_eq!(kind(soon("the loss", endless).await), ErrorKind::Lost);
    assert!(backend.keys().is_empty());
}

#[tokio::test]
async fn from_no_key_to_a_thousand() {
    let locker = replica(&Backend::shared()).await;
    let keys = |count: u32| (0..count).map(u32::to_be_bytes);
    for count in [0, 1000] {
        let guard = locker.lock_all(keys(count), Duration::ZERO).await.unwrap();
        assert_eq!(guard.run(async { 7 }).await.unwrap(), 7);
    }
    let refused = locker.lock_all(keys(u32::MAX), PATIENCE).await;
    assert_eq!(kind(refused), ErrorKind::TooLarge);
}
