//! Locks and permits that outlive their request.

use redis_layers::lock::Hold;

use super::semaphore::semaphore;
use super::*;
use crate::support::{FaultProxy, Link, join_all};

const MOMENT: Duration = Duration::from_millis(500);

#[tokio::test]
async fn another_instance_checks_extends_and_releases_a_hold_from_its_text() {
    let backend = Backend::shared();
    let redis = backend.connect().await;
    let taken = Locker::new(&redis, NAME)
        .hold(["b", "007", "b"], LONG_LEASE)
        .await
        .unwrap();
    assert!(redis.shutdown(PATIENCE).await.is_complete());
    let text = taken.to_string();
    assert!(
        text.bytes()
            .all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
    );
    assert!(!format!("{taken:?}").contains(&text[..16]));

    let other = replica(&backend).await;
    let hold: Hold = serde_json::from_value(format!(" {text}\n").into()).unwrap();
    assert_eq!(Vec::from_iter(hold.keys()), ["007", "b"]);
    assert!(other.check_hold(&hold).await.unwrap().unwrap() <= LONG_LEASE);
    assert!(other.extend_hold(&hold, LONG_LEASE * 3).await.unwrap());
    assert!(other.check_hold(&hold).await.unwrap().unwrap() > LONG_LEASE * 2);
    assert_eq!(kind(other.try_lock("7").await), ErrorKind::Busy);
    assert_eq!(
        other.status("b").await.unwrap().holders()[0].label(),
        Some("hold")
    );

    let waiter = spawn_waiter(&other, "b");
    until_waiting(&backend, "b", 1).await;
    assert!(other.extend_hold(&hold, LONG_LEASE).await.unwrap());
    assert!(other.release_hold(&hold).await.unwrap());
    let guard = waiter.await.unwrap().unwrap();
    assert!(guard.fence() > hold.fence("b").unwrap());
    assert_eq!(
        kind(other.hold(["a", "b"], LONG_LEASE).await),
        ErrorKind::Busy
    );
    guard.release().await.unwrap();
    assert!(backend.keys().is_empty());
}

#[tokio::test]
async fn of_holds_that_share_keys_one_gets_all_and_the_others_nothing() {
    let backend = Backend::shared();
    let both = [replica(&backend).await, replica(&backend).await];
    let seats = |at: usize| [["a", "b", "c"], ["c", "b", "a"]][at % 2];
    let attempts = join_all((0..20).map(|at| both[at % 2].hold(seats(at), LONG_LEASE))).await;
    let holds = Vec::from_iter(attempts.into_iter().flatten());
    assert_eq!((holds.len(), backend.keys().len()), (1, 3));
}

#[tokio::test]
async fn a_hold_runs_out_and_its_token_does_nothing_to_the_next() {
    let backend = Backend::shared();
    let (locker, permits) = (replica(&backend).await, semaphore(&backend, 3).await);
    let _keeps_the_key = permits.try_acquire("a").await.unwrap();
    let old_permits = permits.hold("a", 2, MOMENT).await.unwrap();
    let old = locker.hold(["a"], MOMENT).await.unwrap();
    eventually("it is over", async || {
        locker.check_hold(&old).await.unwrap().is_none()
    })
    .await;
    assert!(!permits.extend_hold(&old_permits, LONG_LEASE).await.unwrap());

    let new = locker.hold(["a"], LONG_LEASE).await.unwrap();
    let new_permits = permits.hold("a", 2, LONG_LEASE).await.unwrap();
    assert!(new.fence("a") > old.fence("a"));
    assert!(!locker.extend_hold(&old, MOMENT).await.unwrap());
    assert!(!locker.release_hold(&old).await.unwrap());
    assert!(!permits.release_hold(&old_permits).await.unwrap());
    assert!(locker.check_hold(&new).await.unwrap().unwrap() > MOMENT);

    assert_eq!((new_permits.permits(), new_permits.fence("a")), (2, None));
    assert_eq!(kind(permits.try_acquire("a").await), ErrorKind::Busy);
    assert_eq!(kind(permits.hold("a", 1, MOMENT).await), ErrorKind::Busy);
    assert!(
        permits
            .extend_hold(&new_permits, LONG_LEASE * 3)
            .await
            .unwrap()
    );
    assert!(permits.check_hold(&new_permits).await.unwrap().unwrap() > LONG_LEASE * 2);
    assert!(permits.release_hold(&new_permits).await.unwrap());
    assert_eq!(permits.in_use("a").await.unwrap(), 1);
}

