use redis_layers::cache::{WriteBehind, WriteThrough, Writer};
use redis_layers::{ErrorKind, OnFailure};

use super::database::Database;
use super::{LONG, Purge, millis, numbers, tagged, two};
use crate::support::{Admin, Backend, FaultProxy, Link, eventually, join_all, soon};

#[tokio::test]
async fn without_redis_loads_still_coalesce() {
    let backend = Backend::private();
    let (cache, database) = (numbers(&backend.connect().await), Database::with("k", 7));
    backend.server().kill();
    let (hold, first) = database.slow_read(&cache, "k").await;
    let release = async {
        for _ in 0..5 {
            assert!(cache.get("k").await.unwrap_err().is_outage());
            tokio::task::yield_now().await;
        }
        drop(hold);
    };
    let (reads, ()) = tokio::join!(
        join_all((0..100).map(|_| database.read(&cache, "k"))),
        release
    );
    for read in reads.into_iter().chain([first.await.unwrap()]) {
        assert_eq!(read.unwrap(), Some(7));
    }
    assert_eq!(database.loads(), 1);

    backend.server().restart().unwrap();
    eventually("it caches again", async || {
        database.read(&cache, "k").await.unwrap();
        matches!(cache.get("k").await, Ok(Some(7)))
    })
    .await;
}

#[tokio::test]
async fn without_redis_a_read_after_a_write_does_not_join_an_older_load() {
    let backend = Backend::private();
    let (cache, database) = (numbers(&backend.connect().await), Database::with("k", 1));
    backend.server().kill();
    let _older = database.slow_read(&cache, "k").await;
    let error = cache
        .write_then_invalidate("k", database.write("k", &2))
        .await
        .unwrap_err();
    assert!(error.is_outage() && error.to_string().contains("the write was made"));
    assert_eq!(
        soon("the read", database.read(&cache, "k")).await.unwrap(),
        Some(2)
    );
}

#[tokio::test]
async fn an_outage_after_the_write_says_that_the_operation_has_had_an_effect() {
    let backend = Backend::private();
    let (cache, database) = (numbers(&backend.connect().await), Database::default());
    let write = async {
        database.put("k", 2);
        backend.server().kill();
        // From here on nothing is sent, so an invalidation alone is known not to have run.
        eventually("the handle has noticed", async || {
            !cache.invalidate("k").await.unwrap_err().may_have_run()
        })
        .await;
        std::io::Result::Ok(())
    };
    let error = cache.write_then_invalidate("k", write).await.unwrap_err();
    assert!(error.is_outage() && error.may_have_run(), "{error:?}");
    assert_eq!(database.row("k"), Some(2));
}

#[tokio::test]
async fn concurrent_loads_are_capped() {
    let backend = Backend::private();
    let cache = numbers(&backend.connect().await)
        .max_concurrent_loads(3)
        .max_wait(millis(300));
    backend.server().kill();
    let database = Database::default();
    let hold = database.hold();
    let reads: Vec<_> = (0..20)
        .map(|key| database.spawn_read(&cache, &key.to_string()))
        .collect();
    let refused = || reads.iter().filter(|read| read.is_finished()).count();
    eventually("the rest are refused", async || refused() == 17).await;
    assert_eq!(database.loads(), 3);
    drop(hold);
    for error in join_all(reads)
        .await
        .into_iter()
        .filter_map(|read| read.unwrap().err())
    {
        assert_eq!(error.kind(), ErrorKind::Busy);
    }
    assert_eq!(database.read(&cache, "later").await.unwrap(), None);
}

#[tokio::test]
async fn failed_invalidations_are_reported_and_loads_can_be_refused() {
    let backend = Backend::private();
    let cache = tagged(&backend.connect().await).on_failure(OnFailure::Refuse);
    backend.server().freeze();
    for purge in Purge::ALL {
        assert!(purge.run(&cache).await.unwrap_err().is_outage());
    }
    let database = Database::default();
    let through = WriteThrough::new(cache, database.clone());
    assert!(through.get("k").await.unwrap_err().is_outage());
    assert!(through.set("k", &1).await.unwrap_err().is_outage());
    assert_eq!((database.loads(), database.writes()), (0, 0));
}

