use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;

use crate::support::{PATIENCE, Server, until};

#[tokio::test]
async fn a_held_lock_is_refused_and_goes_to_the_waiters_in_order() {
    let server = Server::start().await;
    let (first, second) = each_version!(server, |redis| layers::lock::Locker::new(&redis, "jobs"));
    let held = first.try_lock("daily").await.unwrap();
    let refusal = second.try_lock("daily").await.unwrap_err();
    assert_eq!(refusal.kind(), super::second::ErrorKind::Busy);

    let key = &server.keys()[0];
    // A line has two members for the holder, and two for each waiter.
    let until_waiting = async |waiters: usize| {
        let is_line = || server.run::<String>(("TYPE", key)) == "zset";
        let length = || server.run::<usize>(("ZCARD", key)) / 2;
        until("they wait", async || is_line() && length() == waiters + 1).await;
    };
    let fence = held.fence();
    let (next, last, ()) = tokio::join!(
        second.run("daily", PATIENCE, async |lock| lock.fence()),
        async {
            until_waiting(1).await;
            first.run("daily", PATIENCE, async |it| it.fence()).await
        },
        async {
            until_waiting(2).await;
            held.release().await.unwrap();
        },
    );
    let fences = [fence, next.unwrap(), last.unwrap()];
    assert!(fences.is_sorted_by(|a, b| a < b), "{fences:?}");
    assert!(server.keys().is_empty());
}

#[tokio::test]
async fn contenders_of_both_never_overlap() {
    let server = Server::start().await;
    let (first, second) = each_version!(server, |redis| layers::lock::Locker::new(&redis, "jobs"));
    let latest = Cell::new(0);
    let work = async |fence: u64| {
        assert!(latest.replace(fence) < fence);
        tokio::time::sleep(Duration::from_millis(2)).await;
        assert_eq!(latest.get(), fence);
    };
    let pairs = (0..30).map(async |_| {
        let (by_first, by_second) = tokio::join!(
            async {
                let guard = first.lock("daily", PATIENCE).await?;
                work(guard.fence()).await;
                guard.release().await
            },
            async {
                let guard = second.lock("daily", PATIENCE).await?;
                work(guard.fence()).await;
                guard.release().await
            },
        );
        by_first.unwrap();
        by_second.unwrap();
    });
    join_all(pairs).await;
}

/// These name their versions, since only the working tree has readers, labels and several keys.
async fn both(server: &Server) -> (release::lock::Locker, current::lock::Locker) {
    let old = release::Redis::builder().timeout(PATIENCE);
    let new = current::Redis::builder().timeout(PATIENCE);
    let old = old.connect(server.url()).await.unwrap();
    let new = new.connect(server.url()).await.unwrap();
    (
        release::lock::Locker::new(&old, "jobs"),
        current::lock::Locker::new(&new, "jobs").label("web 1"),
    )
}

#[tokio::test]
async fn the_release_and_each_new_kind_of_holder_exclude_each_other() {
    let server = Server::start().await;
    let (old, new) = both(&server).await;
    let held = old.try_lock("b").await.unwrap();
    let refusals = [
        new.try_lock_shared("b").await.unwrap_err(),
        new.lock_all(["a", "b"], Duration::ZERO).await.unwrap_err(),
    ];
    assert!((refusals.iter()).all(|it| it.kind() == current::ErrorKind::Busy));
    let status = new.status("b").await.unwrap();
    assert_eq!(status.holders()[0].fence(), held.fence());
    held.release().await.unwrap();

    let is_busy = async || old.try_lock("b").await.unwrap_err().kind() == release::ErrorKind::Busy;
    let several = new.lock_all(["a", "b"], Duration::ZERO).await.unwrap();
    assert!(is_busy().await);
    several.release().await.unwrap();
    let readers = join_all([(); 3].map(|()| new.try_lock_shared("b"))).await;
    for reader in readers {
        assert!(is_busy().await);
        reader.unwrap().release().await.unwrap();
    }
    assert!(server.keys().is_empty());
}

#[tokio::test]
async fn the_releases_writers_never_overlap_with_readers_or_labelled_writers() {
    let server = Server::start().await;
    let (old, new) = both(&server).await;
    let (readers, writers, latest) = (Cell::new(0), Cell::new(0), Cell::new(0));
    // Long enough for a holder that waited to be renewed under its longer token.
    let work = async |holders: &Cell<u32>, fence: u64| {
        holders.set(holders.get() + 1);
        assert!(writers.get() == 0 || (writers.get(), readers.get()) == (1, 0));
        assert!(latest.replace(fence) <= fence);
        tokio::time::sleep(Duration::from_millis(40)).await;
        holders.set(holders.get() - 1);
    };
    let contender = async |kind: usize| {
        for _ in 0..4 {
            if kind == 0 {
                let writing = old.run("a", PATIENCE, |held| work(&writers, held.fence()));
                writing.await.unwrap();
                continue;
            }
            let (guard, holders) = match kind {
                1 => (new.lock("a", PATIENCE).await, &writers),
                _ => (new.lock_shared("a", PATIENCE).await, &readers),
            };
            let working = guard.unwrap().run(|held| work(holders, held.fence()));
            working.await.unwrap();
        }
    };
    join_all([0, 2, 2, 1, 2, 0].map(contender)).await;
    assert!(server.keys().is_empty());
}

#[tokio::test]
async fn a_key_with_two_spellings_is_held_against_the_other() {
    let server = Server::start().await;
    let (old, new) = both(&server).await;
    let guard = old.try_lock("000123").await.unwrap();
    assert!(
        new.try_lock("000123")
            .await
            .is_err_and(|it| it.kind() == current::ErrorKind::Busy)
    );
    guard.release().await.unwrap();
    let _guard = new.try_lock("000123").await.unwrap();
    assert!(
        old.try_lock("000123")
            .await
            .is_err_and(|it| it.kind() == release::ErrorKind::Busy)
    );
}
