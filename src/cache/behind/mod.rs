//! Write-behind.

mod backlog;
mod builder;
mod config;
mod delivery;
mod flusher;
mod handle;
mod own_writes;

pub use builder::WriteBehindBuilder;
pub use handle::WriteBehind;
