//! A deploy changes the value's type, and nobody raises `version`.

use std::collections::HashMap;
use std::net::IpAddr;

use redis_layers::Redis;
use redis_layers::cache::{Cache, LocalTier};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::LONG;
use crate::support::Backend;

trait Cached: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {}

impl<V: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> Cached for V {}

#[derive(Clone, Serialize, Deserialize)]
struct Old {
    address: IpAddr,
}

#[derive(Clone, Serialize, Deserialize)]
struct New {
    address: IpAddr,
    banned_until: Option<u64>,
}

/// Its JSON is that of `Old` until somebody is banned.
#[derive(Clone, Serialize, Deserialize)]
struct Terse {
    address: IpAddr,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    banned_until: Option<u64>,
}

fn user() -> Value {
    json!({ "address": "127.0.0.1" })
}

/// Whether a `Reader` gets what a `Writer` stored. The writer itself always does.
async fn hits<Writer: Cached, Reader: Cached>(redis: &Redis, value: Value) -> bool {
    let writer = Cache::<Writer>::new(redis, "users", LONG);
    let value = serde_json::from_value(value).unwrap();
    writer.set("k", &value).await.unwrap();
    assert!(writer.get("k").await.unwrap().is_some());
    let reader = Cache::<Reader>::new(redis, "users", LONG);
    reader.get("k").await.unwrap().is_some()
}

#[tokio::test]
async fn an_entry_without_a_new_field_is_a_miss_wherever_the_field_is() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Tree<T> {
        children: Vec<Tree<T>>,
        by_address: HashMap<IpAddr, Option<Box<T>>>,
    }
    #[derive(Clone, Serialize, Deserialize)]
    enum Event<T> {
        Nothing,
        Left { who: u8 },
        Joined { who: T },
    }
    #[derive(Clone, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Tagged<T> {
        User(T),
    }
    #[derive(Clone, Serialize, Deserialize)]
    struct Flat<T> {
        #[serde(flatten)]
        user: T,
    }
    let redis = &Backend::shared().connect().await;
    assert!(!hits::<Old, New>(redis, user()).await);
    assert!(!hits::<Old, Terse>(redis, user()).await);
    let tree = json!({ "children": [], "by_address": { "::1": user() } });
    assert!(!hits::<Tree<Old>, Tree<Terse>>(redis, tree).await);
    let event = json!({ "Joined": { "who": user() } });
    assert!(!hits::<Event<Old>, Event<Terse>>(redis, event).await);
    assert!(!hits::<(Old, u8), (Terse, u8)>(redis, json!([user(), 1])).await);
    assert!(!hits::<(u8, Old), (u8, New)>(redis, json!([1, user()])).await);
    let tagged = json!({ "type": "User", "address": "::1" });
    assert!(!hits::<Tagged<Old>, Tagged<New>>(redis, tagged).await);
    assert!(!hits::<Flat<Old>, Flat<New>>(redis, user()).await);
}

#[tokio::test]
async fn what_an_older_enum_has_absorbed_is_a_miss() {
    #[derive(Clone, Serialize, Deserialize)]
    enum Before {
        #[serde(other)]
        Unknown,
    }
    #[derive(Clone, Serialize, Deserialize)]
    enum After {
        Suspended,
        #[serde(other)]
        Unknown,
    }
    let redis = &Backend::shared().connect().await;
    assert!(!hits::<Before, After>(redis, json!("Suspended")).await);
}

#[tokio::test]
async fn types_with_the_same_fields_share_entries() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Renamed {
        #[serde(rename = "address", deserialize_with = "careless")]
        ip: String,
    }
    fn careless<'de, D: serde::Deserializer<'de>>(from: D) -> Result<String, D::Error> {
        Ok(String::deserialize(from).unwrap())
    }
    let redis = &Backend::shared().connect().await;
    assert!(hits::<Old, Renamed>(redis, user()).await);
    assert!(hits::<Vec<u8>, Value>(redis, json!([1])).await);
}

#[tokio::test]
async fn versions_side_by_side_load_once_each_and_share_invalidations() {
    async fn load<V: Cached>(cache: &Cache<V>) {
        let load = async || serde_json::from_value(user()).map(Some);
        cache.get_or_load("k", load).await.unwrap();
    }
    let redis = Backend::shared().connect().await;
    let old = Cache::<Old>::new(&redis, "users", LONG).local_tier(LocalTier::new(1 << 20));
    let new = Cache::<New>::new(&redis, "users", LONG);
    let cached = async || {
        let (old, new) = tokio::try_join!(old.get("k"), new.get("k")).unwrap();
        (old.is_some(), new.is_some())
    };
    tokio::join!(load(&old), load(&new));
    assert_eq!(cached().await, (true, true));
    new.invalidate("k").await.unwrap();
    assert_eq!(cached().await, (false, false));
}
