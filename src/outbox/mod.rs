#![doc = manual!("outbox")]

// The `handle` makes a row of a job, which the application commits to its `store`. A `relay` moves the
// rows into the queue, whose `inlet` has the calls to Redis. `postgres` is a store.

mod handle;
#[cfg(feature = "sqlx09")]
mod postgres;
mod relay;
mod store;

pub use handle::Outbox;
#[cfg(feature = "sqlx09")]
pub use postgres::PostgresStore;
pub use store::{OutboxRow, OutboxStore};
