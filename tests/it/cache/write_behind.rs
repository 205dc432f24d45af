mod deploys;
mod outages;

use std::future::pending;
use std::time::Duration;

use redis_layers::cache::{BatchWriter, Loader, PendingWrite, WriteBehind, WriteBehindBuilder};
use redis_layers::{BoxError, ErrorKind};

use super::database::{Database, POISON};
use super::{LONG, millis, numbers};
use crate::support::{Admin, Backend, Child, Part, eventually, join_all, soon};

pub(super) async fn builder(backend: &Backend, database: &Database) -> WriteBehindBuilder<u64> {
    let builder = WriteBehind::builder(numbers(&backend.connect().await), database.clone());
    builder
        .interval(millis(10))
        .retry_delay(millis(20))
        .lease(LONG)
}

/// Has had its one turn in the background, and now flushes only when told to.
pub(super) async fn manual<V: Clone + Send + Sync + 'static>(
    builder: WriteBehindBuilder<V>,
) -> WriteBehind<V> {
    let behind = builder.interval(LONG).start().unwrap();
    tokio::task::yield_now().await;
    behind.flush().await.unwrap();
    behind
}

#[tokio::test]
async fn only_the_last_write_to_a_key_is_flushed_and_in_batches() {
    let (backend, database) = (Backend::shared(), Database::with("gone", 1));
    let behind = manual(builder(&backend, &database).await.batch_size(10)).await;
    for value in 0..100 {
        behind.set((value % 25).to_string(), &value).await.unwrap();
    }
    behind.remove("gone").await.unwrap();
    assert_eq!(
        (behind.pending().await.unwrap(), database.writes()),
        (26, 0)
    );
    behind.flush().await.unwrap();

    let sizes: Vec<_> = database.batches().iter().map(Vec::len).collect();
    assert_eq!(
        (sizes, behind.pending().await.unwrap()),
        (vec![10, 10, 6], 0)
    );
    assert!((75..100).all(|value| database.row(&(value % 25).to_string()) == Some(value)));
    assert_eq!(database.row("gone"), None);
    assert!(
        backend
            .keys()
            .iter()
            .all(|key| backend.query::<i64>(("TTL", key)) > 0)
    );
}

#[tokio::test]
async fn every_replica_reads_pending_writes_even_from_a_cleared_cache() {
    let (backend, database) = (Backend::shared(), Database::with("k", 1));
    let a = manual(builder(&backend, &database).await).await;
    let b = manual(builder(&backend, &database).await).await;
    assert_eq!(b.get("k").await.unwrap(), Some(1));
    a.set("k", &2).await.unwrap();
    assert_eq!(b.get("k").await.unwrap(), Some(2));
    b.cache().clear().await.unwrap();
    assert_eq!(b.get("k").await.unwrap(), Some(2));
    a.remove("k").await.unwrap();
    assert_eq!(
        (b.get("k").await.unwrap(), database.row("k")),
        (None, Some(1))
    );
}

