//! A session during one request.
//!
//! The layer and the handler have it `shared`. Its `state` is what was loaded and what is to be
//! saved, and caches are told which `parts` of it were read.

pub(super) mod parts;
pub(super) mod shared;
pub(super) mod state;
