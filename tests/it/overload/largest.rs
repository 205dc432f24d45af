//! Each pattern's operations at their largest legal inputs, from many callers at once.

use std::collections::HashMap;
use std::time::Duration;

use axum::Router;
use axum::routing::{get, post};
use redis_layers::bloom::BloomFilter;
use redis_layers::cache::{BatchWriter, Cache, Loader, PendingWrite, WriteBehind};
use redis_layers::codes::OneTimeLinks;
use redis_layers::leaderboard::{Leaderboard, Submission};
use redis_layers::lock::{Locker, Semaphore};
use redis_layers::presence::Presence;
use redis_layers::pubsub::{Channel, Topic, WatchedValue};
use redis_layers::queue::{JobState, ListQueue, Queue, Schedule};
use redis_layers::rate_limit::RateLimiter;
use redis_layers::session::TowerSessionStore;
use redis_layers::waiting_room::WaitingRoom;
use redis_layers::{BoxError, CacheLayer, ErrorKind, IdempotencyLayer, Key, Quota, Result};
use tower_sessions::SessionStore;
use tower_sessions::cookie::time::OffsetDateTime;
use tower_sessions::session::{Id, Record};

use super::bystanders::{request, sign_in};
use super::{Bystanders, KIB, Raw};
use crate::support::{Admin, Backend, join_all};

const HOUR: Duration = Duration::from_secs(3600);
const MIB: usize = KIB * KIB;

/// The default limit of most values, less some room for what wraps them.
const LARGEST: usize = MIB - KIB;

async fn crowd<T>(callers: usize, call: impl AsyncFn(usize) -> Result<T>) -> Vec<T> {
    let outcomes = join_all((0..callers).map(|caller| call(caller))).await;
    outcomes.into_iter().map(Result::unwrap).collect()
}

/// The largest power of two that `write` takes, less the same room. It follows a change of a limit.
async fn largest<T>(write: impl AsyncFn(Vec<u8>) -> Result<T>) -> Vec<u8> {
    for size in (12..=24).rev().map(|bits| (1 << bits) - KIB) {
        match write(vec![7; size]).await {
            Ok(_) => return vec![7; size],
            Err(error) => assert_eq!(error.kind(), ErrorKind::TooLarge, "{error}"),
        }
    }
    panic!("no size is legal");
}

fn numbers(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| number.to_string())
}

async fn limits(Bystanders { redis, .. }: &Bystanders) {
    let quotas = (1..=8).map(|hours| Quota::new(1 << 30, HOUR * hours));
    let (limiter, key) = (RateLimiter::new(redis, "wide", quotas), vec![7; KIB]);
    crowd(500, async |_| {
        assert!(limiter.check(&key).await?.is_allowed());
        assert!(limiter.peek(&key).await?.is_allowed());
        limiter.refund(&key, 1).await?;
        assert!(limiter.wait(&key, HOUR).await?.is_allowed());
        limiter.reset(&key).await
    })
    .await;
}

async fn locks(Bystanders { redis, .. }: &Bystanders) {
    let locker = Locker::new(redis, "many").lease(HOUR);
    crowd(4, async |caller| {
        let keys = numbers(1000).map(|key| format!("{caller}-{key}"));
        locker.lock_all(keys, HOUR).await?.release().await
    })
    .await;
    let readers = crowd(1000, async |_| locker.lock_shared("one", HOUR).await).await;
    crowd(200, async |_| locker.status("one").await).await;
    let semaphore = Semaphore::new(redis, "wide", 1000).lease(HOUR);
    let permits = crowd(1000, async |_| semaphore.try_acquire("one").await).await;
    assert_eq!(
        crowd(200, async |_| semaphore.in_use("one").await).await,
        [1000; 200]
    );
    drop((readers, permits));
}

async fn typed_cache(Bystanders { redis, .. }: &Bystanders) {
    let cache = Cache::with_codec(redis, "blobs", HOUR, Raw).tags(|_, _| numbers(64).collect());
    let value = largest(async |value| cache.set("0", &value).await).await;
    crowd(16, async |caller| {
        cache.set(caller.to_string(), &value).await
    })
    .await;
    crowd(64, async |caller| {
        cache
            .get((caller % 16).to_string())
            .await
            .map(Option::unwrap)
    })
    .await;
    crowd(64, async |caller| {
        cache.invalidate_tag(caller.to_string()).await
    })
    .await;
    let cache = Cache::<u32>::new(redis, "numbers", HOUR);
    let load = async |keys: Vec<String>| {
        Ok::<_, BoxError>(Vec::from_iter(keys.into_iter().map(|key| (key, 1))))
    };
    crowd(1, async |_| {
        cache.get_or_load_many(numbers(10_000), load).await
    })
    .await;
    crowd(2, async |_| cache.get_many(numbers(10_000)).await).await;
    crowd(64, async |_| cache.clear().await).await;
}

