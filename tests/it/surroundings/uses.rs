//! A first use of each pattern works, or names what the host lacks. The matrix runs it on Kvrocks too.

use std::future::pending;
use std::time::Duration;

use axum::Router;
use axum::routing::{get, post};
use redis_layers::bloom::BloomFilter;
use redis_layers::cache::{Cache, LocalTier};
use redis_layers::codes::OneTimeCodes;
use redis_layers::leaderboard::Leaderboard;
use redis_layers::lock::{Election, Locker, Semaphore};
use redis_layers::presence::Presence;
use redis_layers::pubsub::{Channel, Topic, WatchedValue};
use redis_layers::queue::{Job, ListQueue, Queue, Schedule};
use redis_layers::rate_limit::{Algorithm, RateLimiter};
use redis_layers::waiting_room::{Entrance, WaitingRoom};
use redis_layers::{
    BoxError, CacheLayer, ErrorKind, IdempotencyLayer, Key, Quota, Redis, Result, Session,
    SessionLayer,
};
use tokio::sync::mpsc;

use crate::support::{Admin, Backend, PATIENCE, Site, eventually, soon};

const HOUR: Duration = Duration::from_secs(3600);

async fn limits(redis: &Redis) -> Result<()> {
    use Algorithm::{FixedWindow, SlidingCounter, SlidingLog, TokenBucket};

    for algorithm in [TokenBucket, FixedWindow, SlidingCounter, SlidingLog] {
        let limiter = RateLimiter::new(redis, "api", Quota::per_day(2).algorithm(algorithm));
        for is_allowed in [true, true, false] {
            assert_eq!(limiter.check("a").await?.is_allowed(), is_allowed);
        }
    }
    Ok(())
}

async fn waiting_for_a_lock(redis: &Redis) -> Result<()> {
    let locker = Locker::new(redis, "orders");
    let first = locker.try_lock("7").await?;
    let fence = first.fence();
    let releasing = async {
        eventually("it waits", async || {
            locker.status("7").await.unwrap().waiting() == 1
        })
        .await;
        assert_eq!(
            locker.try_lock("7").await.unwrap_err().kind(),
            ErrorKind::Busy
        );
        first.release().await
    };
    let (second, ()) = tokio::try_join!(locker.lock("7", PATIENCE), releasing)?;
    assert!(second.fence() > fence);
    second.release().await
}

async fn semaphore(redis: &Redis) -> Result<()> {
    let semaphore = Semaphore::new(redis, "exports", 1);
    let permit = semaphore.try_acquire("a").await?;
    assert_eq!(
        semaphore.try_acquire("a").await.unwrap_err().kind(),
        ErrorKind::Busy
    );
    tokio::try_join!(semaphore.acquire("a", PATIENCE), permit.release()).map(drop)
}

async fn election(redis: &Redis) -> Result<()> {
    assert_eq!(
        Election::new(redis, "leader").run(async |_| 7).await?,
        Some(7)
    );
    Ok(())
}

async fn cache(redis: &Redis) -> Result<()> {
    let cache = Cache::<String>::new(redis, "texts", HOUR).local_tier(LocalTier::new(1 << 20));
    for text in ["small".to_owned(), "x".repeat(500_000)] {
        let loaded = Some(text.clone());
        let load = async || Ok::<_, BoxError>(loaded);
        cache.get_or_load("a", load).await?;
        assert!(cache.get("a").await? == Some(text));
        cache.invalidate("a").await?;
        assert_eq!(cache.get("a").await?, None);
    }
    Ok(())
}

