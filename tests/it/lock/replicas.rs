//! Grants and renewals that a replica must confirm.

use redis_layers::ErrorKind;

use super::*;
use crate::support::{join_all, soon, until};

fn master_and_replica() -> (Backend, Backend) {
    let master = Backend::private_with(&["--repl-diskless-sync-delay", "0"]).patient();
    let standby = Backend::private().patient();
    standby.run(("REPLICAOF", "127.0.0.1", master.server().port()));
    until("the replica is online", || {
        master.query::<u8>(("WAIT", 1, 100)) == 1
    });
    // Writes after the snapshot start to flow only at the replica's next acknowledgement.
    master.run(("SET", "probe", 1));
    until("the replica gets writes", || {
        let seen = standby.server().try_query::<Option<u8>>(("GET", "probe"));
        seen.is_ok_and(|probe| probe == Some(1))
    });
    (master, standby)
}

#[tokio::test]
async fn confirmed_locks_survive_a_failover() {
    let (master, standby) = master_and_replica();
    let locker = replica(&master).await.min_replicas(1, PATIENCE);
    let first = locker.try_lock("0").await.unwrap();
    let keys = Vec::from_iter((0..40).map(|key| key.to_string()));
    let waiting = join_all(keys.iter().map(|key| locker.lock(key, PATIENCE)));
    let (guards, ()) = tokio::join!(waiting, async {
        until_waiting(&master, "0", 1).await;
        drop(first);
    });
    assert!(guards.iter().all(Result::is_ok));
    assert!(master.calls("wait") > 1);

    master.server().kill();
    standby.server().run(("REPLICAOF", "NO", "ONE"));
    let after_failover = replica(&standby).await;
    for key in &keys {
        assert_eq!(kind(after_failover.try_lock(key).await), ErrorKind::Busy);
    }
}

#[tokio::test]
async fn without_confirmation_nothing_is_granted_or_renewed() {
    let (master, standby) = master_and_replica();
    let locker = replica(&master).await.lease(SHORT_LEASE);
    let locker = locker.min_replicas(1, SHORT_LEASE / 2);
    let guard = locker.try_lock("held").await.unwrap();
    standby.server().freeze();

    let error = locker.lease(LONG_LEASE).try_lock("new").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("0 of 1 replicas"), "{error}");
    soon("the loss", guard.lost()).await;
    drop(guard);
    until_no_keys(&master).await;
}

#[tokio::test]
async fn masters_without_replicas_refuse_on_every_topology() {
    let backend = Backend::shared();
    let limit = Duration::from_millis(20);
    let locker = replica(&backend).await.min_replicas(1, limit);
    for refused in join_all((0..20_u8).map(|key| locker.try_lock([key]))).await {
        assert!(refused.unwrap_err().to_string().contains("0 of 1 replicas"));
    }
    until_no_keys(&backend).await;
}
