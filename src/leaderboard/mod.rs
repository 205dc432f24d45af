#![doc = manual!("leaderboard")]

mod batch;
mod board;
mod change;
mod config;
mod entry;
#[cfg(feature = "inspect")]
pub(crate) mod inspect;
mod page_data;
mod period;
mod protocol;
mod query;
mod rules;
mod score;
mod season;
mod store;
mod submission;
mod update;

pub use board::Leaderboard;
pub use config::Ties;
pub use entry::Entry;
pub use period::Period;
pub use score::{IntoScore, Score};
pub use submission::{Outcome, Submission};
