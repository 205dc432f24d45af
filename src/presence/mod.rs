#![doc = manual!("presence")]

// The `handle` notes each join on the `roster` of this process, where one task for each room tells
// the `rooms` in Redis of changes and keeps one lease for all its members. Redis announces who comes
// and goes, which is what a `follower` hears.

mod follower;
mod handle;
mod rooms;
mod roster;

pub use follower::{Change, Follower};
pub use handle::{Member, Presence};
pub use roster::Membership;
