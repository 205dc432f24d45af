//! `TowerSessionStore` beside the real tower-sessions-redis-store, as in a rolling deploy.

use std::collections::HashMap;
use std::sync::Arc;

use current::Redis;
use current::session::TowerSessionStore;
use serde_json::json;
use tower_sessions::SessionStore;
use tower_sessions::cookie::time::{Duration, OffsetDateTime};
use tower_sessions::session::{Id, Record};
use tower_sessions_redis_store::RedisStore;
use tower_sessions_redis_store::fred::prelude::{Client, ClientLike, Config};

use crate::support::{PATIENCE, Server, text};

async fn both_stores(server: &Server, prefix: &str) -> [Arc<dyn SessionStore>; 2] {
    // The Cluster has one master, so a plain client reaches every key.
    let config = Config::from_url(&server.url().replace("+cluster", "")).unwrap();
    let client = Client::new(config, None, None, None);
    client.init().await.unwrap();
    let theirs = match prefix {
        "" => RedisStore::new(client),
        _ => RedisStore::with_prefix(client, prefix.to_owned()),
    };
    let redis = Redis::builder().timeout(PATIENCE).connect(server.url());
    let ours = TowerSessionStore::new(&redis.await.unwrap()).key_prefix(prefix);
    [Arc::new(theirs), Arc::new(ours)]
}

fn record() -> Record {
    let login = json!({ "user_id": 7, "auth_hash": [0, 255] });
    let odd = json!([null, -1, u64::MAX, 0.1, "é", { "": true }]);
    let data = [("axum-login.data", login), ("odd", odd)];
    Record {
        id: Id::default(),
        data: HashMap::from(data.map(|(name, value)| (name.to_owned(), value))),
        expiry_date: OffsetDateTime::now_utc() + Duration::hours(1),
    }
}

#[tokio::test]
async fn each_opens_changes_and_deletes_what_the_other_stored() {
    let server = Server::start().await;
    for prefix in ["", "session:", "{é} "] {
        let [theirs, ours] = both_stores(&server, prefix).await;
        for (first, second) in [(&theirs, &ours), (&ours, &theirs)] {
            let mut record = record();
            first.create(&mut record).await.unwrap();
            let key = format!("{prefix}{}", record.id);
            assert_eq!(server.keys(), [key.as_bytes()]);
            assert!((3500..=3600).contains(&server.run::<i64>(("TTL", &key))));
            assert_eq!(second.load(&record.id).await.unwrap().unwrap(), record);

            record.data.insert("large".into(), text(300_000).into());
            second.save(&record).await.unwrap();
            assert!(first.load(&record.id).await.unwrap().unwrap() == record);

            first.delete(&record.id).await.unwrap();
            second.save(&record).await.unwrap();
            assert!(server.keys().is_empty());
        }
    }
}
