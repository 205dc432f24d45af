use std::future::pending;

use redis_layers::cache::{Cache, Writer};
use redis_layers::{BoxError, ErrorKind};

use super::database::Database;
use super::{LONG, Purge, millis, numbers, tagged, two};
use crate::support::{Admin, Backend, Child, Part, eventually, join_all, soon};

#[tokio::test]
async fn an_invalidation_beats_a_load_in_flight() {
    for purge in Purge::ALL {
        let (a, b) = two(&Backend::shared(), tagged).await;
        let database = Database::with("a:1", 1);
        let (hold, old) = database.slow_read(&a, "a:1").await;
        database.put("a:1", 2);
        purge.run(&b).await.unwrap();
        // These come after the invalidation, so the load in flight is too old for them.
        let later = [&a, &b].map(|cache| database.spawn_read(cache, "a:1"));
        a.get("a:1").await.unwrap();
        drop(hold);

        assert_eq!(old.await.unwrap().unwrap(), Some(1));
        for read in soon("the later reads", join_all(later)).await {
            assert_eq!(read.unwrap().unwrap(), Some(2), "{purge:?}");
        }
        assert_eq!(a.get("a:1").await.unwrap(), Some(2), "{purge:?}");
    }
}

#[tokio::test]
async fn an_invalidation_beats_a_background_refresh() {
    for purge in Purge::ALL {
        let backend = Backend::shared();
        let (a, b) = two(&backend, |redis| tagged(redis).stale_while_revalidate(LONG)).await;
        a.set_with_ttl("a:1", &0, millis(1)).await.unwrap();
        eventually("it is stale", async || {
            a.get("a:1").await.unwrap().is_none()
        })
        .await;
        let database = Database::with("a:1", 1);
        let (hold, read) = database.slow_read(&a, "a:1").await;
        assert_eq!(read.await.unwrap().unwrap(), Some(0));

        database.put("a:1", 2);
        purge.run(&b).await.unwrap();
        drop(hold);
        assert_eq!(
            database.read(&a, "a:1").await.unwrap(),
            Some(2),
            "{purge:?}"
        );
        assert_eq!(b.get("a:1").await.unwrap(), Some(2), "{purge:?}");
    }
}

#[tokio::test]
async fn a_set_beats_a_load_in_flight() {
    let (a, b) = two(&Backend::shared(), numbers).await;
    let (hold, old) = Database::with("k", 1).slow_read(&a, "k").await;
    b.set("k", &2).await.unwrap();
    drop(hold);
    old.await.unwrap().unwrap();
    assert_eq!(a.get("k").await.unwrap(), Some(2));
}

#[tokio::test]
async fn other_invalidations_spare_entries_and_loads() {
    let backend = Backend::shared();
    let (a, b) = two(&backend, tagged).await;
    let other_cache = Cache::<u64>::new(&backend.connect().await, "other", LONG);
    for key in ["a:1", "a:2", "b:1", "plain"] {
        a.set(key, &1).await.unwrap();
    }
    let (hold, read) = Database::with("b:2", 1).slow_read(&a, "b:2").await;
    b.invalidate_tag("a").await.unwrap();
    b.invalidate("b").await.unwrap();
    other_cache.clear().await.unwrap();
    drop(hold);
    read.await.unwrap().unwrap();
    let keys = ["a:1", "a:2", "b:1", "b:2", "plain"];
    assert_eq!(
        a.get_many(keys).await.unwrap(),
        [None, None, Some(1), Some(1), Some(1)]
    );

    // Using the tag again brings nothing back.
    a.set("a:1", &2).await.unwrap();
    assert_eq!(b.get_many(&keys[..2]).await.unwrap(), [Some(2), None]);
    b.clear().await.unwrap();
    a.set("a:2", &3).await.unwrap();
    assert_eq!(
        b.get_many(keys).await.unwrap(),
        [None, Some(3), None, None, None]
    );
}

