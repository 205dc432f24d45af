//! Keeps the cache right when the source changes: at the `change`, and again by a `second_delete`.

pub(crate) mod change;
pub(super) mod second_delete;
