//! The [`Redis`] handle. Nothing outside this module touches connections, retries or topology.
//!
//! `config` makes the handle. A pattern's call is built in `execution`, `topology` picks its
//! master, and that master's `gate` sends it over a `connection`. Messages come back through
//! `subscription`, and `probe` finds out what the host can do.
//!
//! A command is sent again only when Redis said that it did not run it (`NOSCRIPT`, `MOVED`,
//! `ASK`, `TRYAGAIN`, `READONLY`), so scripts need no protection against the client's own retries.

mod config;
mod connection;
mod execution;
mod failure;
mod gate;
mod handle;
mod keyspace;
mod probe;
mod subscription;
mod topology;

#[cfg(feature = "tower-sessions015")]
pub(crate) use config::builder::DEFAULT_PREFIX;
pub use config::builder::RedisBuilder;
pub use config::credentials::Credentials;
pub(crate) use connection::deadline::transfer_time;
pub(crate) use execution::arrears::{Account, Arrears, Owed};
pub(crate) use execution::call::Call;
pub(crate) use execution::coalesce::Coalescer;
pub(crate) use execution::retry::{Backoff, retry};
pub(crate) use execution::script::{Replies, Script, bytes_of, millis};
pub use execution::user_commands::Connection;
pub(crate) use failure::refusal_code;
pub(crate) use gate::batch::{Batch, Batcher, LARGE};
pub(crate) use gate::dedicated::Dedicated;
pub(crate) use gate::turn::urgently;
pub use handle::Redis;
pub(crate) use keyspace::{KeyName, Keyspace, digest, digest_bytes};
#[cfg(feature = "inspect")]
pub(crate) use keyspace::{escape_segment, unescape};
pub(crate) use probe::eviction::Evicts;
pub use probe::health::Health;
#[cfg(feature = "inspect")]
pub(crate) use probe::masters::Master;
pub(crate) use subscription::listener::Listener;
pub(crate) use subscription::topic::{Event, Topic};
