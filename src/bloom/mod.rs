//! A Bloom filter on plain Redis bitmaps, which needs no module.
//!
//! It answers "certainly absent" or "perhaps present". A filter that was never built, or was
//! evicted, says "perhaps" to everything, so it never hides an item that exists.
//!
//! ```no_run
//! use redis_layers::bloom::BloomFilter;
//!
//! # async fn run(redis: redis_layers::Redis) -> redis_layers::Result<()> {
//! let users = BloomFilter::new(&redis, "users", 1_000_000, 0.01)?;
//!
//! let mut rebuild = users.begin_rebuild().await?;
//! rebuild.insert_many(["ada", "alan"]).await?;
//! rebuild.finish().await?;
//!
//! users.insert("grace").await?;
//! assert!(users.might_contain("grace").await?);
//! # Ok(()) }
//! ```

mod filter;
mod layout;
mod rebuild;
mod shards;

pub use filter::BloomFilter;
pub use rebuild::Rebuild;

#[cfg(doctest)]
#[doc = include_str!("../../docs/bloom.md")]
struct Manual;