async fn layers(redis: &Redis) -> Result<()> {
    let random = async || fastrand::u64(..).to_string();
    let count = async |session: Session| {
        session
            .increment("visits", 1)
            .await
            .map(|it| it.to_string())
    };
    let app = Router::new()
        .route(
            "/",
            get(random).layer(CacheLayer::new(redis, "pages", HOUR)),
        )
        .route(
            "/",
            post(random).layer(IdempotencyLayer::new(redis, "orders", Key::global())),
        )
        .route("/visits", get(count).layer(SessionLayer::new(redis)));
    let site = Site::axum(app).await;
    for method in ["GET", "POST"] {
        let call = || {
            site.request(method, "/")
                .header("idempotency-key", "k")
                .send()
        };
        let first = call().await;
        assert_eq!(
            (first.status.as_u16(), first.body),
            (200, call().await.body)
        );
    }
    let cookie = site.get("/visits").send().await.cookie().unwrap();
    assert_eq!(
        site.get("/visits")
            .header("cookie", cookie)
            .send()
            .await
            .text(),
        "2"
    );
    Ok(())
}

async fn bloom(redis: &Redis) -> Result<()> {
    let filter = BloomFilter::new(redis, "users", 1000, 0.001)?;
    let mut rebuild = filter.begin_rebuild().await?;
    rebuild.insert("a").await?;
    rebuild.finish().await?;
    filter.insert("b").await?;
    assert_eq!(
        filter.might_contain_many(["a", "b", "c"]).await?,
        [true, true, false]
    );
    Ok(())
}

async fn leaderboard(redis: &Redis) -> Result<()> {
    let board = Leaderboard::new(redis, "scores");
    for (member, points) in [("a", 1), ("b", 2), ("a", 2)] {
        board.add(member, points).await?;
    }
    assert_eq!(
        Vec::from_iter(board.top(9).await?.iter().map(|it| it.member())),
        ["a", "b"]
    );
    Ok(())
}

async fn channels(redis: &Redis) -> Result<()> {
    for channel in [
        Channel::<u8>::new(redis, "a"),
        Channel::new(redis, "b").sharded(),
    ] {
        let mut subscription = channel.subscribe().await?;
        channel.publish(&7).await?;
        assert_eq!(*subscription.recv().await.unwrap().value(), 7);
    }
    Ok(())
}

async fn topic(redis: &Redis) -> Result<()> {
    let topic = Topic::<u8>::new(redis, "news");
    let first = topic.publish(&1).await?;
    topic.publish(&2).await?;
    assert_eq!(
        topic
            .subscribe_after(Some(first))
            .await?
            .recv()
            .await
            .unwrap()
            .1,
        2
    );
    Ok(())
}

async fn watched_value(redis: &Redis) -> Result<()> {
    let value = WatchedValue::<u8>::new(redis, "quota").refresh_interval(Duration::from_secs(1));
    let mut watcher = value.watch().await?;
    value.set(&7).await?;
    assert_eq!(watcher.changed().await.as_deref(), Some(&7));
    Ok(())
}

async fn list(redis: &Redis) -> Result<()> {
    let list = ListQueue::<u8>::new(redis, "list");
    assert_eq!(
        tokio::try_join!(list.pop(PATIENCE), list.push(&7))?.0,
        Some(7)
    );
    Ok(())
}

/// Runs a worker until it has finished with three jobs.
async fn work_off(queue: &Queue<u8>) -> Result<()> {
    let (done, mut jobs) = mpsc::unbounded_channel();
    let handler = move |_: Job<u8>| std::future::ready(done.send(()).map_err(BoxError::from));
    let finished = async {
        for _ in 0..3 {
            jobs.recv().await;
        }
        eventually("no job is left", async || queue.depth().await.unwrap() == 0).await;
    };
    tokio::select! {
        ended = queue.worker("g").run_fn(handler, pending::<()>()) => ended,
        () = finished => Ok(()),
    }
}

async fn plain_jobs(redis: &Redis) -> Result<()> {
    let queue = Queue::new(redis, "plain");
    queue.enqueue_many([1, 2, 3]).await.into_result()?;
    work_off(&queue).await
}

async fn tracked_jobs(redis: &Redis) -> Result<()> {
    let queue = Queue::new(redis, "tracked").track(HOUR);
    queue.enqueue_many([1, 2, 3]).await.into_result()?;
    work_off(&queue).await
}

