//! Typed messages to every replica, and a value that every replica watches.
//!
//! A message reaches those who are subscribed when it is published, at most once. A subscriber
//! that misses any is told so with a [`Missed`], and carries on.
//!
//! ```no_run
//! use redis_layers::pubsub::Channel;
//!
//! # async fn run(redis: redis_layers::Redis) -> redis_layers::Result<()> {
//! let news = Channel::<String>::new(&redis, "news");
//! let mut subscription = news.subscribe().await?;
//! news.publish(&"We are open".to_owned()).await?;
//!
//! match subscription.recv().await {
//!     Ok(message) => println!("{}", message.value()),
//!     Err(missed) => eprintln!("{missed}"),
//! }
//! # Ok(()) }
//! ```

mod buffer;
mod channel;
mod hub;
mod message;
mod pattern;
mod subscription;
mod watched;
mod watcher;

pub use channel::Channel;
pub use message::{Message, Missed};
pub use pattern::Pattern;
pub use subscription::Subscription;
pub use watched::WatchedValue;
pub use watcher::Watcher;

#[cfg(doctest)]
#[doc = include_str!("../../docs/pubsub.md")]
struct Manual;
