//! Products and orders, in SQLite.

use std::sync::Arc;

use parking_lot::Mutex;
use redis_layers::BoxError;
use rusqlite::{Connection, OptionalExtension};

pub(crate) type DatabaseError = BoxError;
type Result<T> = std::result::Result<T, DatabaseError>;

const SCHEMA: &str = "
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS products (id INTEGER PRIMARY KEY, price INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS orders (
        id INTEGER PRIMARY KEY,
        request TEXT NOT NULL UNIQUE,
        product INTEGER NOT NULL,
        has_receipt INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE IF NOT EXISTS payments (paid_order TEXT PRIMARY KEY, fence INTEGER NOT NULL);
    WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 100)
    INSERT OR IGNORE INTO products SELECT id, 10 * id FROM ids;
    INSERT OR IGNORE INTO orders (id, request, product) SELECT id, 'first ' || id, id FROM products;
    COMMIT;";

#[derive(Clone)]
pub(crate) struct Database(Arc<Mutex<Connection>>);

impl Database {
    pub(crate) fn open(file: Option<String>) -> Result<Self> {
        let connection = file.map_or_else(Connection::open_in_memory, Connection::open)?;
        connection.execute_batch(SCHEMA)?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    pub(crate) async fn product_ids(&self) -> Result<Vec<i64>> {
        self.run(|connection| {
            let mut query = connection.prepare("SELECT id FROM products")?;
            query.query_map((), |row| row.get(0))?.collect()
        })
        .await
    }

    pub(crate) async fn price(&self, product: i64) -> Result<Option<u32>> {
        let sql = "SELECT price FROM products WHERE id = ?";
        self.value(sql, (product,)).await
    }

    /// `None` if there is no such product.
    pub(crate) async fn set_price(&self, product: i64, price: u32) -> Result<Option<u32>> {
        let sql = "UPDATE products SET price = ? WHERE id = ? RETURNING price";
        self.value(sql, (price, product)).await
    }

    /// The order's ID, which is the same for a repeated `request`. `None` if there is no such product.
    pub(crate) async fn place_order(&self, request: String, product: i64) -> Result<Option<i64>> {
        let sql = "INSERT INTO orders (request, product) SELECT ?, id FROM products WHERE id = ?
                   ON CONFLICT DO UPDATE SET request = request RETURNING id";
        self.value(sql, (request, product)).await
    }

    pub(crate) async fn has_receipt(&self, order: i64) -> Result<Option<bool>> {
        let sql = "SELECT has_receipt FROM orders WHERE id = ?";
        self.value(sql, (order,)).await
    }

    pub(crate) async fn note_receipt(&self, order: i64) -> Result<()> {
        let sql = "UPDATE orders SET has_receipt = 1 WHERE id = ?";
        let update = move |connection: &Connection| connection.execute(sql, (order,));
        self.run(update).await.map(drop)
    }

    /// False if the order was paid already.
    pub(crate) async fn note_payment(&self, order: i64, fence: u64) -> Result<bool> {
        let sql = "INSERT INTO payments VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING TRUE";
        let inserted = self.value(sql, (order, i64::try_from(fence)?)).await?;
        Ok(inserted.unwrap_or(false))
    }

    async fn value<T: rusqlite::types::FromSql + Send + 'static>(
        &self,
        sql: &'static str,
        parameters: impl rusqlite::Params + Send + 'static,
    ) -> Result<Option<T>> {
        self.run(move |connection| {
            let value = connection.query_one(sql, parameters, |row| row.get(0));
            value.optional()
        })
        .await
    }

    async fn run<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = Arc::clone(&self.0);
        Ok(tokio::task::spawn_blocking(move || query(&connection.lock())).await??)
    }
}