#[tokio::test]
async fn a_write_made_during_a_flush_follows_it() {
    let (backend, database) = (Backend::private().patient(), Database::default());
    let a = builder(&backend, &database).await.start().unwrap();
    let b = builder(&backend, &database).await.start().unwrap();
    let hold = database.hold();
    a.set("k", &1).await.unwrap();
    eventually("the flush begins", async || database.writes() == 1).await;
    database.hold_no_more();
    b.set("k", &2).await.unwrap();
    let looks = backend.calls("zrangebyscore");
    eventually("the other replica has had many turns", async || {
        backend.calls("zrangebyscore") > looks + 10
    })
    .await;
    assert_eq!(database.writes(), 1);
    drop(hold);
    eventually("it is flushed", async || database.row("k") == Some(2)).await;
    let writes = database.batches().concat();
    assert!(writes.len() == 2 && writes[0].version() < writes[1].version());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn with_many_flushers_values_land_in_order() {
    let (backend, database) = (Backend::shared(), Database::default());
    let mut replicas = Vec::new();
    for _ in 0..3 {
        let builder = builder(&backend, &database)
            .await
            .interval(millis(1))
            .batch_size(2);
        replicas.push(builder.start().unwrap());
    }
    let keys = ["a", "b", "c", "d", "e"];
    join_all(keys.map(async |key| {
        for (value, replica) in (1..=60).zip(replicas.iter().cycle()) {
            replica.set(key, &value).await.unwrap();
            assert_eq!(replicas[0].get(key).await.unwrap(), Some(value));
        }
    }))
    .await;
    replicas[0].flush().await.unwrap();
    let writes = database.batches().concat();
    for key in keys {
        let landed = writes.iter().filter(|write| write.key() == key);
        assert!(landed.map(PendingWrite::value).is_sorted());
        assert_eq!(database.row(key), Some(60));
    }
}

#[tokio::test]
async fn writes_are_retried_until_the_source_is_back() {
    let (backend, database) = (Backend::shared(), Database::default());
    let behind = builder(&backend, &database).await.start().unwrap();
    database.set_down(true);
    for key in 0..20 {
        behind.set(key.to_string(), &key).await.unwrap();
    }
    assert_eq!(
        behind.flush().await.unwrap_err().kind(),
        ErrorKind::Application
    );
    assert_eq!(behind.pending().await.unwrap(), 20);
    database.set_down(false);
    eventually("all are flushed", async || {
        behind.pending().await.unwrap() == 0
    })
    .await;
    assert!((0..20).all(|key| database.row(&key.to_string()) == Some(key)));
}

#[tokio::test]
async fn writes_that_the_source_refuses_hold_up_no_others() {
    let (backend, database) = (Backend::shared(), Database::default());
    let behind = builder(&backend, &database).await.start().unwrap();
    for key in 0..30 {
        let value = if key < 7 || key == 20 { POISON } else { key };
        behind.set(key.to_string(), &value).await.unwrap();
    }
    eventually("the rest are flushed", async || {
        behind.pending().await.unwrap() == 8
    })
    .await;
    assert_eq!(
        behind.flush().await.unwrap_err().kind(),
        ErrorKind::Application
    );
    behind.set("20", &20).await.unwrap();
    eventually("the mended one is flushed", async || {
        database.row("20") == Some(20)
    })
    .await;
}

#[tokio::test]
async fn a_long_run_of_refused_writes_holds_up_no_others() {
    let (backend, database) = (Backend::shared(), Database::default());
    let behind = manual(builder(&backend, &database).await).await;
    for key in 0..550 {
        let value = if key < 300 { POISON } else { key };
        behind.set(key.to_string(), &value).await.unwrap();
    }
    assert!(behind.flush().await.is_err());
    assert_eq!(behind.pending().await.unwrap(), 300);
    assert!((300..550).all(|key| database.row(&key.to_string()) == Some(key)));
}

#[tokio::test]
async fn a_failed_write_is_tried_again_after_the_clock_steps_back() {
    let ((backend, clock), database) = (Backend::with_clock(), Database::default());
    let behind = builder(&backend, &database).await.start().unwrap();
    let has_failed = async || backend.keys().iter().any(|key| key.ends_with(":failed"));
    behind.set("k", &POISON).await.unwrap();
    eventually("the write has failed", has_failed).await;
    clock.set_behind(Duration::from_secs(3600));
    behind.set("k", &1).await.unwrap();
    eventually("it is flushed", async || database.row("k") == Some(1)).await;
}

#[tokio::test]
async fn a_writer_that_hangs_or_panics_is_tried_again() {
    struct Flaky(Database);
    impl Loader<u64> for Flaky {
        async fn load(&self, key: &str) -> Result<Option<u64>, BoxError> {
            self.0.load(key).await
        }
    }
    impl BatchWriter<u64> for Flaky {
        async fn write_batch(&self, writes: &[PendingWrite<u64>]) -> Result<(), BoxError> {
            self.0.load("counts the calls").await?;
            match self.0.loads() {
                1 => pending().await,
                2 => panic!("a bug in the writer"),
                _ => self.0.write_batch(writes).await,
            }
        }
    }
    let (cache, database) = (
        numbers(&Backend::shared().connect().await),
        Database::default(),
    );
    let behind = WriteBehind::builder(cache, Flaky(database.clone())).interval(millis(10));
    let behind = behind
        .retry_delay(millis(10))
        .write_timeout(millis(50))
        .start()
        .unwrap();
    behind.set("k", &1).await.unwrap();
    eventually("it is flushed", async || database.row("k") == Some(1)).await;
}

#[tokio::test]
async fn a_full_backlog_holds_writers_back() {
    let (backend, database) = (Backend::shared(), Database::default());
    let small = async |wait| {
        manual(
            builder(&backend, &database)
                .await
                .max_backlog(2)
                .max_wait(wait),
        )
        .await
    };
    let (hasty, patient) = (small(millis(30)).await, small(LONG).await);
    hasty.set("a", &1).await.unwrap();
    hasty.set("b", &1).await.unwrap();
    assert_eq!(
        hasty.set("c", &1).await.unwrap_err().kind(),
        ErrorKind::Full
    );
    hasty.set("a", &2).await.unwrap();
    assert_eq!(hasty.get("c").await.unwrap(), None);

    let both = async { tokio::try_join!(patient.set("c", &1), hasty.flush()) };
    soon("room", both).await.unwrap();
    assert_eq!(hasty.get("c").await.unwrap(), Some(1));
}

#[tokio::test]
async fn a_cancelled_flush_lets_its_batch_finish_before_the_next() {
    let (backend, database) = (Backend::shared(), Database::default());
    let behind = manual(builder(&backend, &database).await).await;
    behind.set("k", &1).await.unwrap();
    let hold = database.hold();
    tokio::select! {
        _ = behind.flush() => panic!("the writer is held up"),
        () = eventually("the writer is called", async || database.writes() == 1) => {}
    }
    drop(hold);
    eventually("it is struck off", async || {
        behind.pending().await.unwrap() == 0
    })
    .await;
    assert_eq!(database.writes(), 1);
}

#[tokio::test]
async fn shutdown_flushes_and_refuses_later_writes() {
    let (backend, database) = (Backend::shared(), Database::default());
    let behind = manual(builder(&backend, &database).await).await;
    behind.set("k", &1).await.unwrap();
    behind.clone().shutdown().await.unwrap();
    assert_eq!(database.row("k"), Some(1));
    assert_eq!(
        behind.set("k", &2).await.unwrap_err().kind(),
        ErrorKind::Unavailable
    );
    assert_eq!(behind.get("k").await.unwrap(), Some(1));
}

#[tokio::test]
async fn the_last_clone_flushes_when_it_is_dropped() {
    let (redis, database) = (Backend::shared().connect().await, Database::default());
    let behind = manual(WriteBehind::builder(numbers(&redis), database.clone())).await;
    behind.set("k", &1).await.unwrap();
    drop(behind);
    assert!(redis.shutdown(LONG).await.is_complete());
    assert_eq!(database.row("k"), Some(1));
}

#[tokio::test]
async fn nothing_is_lost_when_the_flusher_is_killed() {
    if let Some(part) = Part::of_this_process() {
        let database = Database::default();
        let _hold = database.hold();
        let behind = WriteBehind::builder(numbers(&part.connect().await), database.clone());
        let behind = behind
            .interval(millis(10))
            .lease(millis(500))
            .start()
            .unwrap();
        for value in 0..300 {
            behind.set((value % 150).to_string(), &value).await.unwrap();
        }
        eventually("it holds a batch", async || database.writes() > 0).await;
        part.say("flushing");
        return pending().await;
    }
    let (backend, database) = (Backend::shared(), Database::default());
    let test = "cache::write_behind::nothing_is_lost_when_the_flusher_is_killed";
    let mut child = Child::spawn(test, &backend, "flusher");
    assert_eq!(child.hear().await.unwrap(), "flushing");
    child.kill().await;

    let survivor = builder(&backend, &database).await.start().unwrap();
    eventually("all are flushed", async || {
        survivor.pending().await.unwrap() == 0
    })
    .await;
    assert!((150..300).all(|value| database.row(&(value % 150).to_string()) == Some(value)));
}

#[tokio::test]
async fn a_flusher_suspended_past_its_lease_writes_nothing_more() {
    struct Announcing(Part);
    impl Loader<u64> for Announcing {
        async fn load(&self, _: &str) -> Result<Option<u64>, BoxError> {
            Ok(None)
        }
    }
    impl BatchWriter<u64> for Announcing {
        async fn write_batch(&self, writes: &[PendingWrite<u64>]) -> Result<(), BoxError> {
            self.0.say("connecting");
            tokio::time::sleep(millis(2000)).await;
            self.0.say(format_args!("wrote {:?}", writes[0].value()));
            Ok(())
        }
    }
    if let Some(part) = Part::of_this_process() {
        let behind = WriteBehind::builder(numbers(&part.connect().await), Announcing(part));
        let behind = behind
            .interval(millis(10))
            .lease(millis(1000))
            .start()
            .unwrap();
        behind.set("k", &1).await.unwrap();
        eventually("another flushed it", async || {
            behind.pending().await.unwrap() == 0
        })
        .await;
        return behind.shutdown().await.unwrap();
    }
    let (backend, database) = (Backend::shared(), Database::default());
    let test = "cache::write_behind::a_flusher_suspended_past_its_lease_writes_nothing_more";
    let mut child = Child::spawn(test, &backend, "flusher");
    assert_eq!(child.hear().await.unwrap(), "connecting");
    child.signal("STOP");

    let survivor = builder(&backend, &database).await.start().unwrap();
    survivor.set("k", &2).await.unwrap();
    soon("the takeover", survivor.flush()).await.unwrap();
    child.signal("CONT");
    assert_eq!((child.hear().await, database.row("k")), (None, Some(2)));
}