#[tokio::test]
async fn an_altered_token_holds_nothing() {
    let backend = Backend::shared();
    let (locker, permits) = (replica(&backend).await, semaphore(&backend, 9).await);
    let seats = locker
        .hold(["a", "b"], LONG_LEASE)
        .await
        .unwrap()
        .to_string();
    let places = permits.hold("a", 2, LONG_LEASE).await.unwrap().to_string();
    for text in [seats, places] {
        for at in 0..text.len() {
            let other = if &text[at..=at] == "A" { "B" } else { "A" };
            for altered in [
                [&text[..at], other, &text[at + 1..]].concat(),
                text[..at].to_owned(),
            ] {
                match altered.parse::<Hold>() {
                    Ok(hold) => {
                        assert_eq!(locker.check_hold(&hold).await.unwrap(), None);
                        assert_eq!(permits.check_hold(&hold).await.unwrap(), None);
                    }
                    Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidInput),
                }
            }
        }
    }
}

#[tokio::test]
async fn a_hold_that_has_lost_a_key_is_not_extended() {
    let backend = Backend::shared();
    let locker = replica(&backend).await;
    let hold = locker.hold(["a", "b"], LONG_LEASE).await.unwrap();
    backend.run(("DEL", redis_key(&backend, "b")));
    assert!(!locker.extend_hold(&hold, LONG_LEASE * 9).await.unwrap());
    assert!(backend.query::<u64>(("TTL", redis_key(&backend, "a"))) <= LONG_LEASE.as_secs());
    assert!(!locker.release_hold(&hold).await.unwrap());
    assert!(backend.keys().is_empty());
}

#[tokio::test]
async fn a_hold_whose_reply_is_lost_is_given_back() {
    let backend = Backend::private().patient();
    let proxy = FaultProxy::to(&backend).await;
    let locker = replica(proxy.backend()).await;
    locker
        .run("loads the script", PATIENCE, async |_| ())
        .await
        .unwrap();
    proxy.set(Link::LosingOneReply);
    assert!(
        locker
            .hold(["a"], LONG_LEASE)
            .await
            .unwrap_err()
            .is_outage()
    );
    until_no_keys(&backend).await;
}

#[tokio::test]
async fn wrong_sizes_and_lockers_are_refused() {
    let backend = Backend::shared();
    let locker = replica(&backend).await;
    let keys = |count: usize| (0..count).map(|key| format!("{key:x>256}"));
    let largest = locker
        .hold(keys(100), LONG_LEASE)
        .await
        .unwrap()
        .to_string();
    assert!(
        locker
            .release_hold(&largest.parse().unwrap())
            .await
            .unwrap()
    );
    assert_eq!(
        kind(locker.hold(keys(101), MOMENT).await),
        ErrorKind::TooLarge
    );
    assert_eq!(
        kind(locker.hold(["x".repeat(257)], MOMENT).await),
        ErrorKind::TooLarge
    );
    assert_eq!(
        kind(locker.hold(keys(0), MOMENT).await),
        ErrorKind::InvalidInput
    );
    for time in [Duration::ZERO, Duration::MAX] {
        assert_eq!(
            kind(locker.hold(["a"], time).await),
            ErrorKind::InvalidInput
        );
    }
    for count in [0, 4] {
        let refused = semaphore(&backend, 3).await.hold("a", count, MOMENT).await;
        assert_eq!(kind(refused), ErrorKind::InvalidInput);
    }
    let redlock = Locker::redlock([&backend.connect().await; 3], NAME);
    assert_eq!(kind(redlock.hold(["a"], MOMENT).await), ErrorKind::Config);
    let unconfirmed = locker.min_replicas(9, Duration::from_millis(20));
    assert_eq!(
        kind(unconfirmed.hold(["a"], LONG_LEASE).await),
        ErrorKind::Unavailable
    );
    until_no_keys(&backend).await;
}