async fn write_behind(Bystanders { redis, .. }: &Bystanders) {
    struct Nowhere;
    impl Loader<Vec<u8>> for Nowhere {
        async fn load(&self, _: &str) -> Result<Option<Vec<u8>>, BoxError> {
            Ok(None)
        }
    }
    impl BatchWriter<Vec<u8>> for Nowhere {
        async fn write_batch(&self, _: &[PendingWrite<Vec<u8>>]) -> Result<(), BoxError> {
            Ok(())
        }
    }
    let cache = Cache::with_codec(redis, "drafts", HOUR, Raw);
    let drafts = WriteBehind::builder(cache, Nowhere)
        .interval(HOUR)
        .start()
        .unwrap();
    let value = largest(async |value| drafts.set("0", &value).await).await;
    crowd(16, async |caller| {
        drafts.set(caller.to_string(), &value).await
    })
    .await;
    crowd(64, async |caller| {
        drafts.get((caller % 16).to_string()).await.map(drop)
    })
    .await;
    drafts.flush().await.unwrap();
}

async fn responses(Bystanders { redis, .. }: &Bystanders) {
    let large = async || vec![7_u8; LARGEST];
    let app = Router::new()
        .route(
            "/{page}",
            get(large).layer(CacheLayer::new(redis, "pages", HOUR)),
        )
        .route(
            "/{page}",
            post(large).layer(IdempotencyLayer::new(redis, "orders", Key::global())),
        );
    for (method, callers) in [("GET", 8), ("GET", 64), ("POST", 8), ("POST", 64)] {
        crowd(callers, async |caller| {
            let (status, _, body) = request(
                &app,
                method,
                &format!("/{}", caller % 8),
                ("idempotency-key", "k"),
            )
            .await;
            assert_eq!((status.as_u16(), body.len()), (200, LARGEST));
            Ok(())
        })
        .await;
    }
}

async fn sessions(Bystanders { app, .. }: &Bystanders) {
    crowd(8, async |user| {
        let cookie = sign_in(app, &user.to_string()).await;
        assert_eq!(
            request(app, "POST", "/cart/5000", ("cookie", &cookie))
                .await
                .0,
            200
        );
        let reads = (0..32).map(|_| request(app, "GET", "/me", ("cookie", &cookie)));
        assert!(
            join_all(reads)
                .await
                .iter()
                .all(|reply| reply.2 == user.to_string())
        );
        Ok(())
    })
    .await;
}

async fn tower_sessions(Bystanders { redis, .. }: &Bystanders) {
    let mut record = Record {
        id: Id::default(),
        data: HashMap::from([("cart".into(), "x".repeat(LARGEST).into())]),
        expiry_date: OffsetDateTime::now_utc() + HOUR,
    };
    TowerSessionStore::new(redis)
        .create(&mut record)
        .await
        .unwrap();
    // An instance that has never seen it.
    let store = TowerSessionStore::new(redis);
    crowd(1500, async |caller| {
        let loaded = store.load(&record.id).await.unwrap().unwrap();
        assert_eq!(loaded.data, record.data);
        if caller % 50 == 0 {
            store.save(&loaded).await.unwrap();
        }
        Ok(())
    })
    .await;
}

async fn leaderboard(Bystanders { redis, .. }: &Bystanders) {
    let board = Leaderboard::new(redis, "scores").with_codec(Raw);
    let submit = |member: usize| Submission::set(member.to_string(), 1).data(vec![7; 4 * KIB]);
    crowd(1000, async |member| board.submit(submit(member)).await).await;
    crowd(8, async |_| {
        assert_eq!(board.top(1000).await?.len(), 1000);
        board.around("500", 499).await?;
        board.among(numbers(1000)).await.map(drop)
    })
    .await;
    board.clear().await.unwrap();
}

async fn bloom(Bystanders { redis, .. }: &Bystanders) {
    let filter = BloomFilter::new(redis, "users", 10_000_000, 0.001).unwrap();
    let mut rebuild = filter.begin_rebuild().await.unwrap();
    rebuild.insert_many(numbers(10_000)).await.unwrap();
    rebuild.finish().await.unwrap();
    crowd(2, async |_| filter.insert_many(numbers(10_000)).await).await;
    crowd(2, async |_| {
        filter.might_contain_many(numbers(10_000)).await
    })
    .await;
}

