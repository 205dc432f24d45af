//! The [`Redis`] handle. Nothing outside this module touches connections, retries or topology.
//!
//! A command is sent again only when Redis said that it did not run it (`NOSCRIPT`, `MOVED`,
//! `ASK`, `TRYAGAIN`, `READONLY`), so scripts need no protection against the client's own retries.

mod address;
mod arrears;
mod assembly;
mod batch;
mod breaker;
mod builder;
mod bulk;
mod call;
mod cluster;
mod coalesce;
mod command;
mod commons;
mod connect;
mod connection;
mod connector;
mod credentials;
mod deadline;
mod dedicated;
mod dispatch;
mod endpoint;
mod eviction;
mod failure;
mod feed;
mod handle;
mod handshake;
mod health;
mod inspection;
mod keyspace;
mod link;
mod listener;
#[cfg(feature = "inspect")]
mod masters;
mod millis;
mod node;
mod origin;
mod pool;
mod publishing;
mod replies;
mod retry;
mod script;
mod sentinel;
mod sentinel_watch;
mod server;
mod server_names;
mod sharding;
mod slots;
#[cfg(feature = "tls")]
mod tls;
mod topic;
mod topology;
mod url_options;

pub(crate) use arrears::{Account, Arrears};
pub(crate) use batch::{Batch, Batcher, LARGE};
#[cfg(feature = "tower-sessions015")]
pub(crate) use builder::DEFAULT_PREFIX;
pub use builder::RedisBuilder;
pub(crate) use call::Call;
pub(crate) use coalesce::Coalescer;
pub use connection::Connection;
pub use credentials::Credentials;
pub(crate) use deadline::transfer_time;
pub(crate) use dedicated::Dedicated;
pub(crate) use eviction::Evicts;
pub(crate) use failure::refusal_code;
pub use handle::Redis;
pub use health::Health;
pub(crate) use keyspace::{KeyName, Keyspace, digest};
#[cfg(feature = "inspect")]
pub(crate) use keyspace::{escape_segment, unescape};
pub(crate) use listener::Listener;
#[cfg(feature = "inspect")]
pub(crate) use masters::Master;
pub(crate) use millis::millis;
pub(crate) use replies::Replies;
pub(crate) use retry::{Backoff, retry};
pub(crate) use script::Script;
pub(crate) use topic::{Event, Topic};
