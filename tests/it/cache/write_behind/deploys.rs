//! Two versions of a value's type on one backlog.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use redis_layers::cache::{
    BatchWriter, Cache, Loader, PendingWrite, WriteBehind, WriteBehindBuilder,
};
use redis_layers::{BoxError, ErrorKind};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::super::{LONG, millis};
use super::manual;
use crate::support::{Backend, eventually};

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Old {
    coins: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct New {
    coins: u32,
    #[serde(default)]
    gems: u32,
}

trait Stored: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {}

impl<V: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> Stored for V {}

const RICH: New = New { coins: 1, gems: 2 };

#[derive(Clone, Default)]
struct Rows(Arc<Mutex<HashMap<String, Value>>>);

impl<V: DeserializeOwned> Loader<V> for Rows {
    async fn load(&self, key: &str) -> Result<Option<V>, BoxError> {
        let row = self.0.lock().get(key).cloned();
        Ok(row.map(serde_json::from_value).transpose()?)
    }
}

impl<V: Serialize + Sync> BatchWriter<V> for Rows {
    async fn write_batch(&self, writes: &[PendingWrite<V>]) -> Result<(), BoxError> {
        let rows = writes
            .iter()
            .map(|it| (it.key().to_owned(), json!(it.value())));
        self.0.lock().extend(rows);
        Ok(())
    }
}

impl Rows {
    async fn copy<V: Stored>(&self, backend: &Backend) -> WriteBehindBuilder<V> {
        let cache = Cache::new(&backend.connect().await, "players", LONG);
        WriteBehind::builder(cache, self.clone()).retry_delay(millis(20))
    }

    /// A write that another copy acknowledged just before it died.
    async fn orphan<V: Stored>(&self, backend: &Backend, value: &V) {
        let cache = Cache::new(&backend.connect().await, "players", LONG);
        let dead = manual(WriteBehind::builder(cache, self.clone())).await;
        dead.set("k", value).await.unwrap();
        assert_eq!(dead.pending().await.unwrap(), 1);
        std::mem::forget(dead);
    }
}

#[tokio::test]
async fn an_eager_old_copy_drops_no_new_field() {
    let (backend, rows) = (Backend::shared(), Rows::default());
    let old = rows
        .copy::<Old>(&backend)
        .await
        .interval(millis(1))
        .start()
        .unwrap();
    let new = rows.copy::<New>(&backend).await.start().unwrap();
    for key in 0..100 {
        new.set(key.to_string(), &RICH).await.unwrap();
    }
    old.set("old", &Old { coins: 5 }).await.unwrap();
    eventually("all are flushed", async || {
        new.pending().await.unwrap() == 0
    })
    .await;
    let rows = rows.0.lock();
    assert!((0..100).all(|key| rows[&key.to_string()] == json!(RICH)));
    assert_eq!(rows["old"]["coins"], 5);
}

#[tokio::test]
async fn a_write_waits_for_its_version_to_come_back() {
    let (backend, rows) = (Backend::shared(), Rows::default());
    rows.orphan(&backend, &RICH).await;
    let old = rows
        .copy::<Old>(&backend)
        .await
        .batch_size(1)
        .start()
        .unwrap();
    old.set("own", &Old { coins: 5 }).await.unwrap();
    assert_eq!(old.get("k").await.unwrap().unwrap().coins, 1);
    let error = old.flush().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Codec && error.to_string().contains("drop_unknown_fields"));
    old.shutdown().await.unwrap();
    assert_eq!(Vec::from_iter(rows.0.lock().keys()), ["own"]);

    let new = rows.copy::<New>(&backend).await.start().unwrap();
    assert_eq!(new.get("k").await.unwrap().unwrap().gems, 2);
    new.flush().await.unwrap();
    assert_eq!(rows.0.lock()["k"], json!(RICH));
}

#[tokio::test]
async fn a_field_can_be_dropped_on_purpose() {
    let (backend, rows) = (Backend::shared(), Rows::default());
    rows.orphan(&backend, &RICH).await;
    let old = rows.copy::<Old>(&backend).await.drop_unknown_fields(true);
    old.start().unwrap().flush().await.unwrap();
    assert_eq!(rows.0.lock()["k"], json!({ "coins": 1 }));
}

#[tokio::test]
async fn a_variant_that_an_old_enum_absorbs_waits_for_one_that_keeps_it() {
    #[derive(Clone, Serialize, Deserialize)]
    enum Before {
        #[serde(other)]
        Unknown,
    }
    #[derive(Clone, Serialize, Deserialize)]
    enum After {
        Suspended,
    }
    let (backend, rows) = (Backend::shared(), Rows::default());
    rows.orphan(&backend, &After::Suspended).await;
    let old = rows.copy::<Before>(&backend).await.start().unwrap();
    assert_eq!(old.flush().await.unwrap_err().kind(), ErrorKind::Codec);
    assert!(rows.0.lock().is_empty());

    let new = rows.copy::<After>(&backend).await.start().unwrap();
    eventually("it is flushed", async || new.flush().await.is_ok()).await;
    assert_eq!(rows.0.lock()["k"], "Suspended");
}

#[tokio::test]
async fn a_write_without_a_new_field_goes_to_its_own_version_if_that_still_runs() {
    for (old_runs, row) in [
        (true, json!({ "coins": 5 })),
        (false, json!({ "coins": 5, "gems": 0 })),
    ] {
        let (backend, rows) = (Backend::shared(), Rows::default());
        let old = manual(rows.copy::<Old>(&backend).await).await;
        old.set("k", &Old { coins: 5 }).await.unwrap();
        let new = rows.copy::<New>(&backend).await.retry_delay(millis(500));
        let new = new.start().unwrap();
        let is_deferred = async || backend.keys().iter().any(|key| key.ends_with(":failed"));
        eventually("the new version has met it", is_deferred).await;
        match old_runs {
            true => old.flush().await.unwrap(),
            false => new.flush().await.unwrap(),
        }
        assert_eq!(rows.0.lock()["k"], row);
    }
}

#[tokio::test]
async fn a_type_that_never_reads_one_of_its_fields_is_flushed_by_any_instance() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Noted {
        #[serde(skip_deserializing)]
        note: Option<u32>,
    }
    let (backend, rows) = (Backend::shared(), Rows::default());
    rows.orphan(&backend, &Noted { note: Some(1) }).await;
    let behind = rows.copy::<Noted>(&backend).await.start().unwrap();
    behind.flush().await.unwrap();
    assert_eq!(behind.pending().await.unwrap(), 0);
}

#[tokio::test]
async fn large_values_are_flushed_whole() {
    let (backend, rows) = (Backend::shared(), Rows::default());
    let behind = rows
        .copy::<String>(&backend)
        .await
        .interval(LONG)
        .start()
        .unwrap();
    let value = "x".repeat(900 << 10);
    for key in 0..5 {
        behind.set(key.to_string(), &value).await.unwrap();
    }
    behind.flush().await.unwrap();
    assert!((0..5).all(|key| rows.0.lock()[&key.to_string()] == value));
}
