//! One line of a leaderboard.

use crate::leaderboard::score::Score;

/// A member's place on a board.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry<D = ()> {
    pub(crate) member: String,
    pub(crate) score: Score,
    pub(crate) rank: u64,
    pub(crate) board_rank: u64,
    pub(crate) board_size: u64,
    pub(crate) data: Option<D>,
    pub(crate) is_data_undecodable: bool,
}

impl<D> Entry<D> {
    /// The member's name.
    pub fn member(&self) -> &str {
        &self.member
    }

    /// The member's score.
    pub fn score(&self) -> Score {
        self.score
    }

    /// The rank, from 1. After [`among`](crate::leaderboard::Leaderboard::among), it is the rank among those.
    pub fn rank(&self) -> u64 {
        self.rank
    }

    /// The rank on the whole board, from 1.
    pub fn board_rank(&self) -> u64 {
        self.board_rank
    }

    /// How many members the whole board had at the same moment.
    pub fn board_size(&self) -> u64 {
        self.board_size
    }

    /// The percentage of the whole board that does not rank above the member: 100 for the first,
    /// and above 0 for the last.
    pub fn percentile(&self) -> f64 {
        let above = self.board_rank as f64 - 1.0;
        100.0 * (self.board_size as f64 - above) / self.board_size as f64
    }

    /// The attached data. `None` if there is none, or if it no longer decodes.
    pub fn data(&self) -> Option<&D> {
        self.data.as_ref()
    }

    /// Whether the member has data that is not a `D`, such as what another version stored.
    pub fn is_data_undecodable(&self) -> bool {
        self.is_data_undecodable
    }

    /// The attached data, owned.
    pub fn into_data(self) -> Option<D> {
        self.data
    }
}
