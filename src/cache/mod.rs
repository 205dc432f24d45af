#![doc = manual!("cache")]

mod aside;
mod behind;
mod change;
mod config;
mod engine;
#[cfg(feature = "inspect")]
pub(crate) mod inspect;
mod invalidator;
mod load;
mod many;
mod options;
mod second_delete;
mod shape;
mod source;
mod stale;
mod through;

pub use crate::store::LocalTier;
pub use aside::Cache;
pub use behind::{WriteBehind, WriteBehindBuilder};
pub use source::{BatchWriter, Loader, PendingWrite, Writer};
pub use through::{ReadThrough, WriteThrough};

/// Short for the bounds that public types spell out.
trait Cacheable: Clone + Send + Sync + 'static {}

impl<V: Clone + Send + Sync + 'static> Cacheable for V {}
