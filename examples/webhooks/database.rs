//! Endpoints, events and the outbox's table, in SQLite.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis_layers::BoxError;
use redis_layers::outbox::{OutboxRow, OutboxStore};
use rusqlite::{Connection, ErrorCode, OptionalExtension, Transaction, TransactionBehavior};

use crate::delivery::Endpoint;

type Result<T> = std::result::Result<T, BoxError>;

const SCHEMA: &str = "
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS endpoints (id TEXT PRIMARY KEY, url TEXT NOT NULL, per_second INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS events (
        id INTEGER PRIMARY KEY,
        endpoint TEXT NOT NULL,
        n INTEGER NOT NULL,
        state TEXT NOT NULL DEFAULT 'waiting'
    );
    CREATE INDEX IF NOT EXISTS events_by_state ON events (endpoint, state);
    CREATE TABLE IF NOT EXISTS outbox (
        position INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        label TEXT NOT NULL,
        job BLOB NOT NULL,
        error TEXT
    );
    COMMIT;";

#[derive(Clone)]
pub(crate) struct Database {
    writer: Arc<Mutex<Connection>>,
    /// With a write-ahead log it never waits for a writer, so a lookup needs no thread of its own.
    reader: Arc<Mutex<Connection>>,
}

impl Database {
    pub(crate) fn open(file: PathBuf) -> Result<Self> {
        let mut writer = Connection::open(&file)?;
        writer.set_transaction_behavior(TransactionBehavior::Immediate);
        // SQLite does not wait here for a copy that starts at the same moment.
        while let Err(error) = writer.pragma_update(None, "journal_mode", "wal") {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) {
                return Err(error.into());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        writer.execute_batch(SCHEMA)?;
        Ok(Self {
            writer: Arc::new(Mutex::new(writer)),
            reader: Arc::new(Mutex::new(Connection::open(file)?)),
        })
    }

    pub(crate) fn endpoint(&self, id: &str) -> Result<Option<Endpoint>> {
        let sql = "SELECT url, per_second FROM endpoints WHERE id = ?";
        let row = self
            .reader
            .lock()
            .query_one(sql, (id,), |row| row.try_into());
        Ok(row
            .optional()?
            .map(|(url, per_second)| Endpoint { url, per_second }))
    }

    pub(crate) async fn set_endpoint(&self, id: String, endpoint: Endpoint) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO endpoints VALUES (?, ?, ?)";
        self.execute(sql, (id, endpoint.url, endpoint.per_second))
            .await
    }

    pub(crate) async fn set_state(&self, event: i64, state: &'static str) -> Result<()> {
        self.execute("UPDATE events SET state = ? WHERE id = ?", (state, event))
            .await
    }

    /// The endpoint's waiting and dead events.
    pub(crate) async fn counts(&self, endpoint: String) -> Result<(i64, i64)> {
        let sql = "SELECT count(*) FILTER (WHERE state = 'waiting'), count(*) FILTER (WHERE state = 'dead')
                   FROM events WHERE endpoint = ? AND state IN ('waiting', 'dead')";
        self.write(move |connection| {
            Ok(connection.query_one(sql, (endpoint,), |row| row.try_into())?)
        })
        .await
    }

    async fn execute(
        &self,
        sql: &'static str,
        values: impl rusqlite::Params + Send + 'static,
    ) -> Result<()> {
        self.write(move |connection| Ok(connection.execute(sql, values).map(drop)?))
            .await
    }

    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let writer = Arc::clone(&self.writer);
        tokio::task::spawn_blocking(move || work(&mut writer.lock())).await?
    }
}

pub(crate) fn insert_event(transaction: &Transaction, endpoint: &str, n: i64) -> Result<i64> {
    let sql = "INSERT INTO events (endpoint, n) VALUES (?, ?) RETURNING id";
    Ok(transaction.query_one(sql, (endpoint, n), |row| row.get(0))?)
}

pub(crate) fn insert_job(transaction: &Transaction, label: &str, row: &OutboxRow) -> Result<()> {
    let sql = "INSERT INTO outbox (id, label, job) VALUES (?, ?, ?)";
    Ok(transaction
        .execute(sql, (row.id(), label, row.job()))
        .map(drop)?)
}

impl OutboxStore for Database {
    async fn oldest(&self, label: &str, limit: usize) -> Result<Vec<OutboxRow>> {
        let sql = "SELECT id, job FROM outbox WHERE label = ? AND error IS NULL ORDER BY position LIMIT ?";
        let values = (label.to_owned(), i64::try_from(limit)?);
        self.write(move |connection| {
            let mut query = connection.prepare(sql)?;
            let rows =
                query.query_map(values, |row| Ok(OutboxRow::new(row.get(0)?, row.get(1)?)))?;
            Ok(rows.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }

    async fn remove(&self, ids: &[String]) -> Result<()> {
        let sql = "DELETE FROM outbox WHERE id IN (SELECT value FROM json_each(?))";
        self.execute(sql, (serde_json::to_string(ids)?,)).await
    }

    async fn set_aside(&self, id: &str, reason: &str) -> Result<()> {
        let sql = "UPDATE outbox SET error = ? WHERE id = ?";
        self.execute(sql, (reason.to_owned(), id.to_owned())).await
    }
}