#[tokio::test]
async fn any_one_tag_reaches_all_its_entries_without_a_scan() {
    let backend = Backend::shared();
    let tags =
        |key: &str, _: Option<&u64>| vec![key.to_owned(), "a b*{é}".repeat(30), String::new()];
    let cache = numbers(&backend.connect().await).tags(tags);
    let keys: Vec<_> = (0..200).map(|number| number.to_string()).collect();
    for tag in &tags("", None)[1..] {
        for set in join_all(keys.iter().map(|key| cache.set(key, &1))).await {
            set.unwrap();
        }
        assert_eq!(cache.get_many(&keys).await.unwrap(), [Some(1); 200]);
        cache.invalidate_tag(tag).await.unwrap();
        assert_eq!(cache.get_many(&keys).await.unwrap(), [None; 200]);
    }

    let private = Backend::private().patient();
    let cache = tagged(&private.connect().await);
    for purge in Purge::ALL {
        cache.set("a:1", &1).await.unwrap();
        purge.run(&cache).await.unwrap();
    }
    assert_eq!((private.calls("scan"), private.calls("keys")), (0, 0));
}

#[tokio::test]
async fn tag_bookkeeping_expires_and_untagged_entries_have_none() {
    let backend = Backend::shared();
    let cache = tagged(&backend.connect().await);
    cache.set("plain", &1).await.unwrap();
    cache.invalidate_tag("unused").await.unwrap();
    assert_eq!(backend.keys().len(), 2, "an entry and its epoch");

    let backend = Backend::shared();
    let cache = Cache::new(&backend.connect().await, "brief", millis(300)).lease(millis(300));
    let cache = cache.tags(|key, _| vec![key.to_owned(), "all".to_owned()]);
    let database = Database::with("a", 1);
    database.read(&cache, "a").await.unwrap();
    let (hold, read) = database.slow_read(&cache, "absent").await;
    cache.invalidate_tag("a").await.unwrap();
    drop(hold);
    read.await.unwrap().unwrap();
    eventually("every key expires", async || backend.keys().is_empty()).await;
}

#[tokio::test]
async fn losing_any_key_to_eviction_never_undoes_an_invalidation() {
    for lost in ["}", "}:t:a", "}:purged", "}:f:a%3A2"] {
        let backend = Backend::shared();
        let (a, b) = two(&backend, tagged).await;
        let evict = || {
            for key in backend.keys().iter().filter(|key| key.ends_with(lost)) {
                backend.run(("DEL", key));
            }
        };
        let database = Database::with("a:2", 1);
        a.set("a:1", &1).await.unwrap();
        let (hold, read) = database.slow_read(&a, "a:2").await;
        evict();
        b.invalidate_tag("a").await.unwrap();
        evict();
        // Other loads bring the lost keys back.
        join_all((3..200).map(async |n| database.read(&b, &format!("a:{n}")).await.unwrap())).await;
        drop(hold);
        read.await.unwrap().unwrap();
        assert_eq!(
            b.get_many(["a:1", "a:2"]).await.unwrap(),
            [None; 2],
            "{lost}"
        );
    }
}

#[tokio::test]
async fn a_flood_of_invalidations_is_logged_within_bounds_and_still_beats_a_load() {
    let backend = Backend::private().patient();
    let cache = tagged(&backend.connect().await);
    let (hold, read) = Database::with("a:1", 1).slow_read(&cache, "a:1").await;
    cache.invalidate_tag("a").await.unwrap();
    join_all((0..4200).map(async |tag| cache.invalidate_tag(tag.to_string()).await.unwrap())).await;
    assert_eq!(
        backend.query::<u32>(("ZCARD", "rl:cache1:numbers:{0}:purged")),
        4096
    );
    drop(hold);
    read.await.unwrap().unwrap();
    assert_eq!(cache.get("a:1").await.unwrap(), None);
}

