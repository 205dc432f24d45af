//! tower-sessions: a `store` for it, and a `migration` from it, which has each session go through `import`.

pub(super) mod import;
pub(super) mod migration;
pub(super) mod store;
