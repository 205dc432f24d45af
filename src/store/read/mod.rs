//! Looks entries up: in the `local` tier, or through the `reader`, which plans its calls by `hints`.

pub(super) mod hints;
pub(crate) mod local;
pub(super) mod reader;