#[tokio::test]
async fn a_write_invalidates_however_it_ends() {
    let (a, b) = two(&Backend::shared(), numbers).await;
    a.set("k", &1).await.unwrap();
    let written = a.write_then_invalidate("k", async { Ok::<_, BoxError>("row id") });
    assert_eq!(
        (written.await.unwrap(), b.get("k").await.unwrap()),
        ("row id", None)
    );

    a.set("k", &1).await.unwrap();
    let failed = a.write_then_invalidate("k", async { Err::<(), _>("the commit timed out") });
    assert_eq!(failed.await.unwrap_err().kind(), ErrorKind::Application);
    assert_eq!(b.get("k").await.unwrap(), None);

    a.set("k", &1).await.unwrap();
    let cancelled = a.write_then_invalidate("k", pending::<Result<(), BoxError>>());
    assert!(futures_util::poll!(Box::pin(cancelled)).is_pending());
    eventually("it is invalidated", async || {
        b.get("k").await.unwrap().is_none()
    })
    .await;
}

#[tokio::test]
async fn the_second_delete_removes_what_a_lagging_replica_gave() {
    let backend = Backend::shared();
    let cache = numbers(&backend.connect().await).second_delete(millis(1500));
    let (primary, lagging) = (Database::with("k", 1), Database::with("k", 1));
    cache
        .write_then_invalidate("k", primary.write("k", &2))
        .await
        .unwrap();
    assert_eq!(lagging.read(&cache, "k").await.unwrap(), Some(1));
    let is_right = async || primary.read(&cache, "k").await.unwrap() == Some(2);
    eventually("the second delete", is_right).await;
    let is_done = async || backend.keys().iter().all(|key| !key.ends_with("{deletes}"));
    eventually("it is struck off", is_done).await;
}

#[tokio::test]
async fn the_second_delete_follows_a_plain_invalidation_too() {
    let redis = Backend::shared().connect().await;
    let cache = numbers(&redis).second_delete(millis(1500));
    cache.invalidate("k").await.unwrap();
    let lagging = Database::with("k", 1);
    assert_eq!(lagging.read(&cache, "k").await.unwrap(), Some(1));
    let is_gone = async || cache.get("k").await.unwrap().is_none();
    eventually("the second delete", is_gone).await;
}

#[tokio::test]
async fn the_tags_of_several_calls_add_up() {
    let redis = Backend::shared().connect().await;
    let cache = tagged(&redis).tags(|_, _| vec!["all".to_owned()]);
    for tag in ["a", "all"] {
        cache.set("a:1", &1).await.unwrap();
        cache.invalidate_tag(tag).await.unwrap();
        assert_eq!(cache.get("a:1").await.unwrap(), None, "{tag}");
    }
}

#[tokio::test]
async fn the_second_delete_outlives_a_process_killed_during_its_write() {
    let cache = |redis: &_| numbers(redis).second_delete(millis(1000));
    if let Some(part) = Part::of_this_process() {
        let cache = cache(&part.connect().await);
        cache.set("k", &1).await.unwrap();
        let write = async {
            part.say("written");
            // Blocks the runtime, so that this process deletes nothing itself.
            std::thread::sleep(LONG);
            Ok::<_, BoxError>(())
        };
        cache.write_then_invalidate("k", write).await.unwrap();
        return;
    }
    let backend = Backend::shared();
    let test = "cache::invalidation::the_second_delete_outlives_a_process_killed_during_its_write";
    let mut child = Child::spawn(test, &backend, "writer");
    assert_eq!(child.hear().await.unwrap(), "written");
    child.kill().await;
    let redis = backend.connect().await;
    assert_eq!(numbers(&redis).get("k").await.unwrap(), Some(1));
    let survivor = cache(&redis);
    eventually("the second delete", async || {
        survivor.get("k").await.unwrap().is_none()
    })
    .await;
}
