//! What an operator can do. `POST` to an action's address does it, and `GET` asks first.

use serde::{Deserialize, Serialize};

use super::route::{Route, query_of};
use crate::dashboard::view::wording::counted;
use crate::inspect::Pattern;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub(crate) enum Action {
    Retry {
        name: String,
        group: String,
        id: String,
    },
    RetryAll {
        name: String,
        group: String,
    },
    Discard {
        name: String,
        group: String,
        id: String,
    },
    Cancel {
        name: String,
        group: String,
        id: String,
    },
    Pause {
        name: String,
        group: String,
    },
    Resume {
        name: String,
        group: String,
    },
    RunJob {
        name: String,
        group: String,
        id: String,
    },
    RunSchedule {
        name: String,
        schedule: String,
    },
    Reset {
        name: String,
        key: String,
    },
    /// This and the next two have the key as Redis stores it.
    ForceOpen {
        name: String,
        key: String,
    },
    ForceClosed {
        name: String,
        key: String,
    },
    ResetBreaker {
        name: String,
        key: String,
    },
    Purge {
        pattern: Pattern,
        name: String,
        key: String,
    },
    PurgeTag {
        pattern: Pattern,
        name: String,
        tag: String,
    },
    Revoke {
        name: String,
        user: String,
        id: String,
    },
    RevokeAll {
        name: String,
        user: String,
    },
}

/// What an action did. It travels in the next page's address, so it holds no text that is shown.
#[derive(Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub(crate) done: Done,
    pub(crate) count: u64,
    /// The job or the group.
    pub(crate) of: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Done {
    Retried,
    Discarded,
    Cancelled,
    Paused,
    Resumed,
    Enqueued,
    Reset,
    Forced,
    Closed,
    Purged,
    Revoked,
}

impl Action {
    pub(crate) fn url(&self) -> String {
        format!("?{}", query_of(self))
    }

