//! One lock through one fault.

use std::time::Duration;

use redis_layers::ErrorKind;

use super::line::until_the_waiter_has_just_asked;
use super::*;
use crate::support::{FaultProxy, Link, TestCluster, join_all, soon, until};

/// A locker behind a proxy, with the script loaded so that the next reply is that of a lock.
async fn behind_proxy(backend: &Backend) -> (FaultProxy, Locker) {
    let proxy = FaultProxy::to(backend).await;
    let locker = replica(proxy.backend()).await;
    let warm_up = locker.run("warm", PATIENCE, async |_| ());
    warm_up.await.unwrap();
    (proxy, locker)
}

async fn until_locked(backend: &Backend) {
    eventually("Redis grants the lock", async || !backend.keys().is_empty()).await;
}

#[tokio::test]
async fn cancelling_in_the_middle_of_acquiring_frees_the_lock() {
    let backend = Backend::private().patient();
    let (proxy, locker) = behind_proxy(&backend).await;
    proxy.set(Link::HoldingReplies);
    let acquiring = spawn_waiter(&locker, "a");
    until_locked(&backend).await;
    acquiring.abort();
    assert!(acquiring.await.unwrap_err().is_cancelled());
    proxy.set(Link::Healthy);
    until_no_keys(&backend).await;
}

#[tokio::test]
async fn a_request_that_runs_after_its_timeout_is_undone() {
    let backend = Backend::private();
    let locker = replica(&backend).await;
    eventually("the script is loaded", async || {
        locker.run("warm", PATIENCE, async |_| ()).await.is_ok()
    })
    .await;
    let granted_before = backend.calls("set");
    backend.server().freeze();
    assert!(locker.try_lock("a").await.unwrap_err().is_outage());
    backend.server().thaw();
    eventually("the stale request runs", async || {
        backend.calls("set") > granted_before
    })
    .await;
    until_no_keys(&backend).await;
}

