//! What a key is called in Redis, on which a layer and the plain type of its name must agree.
//!
//! A key has one `spelling`, and is stored as a digest if it may be a `secret`. Each layer notes its
//! way of naming in `layer_keys`, where a locker, a semaphore or a limiter looks it up.

mod layer_keys;
mod secret;
mod spelling;

pub(crate) use layer_keys::{LayerKey, LayerKeys, Names, StoredKey};
pub(crate) use secret::{Hiding, names_credential};
pub(crate) use spelling::{canonicalise, other_spelling, push_path};
