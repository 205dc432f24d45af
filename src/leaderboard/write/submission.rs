//! A score on its way to a board, and what became of it.

use crate::error::Result;
use crate::leaderboard::score::{IntoScore, Score};

/// A score for [`Leaderboard::submit`](crate::leaderboard::Leaderboard::submit), or for a board as a service.
#[derive(Clone, Debug)]
pub struct Submission<D = ()> {
    pub(super) step: Step,
    pub(super) member: String,
    pub(super) score: Result<Score>,
    pub(super) data: Option<D>,
}

impl<D> Submission<D> {
    /// Replaces the member's score.
    pub fn set(member: impl Into<String>, score: impl IntoScore) -> Self {
        Self::new(Step::Set, member.into(), score.into_score())
    }

    /// Adds to the member's score, which starts at 0. Submitted twice, it counts twice.
    pub fn add(member: impl Into<String>, points: impl IntoScore) -> Self {
        Self::new(Step::Add, member.into(), points.into_score())
    }

    /// Replaces the member's score if this one is better.
    pub fn keep_best(member: impl Into<String>, score: impl IntoScore) -> Self {
        Self::new(Step::KeepBest, member.into(), score.into_score())
    }

    /// Replaces the member's data too. With [`keep_best`](Self::keep_best), that happens only if
    /// the score is better.
    #[must_use]
    pub fn data(mut self, data: D) -> Self {
        self.data = Some(data);
        self
    }

    fn new(step: Step, member: String, score: Result<Score>) -> Self {
        Self {
            step,
            member,
            score,
            data: None,
        }
    }
}

/// Where a member stands after a submission, on the board that it was submitted to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub(super) score: Score,
    pub(super) rank: u64,
    pub(super) is_changed: bool,
}

impl Outcome {
    /// The member's score now.
    pub fn score(&self) -> Score {
        self.score
    }

    /// The member's rank now, from 1.
    pub fn rank(&self) -> u64 {
        self.rank
    }

    /// Whether the member is new or has another score: for `keep_best`, a personal best.
    pub fn is_changed(&self) -> bool {
        self.is_changed
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Set,
    Add,
    KeepBest,
    SetData,
    Remove,
    Clear,
}

impl Step {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Set => "set",
            Self::Add => "add",
            Self::KeepBest => "best",
            Self::SetData => "data",
            Self::Remove => "remove",
            Self::Clear => "clear",
        }
    }
}

/// One change to a board, whichever call asked for it.
#[derive(Clone)]
pub(super) struct Change {
    pub(super) step: Step,
    pub(super) member: String,
    pub(super) score: Option<Score>,
    pub(super) data: Option<Vec<u8>>,
}

impl Change {
    pub(super) fn of(step: Step, member: &str) -> Self {
        Self {
            step,
            member: member.to_owned(),
            score: None,
            data: None,
        }
    }
}
