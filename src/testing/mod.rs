//! A throwaway Redis server for tests. It needs a Unix system with `redis-server` or
//! `valkey-server` on `PATH`, or the program's path in `REDIS_LAYERS_SERVER`.
//!
//! ```
//! use redis_layers::Redis;
//! use redis_layers::testing::TestServer;
//!
//! # #[tokio::main] async fn main() -> redis_layers::Result<()> {
//! let server = TestServer::start()?;
//! let redis = Redis::connect(server.url()).await?;
//! assert!(redis.health().await.is_ok());
//!
//! server.kill();
//! assert!(redis.health().await.is_err());
//! # Ok(()) }
//! ```

mod process;
mod server;

pub use server::TestServer;