#[tokio::test]
async fn a_claim_whose_reply_is_lost_does_not_hold_others_up() {
    let backend = Backend::private().patient();
    let proxy = FaultProxy::to(&backend).await;
    let (cache, database) = (
        numbers(&proxy.backend().connect().await),
        Database::with("k", 7),
    );
    database.read(&cache, "loads the scripts").await.unwrap();
    let other = numbers(&backend.connect().await);
    let (_hold, leading) = database.slow_read(&other, "k").await;
    let claims = backend.calls("hget");
    let waiting = database.spawn_read(&cache, "k");
    eventually("it polls", async || backend.calls("hget") > claims).await;

    // The waiter's next claim is granted, and it never learns so.
    leading.abort();
    backend.run(("DEL", "rl:cache1:numbers:{0}:f:k"));
    proxy.set(Link::LosingOneReply);
    assert_eq!(soon("the waiter", waiting).await.unwrap().unwrap(), Some(7));
    assert_eq!(
        soon("the next", database.read(&other, "k")).await.unwrap(),
        Some(7)
    );
}

#[tokio::test]
async fn a_full_server_still_invalidates_and_flushes() {
    let backend = Backend::private().patient();
    let (cache, database) = (tagged(&backend.connect().await), Database::with("a:1", 2));
    let set_full = |is_full: bool| backend.run(("CONFIG", "SET", "maxmemory", u8::from(is_full)));
    for purge in Purge::ALL {
        cache.set("a:1", &1).await.unwrap();
        set_full(true);
        assert_eq!(cache.get("a:1").await.unwrap(), Some(1));
        purge.run(&cache).await.unwrap();
        assert_eq!(database.read(&cache, "a:1").await.unwrap(), Some(2));
        assert_eq!(cache.get("a:1").await.unwrap(), None);
        set_full(false);
    }

    cache.set_with_ttl("set", &1, LONG).await.unwrap();
    cache.set("through", &1).await.unwrap();
    database.set_down(true);
    let behind = WriteBehind::builder(cache.clone(), database.clone()).interval(LONG);
    let behind = behind.start().unwrap();
    behind.set("behind", &2).await.unwrap();
    set_full(true);
    database.set_down(false);

    assert!(cache.set("set", &2).await.unwrap_err().is_outage());
    assert_eq!(cache.get("set").await.unwrap(), None);
    let through = WriteThrough::new(cache, database.clone());
    through.set("through", &2).await.unwrap();
    assert_eq!(through.get("through").await.unwrap(), Some(2));
    assert!(behind.set("refused", &2).await.unwrap_err().is_outage());
    behind.flush().await.unwrap();
    assert_eq!(
        (database.row("behind"), database.row("refused")),
        (Some(2), None)
    );
}

#[tokio::test]
async fn on_a_full_server_a_read_after_an_invalidation_does_not_get_an_older_load() {
    let backend = Backend::private().patient();
    let (a, b) = two(&backend, tagged).await;
    backend.run(("CONFIG", "SET", "maxmemory", 1));
    for purge in Purge::ALL {
        let database = Database::with("a:1", 1);
        let (hold, _older) = database.slow_read(&b, "a:1").await;
        database.put("a:1", 2);
        purge.run(&a).await.unwrap();
        let release = async {
            for _ in 0..5 {
                assert_eq!(b.get("a:1").await.unwrap(), None);
            }
            drop(hold);
        };
        let reads = join_all((0..20).map(|_| database.read(&b, "a:1")));
        for read in tokio::join!(reads, release).0 {
            assert_eq!(read.unwrap(), Some(2), "{purge:?}");
        }
    }
}
