//! Readers and writers of every kind on several handles, with seeded pauses.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use redis_layers::BoxError;
use redis_layers::cache::{Loader, LocalTier, WriteThrough, Writer};

use super::database::Database;
use super::{LONG, millis, tagged};
use crate::support::{Backend, eventually, join_all};

const KEYS: [&str; 3] = ["a:1", "a:2", "b:1"];

/// Pauses before and after every call.
#[derive(Clone)]
struct Distant {
    database: Database,
    rng: Arc<Mutex<Rng>>,
}

impl Distant {
    fn pick(&self, below: usize) -> usize {
        self.rng.lock().unwrap().usize(..below)
    }

    async fn around<T>(&self, call: impl Future<Output = T>) -> T {
        let pause = || tokio::time::sleep(millis([0, 0, 1, 6][self.pick(4)]));
        pause().await;
        let output = call.await;
        pause().await;
        output
    }
}

impl Loader<u64> for Distant {
    async fn load(&self, key: &str) -> Result<Option<u64>, BoxError> {
        self.around(self.database.load(key)).await
    }
}

impl Writer<u64> for Distant {
    async fn write(&self, key: &str, value: &u64) -> Result<(), BoxError> {
        self.around(self.database.write(key, value)).await
    }

    async fn remove(&self, key: &str) -> Result<(), BoxError> {
        self.around(self.database.remove(key)).await
    }
}

async fn act(source: &Distant, replica: &WriteThrough<u64>, value: u64) {
    let (cache, key) = (replica.cache(), KEYS[source.pick(KEYS.len())]);
    let write = source.write(key, &value);
    let acted = match source.pick(12) {
        0 => cache.write_then_invalidate(key, write).await,
        1 | 2 => replica.set(key, &value).await,
        3 => replica.remove(key).await,
        4 => {
            write.await.unwrap();
            cache.invalidate_tag(&key[..1]).await
        }
        5 => {
            write.await.unwrap();
            cache.clear().await
        }
        6 | 7 => {
            let source = source.clone();
            let load =
                async move |keys| source.around(source.database.clone().load_many(keys)).await;
            cache.get_or_load_many(KEYS, load).await.map(drop)
        }
        _ => replica.get(key).await.map(drop),
    };
    acted.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_cache_ends_equal_to_the_database() {
    let backend = Backend::shared();
    let source = Distant {
        database: Database::default(),
        rng: Arc::default(),
    };
    let plain = tagged(&backend.connect().await);
    let tier = LocalTier::new(1 << 20).ttl(LONG).max_lag(LONG);
    let caches = [
        plain.clone(),
        tagged(&backend.connect().await),
        tagged(&backend.connect().await).local_tier(tier),
    ];
    let replicas = caches.map(|cache| WriteThrough::new(cache, source.clone()));
    let serial = AtomicU64::new(0);
    for seed in 0..60 {
        source.rng.lock().unwrap().seed(seed);
        join_all(replicas.iter().cycle().take(9).map(async |replica| {
            for _ in 0..2 {
                act(&source, replica, serial.fetch_add(1, SeqCst)).await;
            }
        }))
        .await;
        for key in KEYS {
            let row = source.database.row(key);
            assert_eq!(
                source.database.read(&plain, key).await.unwrap(),
                row,
                "seed {seed}"
            );
            let is_equal = async || replicas[2].get(key).await.unwrap() == row;
            eventually("the local tier follows", is_equal).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_read_is_older_than_a_write_that_had_returned() {
    let backend = Backend::shared();
    let source = Distant {
        database: Database::with("a:1", 0),
        rng: Arc::new(Mutex::new(Rng::with_seed(1))),
    };
    let mut replicas = Vec::new();
    for _ in 0..3 {
        replicas.push(WriteThrough::new(
            tagged(&backend.connect().await),
            source.clone(),
        ));
    }
    let returned = AtomicU64::new(0);
    let writing = async {
        for (value, purge) in (1..=90).zip(super::Purge::ALL.into_iter().cycle()) {
            source.write("a:1", &value).await.unwrap();
            purge.run(replicas[source.pick(3)].cache()).await.unwrap();
            returned.store(value, SeqCst);
        }
    };
    let reading = join_all(replicas.iter().cycle().take(9).map(async |replica| {
        while let floor @ ..90 = returned.load(SeqCst) {
            let value = replica.get("a:1").await.unwrap().unwrap();
            assert!(value >= floor, "read {value} after {floor}");
            source.around(async {}).await;
        }
    }));
    tokio::join!(writing, reading);
}