    pub(crate) fn label(&self) -> &'static str {
        match self {
            Self::Retry { .. } => "Retry",
            Self::RetryAll { .. } => "Retry all",
            Self::Discard { .. } => "Discard",
            Self::Cancel { .. } => "Cancel job",
            Self::Pause { .. } => "Pause",
            Self::Resume { .. } => "Resume",
            Self::RunJob { .. } | Self::RunSchedule { .. } => "Run now",
            Self::Reset { .. } | Self::ResetBreaker { .. } => "Reset",
            Self::ForceOpen { .. } => "Force open",
            Self::ForceClosed { .. } => "Force closed",
            Self::Purge { .. } => "Purge",
            Self::PurgeTag { .. } => "Purge tag",
            Self::Revoke { .. } => "Revoke",
            Self::RevokeAll { .. } => "Revoke all",
        }
    }

    /// What an operator is told before an action that cannot be undone.
    pub(crate) fn warning(&self) -> Option<&'static str> {
        Some(match self {
            Self::RetryAll { .. } => "Every dead job of this group runs again.",
            Self::Discard { .. } => "The job is deleted for good.",
            Self::Cancel { .. } => {
                "The job is cancelled for every group. If it is running, it is told to stop."
            }
            Self::Reset { .. } => "All that this key has used is forgotten, and any block ends.",
            Self::ForceOpen { .. } => "Every call for this key is refused until it is reset.",
            Self::ForceClosed { .. } => "Every call for this key goes through until it is reset.",
            Self::Purge { .. } => "The entry is removed, and loaded again when it is next needed.",
            Self::PurgeTag { .. } => "Every entry with this tag is removed.",
            Self::Revoke { .. } => "The user is signed out of this session.",
            Self::RevokeAll { .. } => "The user is signed out everywhere.",
            _ => return None,
        })
    }

    /// What it acts on, starting with the pattern's name.
    pub(crate) fn subject(&self) -> Vec<(&'static str, &str)> {
        match self {
            Self::Retry { name, group, id }
            | Self::Discard { name, group, id }
            | Self::Cancel { name, group, id }
            | Self::RunJob { name, group, id } => {
                vec![("Queue", name), ("Group", group), ("Job", id)]
            }
            Self::RetryAll { name, group }
            | Self::Pause { name, group }
            | Self::Resume { name, group } => vec![("Queue", name), ("Group", group)],
            Self::RunSchedule { name, schedule } => vec![("Queue", name), ("Schedule", schedule)],
            Self::Reset { name, key } => vec![("Limiter", name), ("Key", key)],
            Self::ForceOpen { name, key }
            | Self::ForceClosed { name, key }
            | Self::ResetBreaker { name, key } => vec![("Breaker", name), ("Key", key)],
            Self::Purge { name, key, .. } => vec![("Cache", name), ("Entry", key)],
            Self::PurgeTag { name, tag, .. } => vec![("Cache", name), ("Tag", tag)],
            Self::Revoke { name, user, id } => {
                vec![("Sessions", name), ("User", user), ("Public ID", id)]
            }
            Self::RevokeAll { name, user } => vec![("Sessions", name), ("User", user)],
        }
    }

    /// The job that can be followed from here on, or the group whose state was set.
    pub(crate) fn outcome_for(&self) -> Option<&str> {
        match self {
            Self::Retry { id, .. } | Self::RunJob { id, .. } => Some(id),
            Self::Pause { group, .. } | Self::Resume { group, .. } => Some(group),
            _ => None,
        }
    }

    /// The page to go on with, unless the action was chosen on one.
    pub(crate) fn next_page(&self) -> Route {
        match self.clone() {
            Self::Retry { name, group, .. }
            | Self::RetryAll { name, group }
            | Self::Discard { name, group, .. } => {
                let state = Some("dead".to_owned());
                Route::Group { name, group, state }
            }
            Self::Cancel { name, group, .. }
            | Self::RunJob { name, group, .. }
            | Self::Pause { name, group }
            | Self::Resume { name, group } => {
                let state = None;
                Route::Group { name, group, state }
            }
            Self::RunSchedule { name, .. } => Route::Queue { name },
            Self::Reset { name, key } => {
                let key = Some(key);
                Route::Limiter { name, key }
            }
            Self::ForceOpen { name, .. }
            | Self::ForceClosed { name, .. }
            | Self::ResetBreaker { name, .. } => Route::Breaker { name, key: None },
            Self::Purge { pattern, name, key } => {
                let key = Some(key);
                Route::Cache { pattern, name, key }
            }
            Self::PurgeTag { pattern, name, .. } => {
                let key = None;
                Route::Cache { pattern, name, key }
            }
            Self::Revoke { name, user, .. } | Self::RevokeAll { name, user } => {
                let user = Some(user);
                Route::Users { name, user }
            }
        }
    }
}

impl Receipt {
    /// Whether a page that offers `actions` bears it out. Somebody may have undone it since.
    pub(crate) fn holds<'a>(&self, mut actions: impl Iterator<Item = &'a Action>) -> bool {
        let undoes = |action: &Action| match (self.done, action) {
            (Done::Paused, Action::Resume { group, .. })
            | (Done::Resumed, Action::Pause { group, .. }) => Some(group) == self.of.as_ref(),
            _ => false,
        };
        !matches!(self.done, Done::Paused | Done::Resumed) || actions.any(undoes)
    }

    /// The page of the job, as seen from that of its group.
    pub(crate) fn job(&self, here: &Route) -> Option<Route> {
        let (Done::Retried | Done::Enqueued, Route::Group { name, group, .. }) = (self.done, here)
        else {
            return None;
        };
        let (name, group, id) = (name.clone(), group.clone(), self.of.clone()?);
        Some(Route::Job { name, group, id })
    }

    pub(crate) fn message(&self) -> String {
        let count = self.count;
        match self.done {
            Done::Retried => format!("Retried {}.", counted(count, "job")),
            Done::Discarded => "Discarded the job.".to_owned(),
            Done::Cancelled => "Cancelled the job.".to_owned(),
            Done::Paused => "Paused the group. Jobs that are running will finish.".to_owned(),
            Done::Resumed => "Resumed the group.".to_owned(),
            Done::Enqueued => "Gave the job to the workers.".to_owned(),
            Done::Reset => format!("Reset {}.", counted(count, "counter")),
            Done::Forced => "Forced the key's state.".to_owned(),
            Done::Closed => "Closed the key.".to_owned(),
            Done::Purged => "Purged.".to_owned(),
            Done::Revoked => format!("Revoked {}.", counted(count, "session")),
        }
    }
}
