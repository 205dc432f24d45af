#![doc = manual!("cache")]

// A `handle` collects `options`, and starts an `engine` over the shared store at first use. The
// engine does each `read` and `write`, and labels entries with the `shape` of their type. `through`
// and `behind` put the application's `source` behind a handle.

mod behind;
mod engine;
mod handle;
#[cfg(feature = "inspect")]
pub(crate) mod inspect;
mod options;
mod read;
mod shape;
mod source;
mod through;
mod write;

pub use crate::store::LocalTier;
pub use behind::{WriteBehind, WriteBehindBuilder};
pub use handle::Cache;
pub use source::{BatchWriter, Loader, PendingWrite, Writer};
pub use through::{ReadThrough, WriteThrough};

/// Short for the bounds that public types spell out.
trait Cacheable: Clone + Send + Sync + 'static {}

impl<V: Clone + Send + Sync + 'static> Cacheable for V {}
