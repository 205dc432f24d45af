#![doc = manual!("leaderboard")]

// A `board` has `rules`, which turn a `score` into a stored number and, by the `calendar`, a moment
// into keys. Each `read` and `write` goes through the `store`, which learns the time from Redis.

mod board;
mod calendar;
#[cfg(feature = "inspect")]
pub(crate) mod inspect;
mod read;
mod rules;
mod score;
mod store;
mod write;

pub use board::{Leaderboard, Ties};
pub use calendar::period::Period;
pub use read::entry::Entry;
pub use score::{IntoScore, Score};
pub use write::submission::{Outcome, Submission};
