//! Cluster and Sentinel.

use redis_layers::{ErrorKind, Redis};

use super::increment;
use crate::support::{Admin, Backend, TestCluster, TestSentinel, eventually};

#[tokio::test]
async fn a_url_of_the_wrong_topology_names_the_right_one() {
    let node = Backend::private_with(&["--cluster-enabled", "yes"]);
    let error = Redis::connect(node.url()).await.unwrap_err();
    assert!(error.to_string().contains("redis+cluster://"), "{error}");

    let single = Backend::private();
    let error = Redis::connect(single.url().replace("redis:", "redis+cluster:")).await;
    assert!(
        error
            .unwrap_err()
            .to_string()
            .contains("use a redis:// URL")
    );

    let url = single.url().replace("redis:", "redis+sentinel:") + "/main";
    let error = Redis::connect(url).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains("not a Sentinel"), "{error}");
}

#[tokio::test]
async fn a_dead_shard_leaves_the_others_serving() {
    let cluster = TestCluster::start();
    let backend = cluster.backend();
    let redis = backend.connect().await;
    let keys: Vec<String> = (0..30).map(|index| format!("key{index}")).collect();
    let is_on_first = |key: &&String| TestCluster::first_owner(cluster.slot_of(key)) == 0;
    let (dead, living): (Vec<&String>, Vec<&String>) = keys.iter().partition(is_on_first);

    cluster.node(0).freeze();
    assert!(increment(&redis, dead[0]).await.unwrap_err().is_timeout());
    assert!(redis.health().await.unwrap_err().is_outage());
    // A replica that starts meanwhile comes up too.
    let newcomer = backend.patient().connect().await;
    for key in living {
        assert_eq!(increment(&redis, key).await.unwrap(), 1);
        assert_eq!(increment(&newcomer, key).await.unwrap(), 2);
    }

    cluster.node(0).thaw();
    let is_back = async || increment(&redis, dead[1]).await.is_ok();
    eventually("the shard serves again", is_back).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn moving_slots_fails_and_doubles_nothing() {
    let cluster = TestCluster::start();
    let redis = cluster.backend().patient().connect().await;
    let keys: Vec<String> = (0..40).map(|index| format!("{{tag}}{index}")).collect();
    for key in &keys {
        increment(&redis, key).await.unwrap();
    }
    let moving = tokio::task::spawn_blocking(move || {
        cluster.migrate(cluster.slot_of("tag"));
        cluster
    });
    for round in 2.. {
        let is_last = moving.is_finished();
        for key in &keys {
            assert_eq!(increment(&redis, key).await.unwrap(), round);
        }
        if is_last {
            break;
        }
    }
    moving.await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failover_is_followed_while_the_old_master_still_takes_writes() {
    let sentinel = TestSentinel::start();
    let redis = sentinel.backend().connect().await;
    increment(&redis, "before").await.unwrap();

    // The Sentinel cannot demote the old master, so only its announcement can move the handle.
    let no_demotion = ("ACL", "SETUSER", "default", "-replicaof", "-slaveof");
    sentinel.master.run(no_demotion);
    sentinel.force_failover();
    sentinel.until_promoted();
    eventually("writes reach the new master", async || {
        let _ = increment(&redis, "after").await;
        let on_old: Option<u64> = sentinel.master.query(("GET", "after"));
        sentinel.replica.query::<Option<u64>>(("GET", "after")) > on_old
    })
    .await;
    assert_eq!(sentinel.master.info("role"), Some("master".to_owned()));
}

#[tokio::test]
async fn an_endpoint_of_a_question_mark_is_not_taken_for_a_host() {
    let cluster = TestCluster::start();
    let backend = cluster.backend().patient();
    for node in backend.masters() {
        // No node has a hostname to announce. Redis 6.2 lacks the setting, and announces addresses.
        let setting = (
            "CONFIG",
            "SET",
            "cluster-preferred-endpoint-type",
            "hostname",
        );
        let is_old = node
            .info::<String>("redis_version")
            .unwrap()
            .starts_with("6.");
        assert_eq!(node.try_query::<()>(setting).is_err(), is_old);
    }
    let redis = backend.connect().await;
    for index in 0..30 {
        assert_eq!(increment(&redis, &format!("key{index}")).await, Ok(1));
    }
    // Both ASK and MOVED now give only a port.
    let slot = cluster.slot_of("moving");
    cluster.begin_migration(slot);
    assert_eq!(increment(&redis, "moving").await, Ok(1));
    cluster.migrate(slot);
    assert_eq!(increment(&redis, "moving").await, Ok(2));
}
