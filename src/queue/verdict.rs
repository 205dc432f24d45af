//! What a worker reports of a job, and what comes of it.

use std::borrow::Cow;

use super::job_id::JobId;
use crate::error::{Error, Result};

/// What a worker has to say of a job that it holds.
#[derive(Clone, Debug)]
pub(super) enum Verdict {
    Running(JobId),
    /// It still runs, and has this progress as JSON.
    Progress(String),
    Done,
    /// With this result as JSON.
    DoneWith(String),
    Failed(String),
    Hopeless(String),
    /// A newer worker may be able to decode it.
    Undecodable(String),
    /// Handed back, without using an attempt.
    Released,
    /// To be tried again after this many ms, without using an attempt.
    Postponed(u64),
}

impl Verdict {
    /// Its name and its detail, as the scripts that report take them.
    pub(super) fn arguments(&self) -> (&'static str, Cow<'_, str>) {
        match self {
            Self::Running(id) => ("running", id.as_str().into()),
            Self::Progress(progress) => ("progress", progress.into()),
            Self::Done => ("done", "".into()),
            Self::DoneWith(result) => ("done", result.into()),
            Self::Failed(reason) => ("failed", reason.into()),
            Self::Hopeless(reason) => ("hopeless", reason.into()),
            Self::Undecodable(reason) => ("undecodable", reason.into()),
            Self::Released => ("released", "".into()),
            Self::Postponed(millis) => ("postponed", millis.to_string().into()),
        }
    }
}

/// What Redis made of a [`Verdict`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Running,
    Done,
    Retried,
    Dead,
    Released,
    Postponed,
    Cancelled,
    Lost,
}

impl Outcome {
    const ALL: [Self; 8] = [
        Self::Done,
        Self::Running,
        Self::Retried,
        Self::Dead,
        Self::Released,
        Self::Postponed,
        Self::Cancelled,
        Self::Lost,
    ];

    pub(super) fn from_label(label: &str) -> Result<Self> {
        let known = Self::ALL.into_iter().find(|it| it.label() == label);
        known.ok_or_else(Error::unexpected_reply)
    }

    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Done => "done",
            Self::Retried => "retried",
            Self::Dead => "dead",
            Self::Released => "released",
            Self::Postponed => "postponed",
            Self::Cancelled => "cancelled",
            Self::Lost => "lost",
        }
    }
}