#[tokio::test]
async fn a_lock_survives_an_outage_that_costs_it_a_renewal() {
    let lease = Duration::from_secs(6);
    let backend = Backend::private().patient();
    let (proxy, locker) = behind_proxy(&backend).await;
    let guard = locker.lease(lease).try_lock("a").await.unwrap();
    let left = || Duration::from_millis(backend.query(("PTTL", redis_key(&backend, "a"))));
    proxy.set(Link::Cut);
    eventually("a renewal is overdue", async || left() < lease * 3 / 5).await;
    proxy.set(Link::Healthy);
    eventually("it is renewed", async || left() > lease * 2 / 3).await;
    assert!(!guard.is_lost());
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_waiter_keeps_its_position_through_a_short_outage() {
    let backend = Backend::private().patient();
    let (proxy, locker) = behind_proxy(&backend).await;
    let holder = replica(&backend).await.try_lock("a").await.unwrap();
    let waiter = spawn_waiter(&locker, "a");
    until_the_waiter_has_just_asked(&backend).await;
    let last = ("ZRANGE", redis_key(&backend, "a"), -1, -1, "WITHSCORES");
    let position: Vec<(String, f64)> = backend.query(last);
    // A broken subscription makes the waiter ask at once.
    proxy.set(Link::Cut);
    eventually("the link is down", async || {
        kind(locker.try_lock("a").await) == ErrorKind::Unavailable
    })
    .await;
    proxy.set(Link::Healthy);
    holder.release().await.unwrap();
    assert_eq!(waiter.await.unwrap().unwrap().fence(), position[0].1 as u64);
}

#[tokio::test]
async fn the_holder_is_told_before_anyone_else_gets_the_lock() {
    let backend = Backend::private().patient();
    let (proxy, locker) = behind_proxy(&backend).await;
    let guard = locker.lease(SHORT_LEASE * 2).try_lock("a").await.unwrap();
    proxy.set(Link::HalfOpen);
    let other = replica(&backend).await;
    tokio::select! {
        biased;
        () = guard.lost() => assert!(guard.is_lost()),
        second = other.lock("a", PATIENCE) => panic!("not told before {second:?}"),
    }
    assert!(other.lock("a", PATIENCE).await.unwrap().fence() > guard.fence());
}

#[tokio::test]
async fn a_holder_that_blocked_its_runtime_sees_the_loss_at_once() {
    let backend = Backend::shared();
    let locker = replica(&backend).await.lease(SHORT_LEASE);
    let blocking = locker.run("a", PATIENCE, async |held| {
        until("the lease runs out", || backend.keys().is_empty());
        assert!(held.is_lost());
    });
    assert_eq!(kind(blocking.await), ErrorKind::Lost);
}

#[tokio::test]
async fn a_retry_after_a_lost_reply_does_not_meet_its_own_lock() {
    let backend = Backend::private().patient();
    let (proxy, locker) = behind_proxy(&backend).await;
    proxy.set(Link::LosingOneReply);
    assert!(locker.try_lock("a").await.unwrap_err().is_outage());
    let guard = locker.try_lock("a").await.unwrap();

    proxy.set(Link::LosingOneReply);
    let released = guard.release().await;
    assert!(released.is_ok() || released.is_err_and(|error| error.is_outage()));
    proxy.set(Link::Healthy);
    eventually("the retry is answered", async || {
        let retry = locker.try_lock("a").await;
        assert!(retry.as_ref().err().is_none_or(|error| error.is_outage()));
        retry.is_ok()
    })
    .await;
}

#[tokio::test]
async fn a_grant_that_arrives_after_its_lease_gives_no_guard() {
    let backend = Backend::private().patient();
    let (proxy, locker) = behind_proxy(&backend).await;
    proxy.set(Link::HoldingReplies);
    let acquiring = spawn_waiter(&locker.lease(SHORT_LEASE), "a");
    until_locked(&backend).await;
    until_no_keys(&backend).await;
    proxy.set(Link::Healthy);
    assert_eq!(kind(acquiring.await.unwrap()), ErrorKind::TimedOut);
}

#[tokio::test]
async fn a_hand_over_that_is_noticed_late_gives_no_guard() {
    let backend = Backend::private().patient();
    let (slow, other) = (replica(&backend).await, replica(&backend).await);
    let holder = other.try_lock("a").await.unwrap();
    let mut late = Box::pin(slow.lock("a", PATIENCE));
    let rests = async {
        until_the_waiter_has_just_asked(&backend).await;
        // Two round trips on its handle later, the waiter has read its reply.
        slow.run("b", Duration::ZERO, async |_| ()).await.unwrap();
    };
    tokio::select! {
        guard = &mut late => panic!("{guard:?} while the lock is held"),
        () = rests => {}
    }
    // The waiter is not polled while its wake-up arrives and its place runs out.
    holder.release().await.unwrap();
    let overtaker = other.lock("a", PATIENCE).await.unwrap();
    let fence = overtaker.fence();
    let (guard, ()) = tokio::join!(late, async {
        until_waiting(&backend, "a", 1).await;
        overtaker.release().await.unwrap();
    });
    assert!(guard.unwrap().fence() > fence);
}

#[tokio::test]
async fn busy_unavailable_and_lost_are_told_apart() {
    let backend = Backend::private().patient();
    let locker = replica(&backend).await;
    let (kept, released) = (locker.try_lock("a").await, locker.try_lock("b").await);
    assert_eq!(kind(locker.try_lock("a").await), ErrorKind::Busy);
    let waiter = spawn_waiter(&locker, "a");
    until_waiting(&backend, "a", 1).await;

    backend.server().kill();
    let refused = locker.lock("a", LONG_LEASE).await;
    assert_eq!(kind(refused), ErrorKind::Unavailable);
    assert_eq!(kind(waiter.await.unwrap()), ErrorKind::Unavailable);
    let release = released.unwrap().release().await;
    assert_eq!(kind(release), ErrorKind::Unavailable);

    backend.server().restart().unwrap();
    eventually("Redis is back", async || locker.try_lock("c").await.is_ok()).await;
    let kept = kept.unwrap();
    assert!(locker.try_lock("a").await.unwrap().fence() > kept.fence());
    assert_eq!(kind(kept.release().await), ErrorKind::Lost);
}

#[tokio::test]
async fn a_release_that_failed_is_tried_again() {
    let backend = Backend::private().patient();
    let (proxy, locker) = behind_proxy(&backend).await;
    let cut_off = locker.run("a", PATIENCE, async |_| {
        proxy.set(Link::Cut);
        eventually("the link is down", async || {
            kind(locker.try_lock("a").await) == ErrorKind::Unavailable
        })
        .await;
    });
    cut_off.await.unwrap();
    assert_eq!(backend.keys().len(), 1);
    proxy.set(Link::Healthy);
    until_no_keys(&backend).await;
}

#[tokio::test]
async fn a_full_redis_grants_nothing_new_but_renews_hands_over_and_releases() {
    let backend = Backend::private().patient();
    let locker = replica(&backend).await.lease(SHORT_LEASE);
    let holder = locker.try_lock("a").await.unwrap();
    let waiter = spawn_waiter(&locker, "a");
    until_waiting(&backend, "a", 1).await;
    backend.run(("CONFIG", "SET", "maxmemory", 1));
    for refused in join_all(["b", "c", "d"].map(|key| locker.lock(key, PATIENCE))).await {
        assert_eq!(kind(refused), ErrorKind::Unavailable);
    }
    let deadlines = || -> Vec<(String, f64)> {
        let key = redis_key(&backend, "a");
        backend.query(("ZRANGEBYSCORE", key, "-inf", 0, "WITHSCORES"))
    };
    let before = deadlines();
    eventually("the holder and the waiter are renewed", async || {
        let now = deadlines();
        now.len() == 2 && now.iter().all(|deadline| !before.contains(deadline))
    })
    .await;
    holder.release().await.unwrap();
    let next = soon("the waiter", waiter).await.unwrap().unwrap();
    next.release().await.unwrap();
    assert!(backend.keys().is_empty());
}

#[tokio::test]
async fn any_name_is_locked_and_handed_over_on_a_cluster() {
    let backend = TestCluster::start().backend().patient();
    let handles = [backend.connect().await, backend.connect().await];
    let long = "x".repeat(1000);
    let names = ["", "{", "}", "{}", "{a}", "a.b c", "a:wake", "é\r\n", &long];
    let locker = |at: usize, name| Locker::new(&handles[at], name).lease(LONG_LEASE);
    for name in names {
        let (first, second) = (locker(0, name), locker(1, name));
        // Together, so that they are batched. They are on all three masters.
        let guards = join_all(["a", "b", "c", "", "}{"].map(|key| first.try_lock(key))).await;
        let mut guards: Vec<_> = guards.into_iter().map(Result::unwrap).collect();
        assert_eq!(kind(second.try_lock("a").await), ErrorKind::Busy);

        let keys = backend.keys();
        let key = keys.iter().find(|key| key.ends_with(":{a}")).unwrap();
        let waiter = spawn_waiter(&second, "a");
        eventually("the waiter is in line", async || {
            backend.query::<u8>(("ZCARD", key)) == 4
        })
        .await;
        let fence = guards[0].fence();
        guards.remove(0).release().await.unwrap();
        guards.push(waiter.await.unwrap().unwrap());
        assert!(guards[4].fence() > fence);
        for guard in guards {
            guard.release().await.unwrap();
        }
        assert_eq!(backend.keys(), [""; 0], "{name:?}");
    }
}

#[tokio::test]
async fn a_lock_works_while_its_slot_is_half_moved() {
    let cluster = TestCluster::start();
    let backend = cluster.backend().patient();
    let locker = replica(&backend).await;
    let holder = locker.try_lock("a").await.unwrap();
    let slot = cluster.slot_of(&redis_key(&backend, "a"));
    let [source, target] = cluster.begin_migration(slot);

    let waiter = spawn_waiter(&locker, "a");
    eventually("the waiter is in line", async || {
        source.try_query(("ZCARD", redis_key(&backend, "a"))).ok() == Some(4)
    })
    .await;
    holder.release().await.unwrap();
    // The next attempt ends the lock on the source, and must take it on the target.
    drop(waiter.await.unwrap().unwrap());
    let moved = locker.try_lock("a").await.unwrap();
    assert_eq!(target.query::<u8>("DBSIZE"), 1);
    assert_eq!(kind(locker.try_lock("a").await), ErrorKind::Busy);
    moved.release().await.unwrap();
}
