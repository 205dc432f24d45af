//! The outbox's table in PostgreSQL, on sqlx.

use sqlx::postgres::{PgListener, PgPoolOptions};
use sqlx::{PgConnection, PgPool};

use super::handle::Outbox;
use super::store::{OutboxRow, OutboxStore};
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::queue::NewJob;
use crate::telemetry::OperationSpan;

const CHANNEL: &str = "redis_layers_outbox";

const INSERT: &str = "
    WITH added AS (
        INSERT INTO redis_layers_outbox (label, id, job)
        SELECT $1, id, job FROM unnest($2::text[], $3::bytea[]) WITH ORDINALITY AS new (id, job, n) ORDER BY n
    )
    SELECT pg_notify($4, $1) WHERE $5";

/// Rows are deleted, not passed by a cursor, so one that commits late is found all the same. It stops
/// after 4 MiB, which PostgreSQL can count without reading large values.
const OLDEST: &str = "
    SELECT id, job FROM (
        SELECT *, sum(octet_length(job)) OVER (ORDER BY position) - octet_length(job) AS before FROM (
            SELECT id, job, position FROM redis_layers_outbox
            WHERE label = $1 AND error IS NULL ORDER BY position LIMIT $2
        ) AS oldest
    ) AS weighed WHERE before < 4194304 ORDER BY position";

const REMOVE: &str = "DELETE FROM redis_layers_outbox WHERE id = ANY($1)";
const SET_ASIDE: &str = "UPDATE redis_layers_outbox SET error = $2 WHERE id = $1";

/// Keeps an outbox's rows in the table `redis_layers_outbox`, which any number of outboxes can share.
#[derive(Clone, Debug)]
pub struct PostgresStore {
    pool: PgPool,
    notifies: bool,
}

impl PostgresStore {
    /// The SQL that makes the table, for your own migrations.
    ///
    #[doc = concat!("```sql\n", include_str!("postgres.sql"), "```")]
    pub const SCHEMA: &str = include_str!("postgres.sql");

    /// `pool` must reach the primary. Each relay also opens one connection of its own, to listen.
    pub fn new(pool: PgPool) -> Self {
        Self {
            pool,
            notifies: true,
        }
    }

    /// Whether a commit wakes the relays through `NOTIFY`. The default is true.
    ///
    /// PostgreSQL commits such transactions one at a time, and PgBouncer has no `LISTEN` in its
    /// transaction mode. Without it, call [`Outbox::wake`] after each commit.
    #[must_use]
    pub fn notify(mut self, notifies: bool) -> Self {
        self.notifies = notifies;
        self
    }
}

impl OutboxStore for PostgresStore {
    // The table is often empty and now and then large, so no plan is kept for later.
    async fn oldest(&self, label: &str, limit: usize) -> Result<Vec<OutboxRow>, BoxError> {
        let query = sqlx::query_as(OLDEST).persistent(false);
        let query = query.bind(label).bind(i64::try_from(limit)?);
        let rows: Vec<(String, Vec<u8>)> = query.fetch_all(&self.pool).await?;
        Ok(Vec::from_iter(
            rows.into_iter().map(|(id, job)| OutboxRow::new(id, job)),
        ))
    }

    async fn remove(&self, ids: &[String]) -> Result<(), BoxError> {
        let query = sqlx::query(REMOVE).persistent(false).bind(ids);
        Ok(query.execute(&self.pool).await.map(drop)?)
    }

    async fn set_aside(&self, id: &str, reason: &str) -> Result<(), BoxError> {
        let query = sqlx::query(SET_ASIDE).bind(id).bind(reason);
        Ok(query.execute(&self.pool).await.map(drop)?)
    }

    async fn watch(&self, label: &str, wake: impl Fn() + Send + Sync) -> Result<(), BoxError> {
        if !self.notifies {
            return std::future::pending().await;
        }
        // A listener keeps its connection, which the application's pool would then lack.
        let options = (*self.pool.connect_options()).clone();
        let pool = PgPoolOptions::new().max_connections(1);
        let mut listener = PgListener::connect_with(&pool.connect_lazy_with(options)).await?;
        listener.listen(CHANNEL).await?;
        wake();
        // It gives `None` when the connection has broken.
        while let Some(notification) = listener.try_recv().await? {
            if notification.payload() == label {
                wake();
            }
        }
        Ok(())
    }
}

impl<T: 'static> Outbox<T, PostgresStore> {
    /// Adds `job`, a value or a [`NewJob`], in your transaction. It is enqueued once that commits.
    ///
    /// It does not ask Redis. A job that is too large or has a wrong option fails before anything is
    /// written. An error of the database has the kind [`Application`](ErrorKind::Application).
    pub fn add<'a, J: Into<NewJob<T>>>(
        &'a self,
        transaction: &'a mut PgConnection,
        job: J,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T, J> {
        self.add_many(transaction, [job])
    }

    /// As [`add`](Self::add), for any number of jobs in their order. If one is wrong, none is added.
    pub fn add_many<'a, I: IntoIterator<Item: Into<NewJob<T>>>>(
        &'a self,
        transaction: &'a mut PgConnection,
        jobs: I,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T, I> {
        let shared = &*self.shared;
        let span = OperationSpan::new("outbox", "add", &shared.inlet.name);
        let row = |job| self.row(job).map(|row| (row.id, row.job));
        let rows: Result<(Vec<_>, Vec<_>)> = span.in_scope(|| jobs.into_iter().map(row).collect());
        span.run(async move {
            let (ids, jobs) = rows?;
            let query = sqlx::query(INSERT).bind(&shared.label).bind(ids).bind(jobs);
            let query = query.bind(CHANNEL).bind(shared.store.notifies);
            query.execute(transaction).await.map(drop).map_err(|cause| {
                let message = "cannot add a job to the table of `PostgresStore::SCHEMA`";
                Error::caused_by(ErrorKind::Application, message, cause)
            })
        })
    }
}
