//! The waiting room in front of a service.
//!
//! The `service` knows a visitor by its key or its `cookie`, and gives one who must wait a `page`.

mod cookie;
mod page;
pub(super) mod service;