async fn schedule(redis: &Redis) -> Result<()> {
    let queue = Queue::new(redis, "ticks");
    queue
        .schedule("often", Schedule::every(Duration::from_secs(1)), 1)
        .await?;
    work_off(&queue).await
}

/// `on_kvrocks` is what the error says there, if there is one.
async fn check(
    backend: Backend,
    on_kvrocks: Option<&str>,
    first_use: impl AsyncFnOnce(&Redis) -> Result<()>,
) {
    let redis = backend.connect().await;
    let outcome = soon("the first use", first_use(&redis)).await;
    let is_kvrocks = backend.server().info::<String>("kvrocks_version").is_some();
    match on_kvrocks.filter(|_| is_kvrocks) {
        None => outcome.unwrap(),
        Some(limit) => {
            let error = outcome.unwrap_err();
            assert!(
                error.kind() == ErrorKind::Config && error.to_string().contains(limit),
                "{error}"
            );
        }
    }
}

async fn holds(redis: &Redis) -> Result<()> {
    let (seats, places) = (
        Locker::new(redis, "seats"),
        Semaphore::new(redis, "places", 2),
    );
    let (seat, place) = (
        seats.hold(["a", "b"], HOUR).await?,
        places.hold("a", 2, HOUR).await?,
    );
    assert!(seats.extend_hold(&seat, HOUR).await? && seats.release_hold(&seat).await?);
    assert!(places.extend_hold(&place, HOUR).await? && places.release_hold(&place).await?);
    Ok(())
}

async fn waiting_room(redis: &Redis) -> Result<()> {
    let room = WaitingRoom::new(redis, "sale", 1).entries_per_minute(9);
    assert_eq!(room.enter("a").await?, Entrance::Inside);
    assert!(matches!(room.enter("b").await?, Entrance::Waiting(it) if it.position() == 1));
    assert!(room.leave("a").await?);
    assert_eq!(room.enter("b").await?, Entrance::Inside);
    Ok(())
}

async fn codes(redis: &Redis) -> Result<()> {
    let codes = OneTimeCodes::<u8>::new(redis, "login");
    let code = codes.issue("ann", &7).await?;
    for (typed, value) in [("wrong", None), (&code, Some(7)), (&code, None)] {
        assert_eq!(codes.redeem("ann", typed).await?.accepted(), value);
    }
    Ok(())
}

async fn presence(redis: &Redis) -> Result<()> {
    let chat = Presence::<u8>::new(redis, "chat");
    let (ann, _bob) = (
        chat.join("a", "ann", &1).await?,
        chat.join("a", "bob", &2).await?,
    );
    ann.leave().await?;
    assert_eq!(chat.count("a").await?, 1);
    assert_eq!(chat.members("a", None, 9).await?[0].data(), Some(&2));
    Ok(())
}

macro_rules! uses {
    ($($use:ident: $on_kvrocks:expr,)*) => {
        $(
            mod $use {
                use super::{Backend, check};

                #[tokio::test]
                async fn on_the_server() {
                    check(Backend::private().patient(), $on_kvrocks, super::$use).await;
                }

                #[tokio::test]
                async fn on_lua_5_4() {
                    check(Backend::private().patient().on_lua54(), None, super::$use).await;
                }
            }
        )*
    };
}

uses! {
    limits: None,
    waiting_for_a_lock: None,
    semaphore: None,
    election: None,
    holds: None,
    waiting_room: None,
    codes: None,
    presence: None,
    cache: None,
    layers: None,
    bloom: None,
    leaderboard: None,
    channels: Some("RESP3 pushes"),
    topic: Some("RESP3 pushes"),
    watched_value: None,
    list: None,
    plain_jobs: Some("XTRIM MINID ~"),
    tracked_jobs: Some("XTRIM MINID ~"),
    schedule: Some("XTRIM MINID ~"),
}