async fn messages(Bystanders { redis, .. }: &Bystanders) {
    let channel = Channel::with_codec(redis, "news", Raw);
    let message = largest(async |message| channel.publish(&message).await).await;
    crowd(32, async |_| channel.publish(&message).await).await;
    let topic = Topic::with_codec(redis, "feed", Raw);
    let start = topic.last_id().await.unwrap();
    let message = largest(async |message| topic.publish(&message).await).await;
    crowd(16, async |_| topic.publish(&message).await).await;
    crowd(64, async |_| {
        Ok(topic
            .subscribe_after(Some(start))
            .await?
            .recv()
            .await
            .map(drop))
    })
    .await;
    let watched = WatchedValue::with_codec(redis, "settings", Raw);
    let value = largest(async |value| watched.set(&value).await).await;
    crowd(16, async |_| watched.set(&value).await).await;
    crowd(200, async |_| watched.get().await.map(drop)).await;
}

async fn queues(Bystanders { redis, .. }: &Bystanders) {
    let plain = Queue::with_codec(redis, "plain", Raw);
    for queue in [plain, Queue::with_codec(redis, "tracked", Raw).track(HOUR)] {
        let group = queue.group("g");
        group.create().await.unwrap();
        let job = largest(async |job| queue.enqueue(&job).await).await;
        let added = crowd(16, async |_| queue.enqueue(&job).await).await;
        crowd(32, async |caller| {
            group.status(added[caller % 16].id()).await.map(drop)
        })
        .await;
        crowd(4, async |_| {
            group.jobs(JobState::Waiting, None, 100).await.map(drop)
        })
        .await;
        crowd(4, async |_| {
            queue.enqueue_many(vec![vec![7]; 2000]).await.into_result()
        })
        .await;
        crowd(64, async |_| group.stats().await).await;
        crowd(16, async |caller| queue.cancel(added[caller].id()).await).await;
        crowd(4, async |name| {
            queue
                .schedule(&name.to_string(), Schedule::every(HOUR), job.clone())
                .await
        })
        .await;
        crowd(8, async |_| queue.schedules(0, 100).await.map(drop)).await;
        queue.delete().await.unwrap();
    }
    let list = ListQueue::with_codec(redis, "list", Raw);
    let job = largest(async |job| list.push(&job).await).await;
    crowd(32, async |_| list.push(&job).await).await;
    crowd(32, async |_| list.try_pop().await.map(Option::unwrap)).await;
}

async fn sale(Bystanders { redis, .. }: &Bystanders) {
    let seats = Locker::new(redis, "seats");
    crowd(16, async |caller| {
        let keys = numbers(100).map(|key| format!("{caller:x<200}{key:x>56}"));
        assert!(seats.release_hold(&seats.hold(keys, HOUR).await?).await?);
        Ok(())
    })
    .await;
    let room = WaitingRoom::new(redis, "sale", 0);
    crowd(5000, async |visitor| room.enter(visitor.to_string()).await).await;
    room.set_capacity(u32::MAX).await.unwrap();
    crowd(5000, async |visitor| room.leave(visitor.to_string()).await).await;
    let links = OneTimeLinks::with_codec(redis, "links", Raw);
    crowd(500, async |_| {
        links
            .redeem(&links.issue(&vec![7; 8 * KIB]).await?)
            .await
            .map(Option::unwrap)
    })
    .await;
}

async fn presence(Bystanders { redis, .. }: &Bystanders) {
    let presence = Presence::with_codec(redis, "chat", Raw);
    let _memberships = crowd(2000, async |member| {
        presence
            .join("a", &format!("{member:x>256}"), &vec![7; KIB])
            .await
    })
    .await;
    let pages = crowd(16, async |_| presence.members("a", None, 1000).await).await;
    assert!(pages.iter().all(|page| page.len() == 1000));
}

async fn beside_bystanders(load: impl AsyncFnOnce(&Bystanders)) {
    let backend = Backend::private();
    let redis = backend.connect().await;
    let bystanders = Bystanders::on(&redis).await;
    bystanders.beside(Box::pin(load(&bystanders))).await;
    // What the loads store comes to under 64 MiB. The rest would be replies that Redis buffers.
    let peak: usize = backend.info("used_memory_peak").unwrap();
    assert!(peak < 96 * MIB, "Redis grew to {} MiB", peak / MIB);
}

macro_rules! each_harms_no_bystander {
    ($($load:ident),*) => {
        mod harms_no_bystander {
            $(
                #[tokio::test]
                async fn $load() {
                    super::beside_bystanders(super::$load).await;
                }
            )*
        }
    };
}

each_harms_no_bystander!(
    limits,
    locks,
    typed_cache,
    write_behind,
    responses,
    sessions,
    tower_sessions,
    leaderboard,
    bloom,
    messages,
    presence,
    sale,
    queues
);
