//! Reentrancy.

use redis_layers::ErrorKind;

use super::*;
use crate::support::{join_all, soon};

#[tokio::test]
async fn an_owner_reenters_and_its_last_guard_releases() {
    let backend = Backend::shared();
    let locker = replica(&backend).await;
    let (owner, stranger) = (locker.owner(), locker.owner());
    let outer = owner.try_lock("a").await.unwrap();
    let inner = owner.clone().try_lock("a").await.unwrap();
    let fence = outer.fence();
    assert_eq!(inner.fence(), fence);

    outer.release().await.unwrap();
    assert!(!inner.is_lost());
    assert_eq!(kind(stranger.try_lock("a").await), ErrorKind::Busy);
    assert_eq!(kind(locker.try_lock("a").await), ErrorKind::Busy);

    let outlives_the_guards = inner.held();
    inner.release().await.unwrap();
    assert!(backend.keys().is_empty());
    assert!(owner.try_lock("a").await.unwrap().fence() > fence);
    assert!(outlives_the_guards.is_lost());
}

#[tokio::test]
async fn an_owner_does_not_wait_behind_itself() {
    let backend = Backend::shared();
    let locker = replica(&backend).await;
    let owner = locker.owner();
    let tried = join_all((0..4).map(|_| owner.try_lock("free"))).await;
    assert!(tried.iter().all(Result::is_ok));

    let holder = locker.try_lock("a").await.unwrap();
    let waiting = join_all((0..4).map(|_| owner.lock("a", PATIENCE)));
    let (guards, ()) = tokio::join!(waiting, async {
        until_waiting(&backend, "a", 1).await;
        drop(holder);
    });
    let fence = |guard: &Result<LockGuard>| guard.as_ref().unwrap().fence();
    assert!(guards.iter().all(|guard| fence(guard) == fence(&guards[0])));
}

#[tokio::test]
async fn an_owner_remembers_its_lock_among_many_others() {
    let owner = replica(&Backend::shared()).await.owner();
    let kept = owner.try_lock("kept").await.unwrap();
    for key in 0..50 {
        drop(owner.try_lock(key.to_string()).await.unwrap());
    }
    assert_eq!(owner.try_lock("kept").await.unwrap().fence(), kept.fence());
}

#[tokio::test]
async fn a_lost_lock_is_not_reentered() {
    let backend = Backend::shared();
    let owner = replica(&backend).await.lease(SHORT_LEASE).owner();
    let outer = owner.try_lock("a").await.unwrap();
    backend.run(("DEL", redis_key(&backend, "a")));
    soon("the loss", outer.lost()).await;
    assert_eq!(kind(owner.try_lock("a").await), ErrorKind::Lost);
    drop(outer);
    assert!(owner.try_lock("a").await.is_ok());
}
