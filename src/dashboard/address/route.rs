//! The pages' addresses.
//!
//! An address is a query string alone. Links therefore work wherever the dashboard is mounted,
//! and no name can be mistaken for a part of a path.

use serde::{Deserialize, Serialize};

use crate::inspect::Pattern;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "page", rename_all = "snake_case")]
pub(crate) enum Route {
    Redis,
    Queues,
    Queue {
        name: String,
    },
    Group {
        name: String,
        group: String,
        state: Option<String>,
    },
    Job {
        name: String,
        group: String,
        id: String,
    },
    Limiters,
    Limiter {
        name: String,
        key: Option<String>,
    },
    Breakers,
    Breaker {
        name: String,
        key: Option<String>,
    },
    Locks,
    Lock {
        pattern: Pattern,
        name: String,
        key: Option<String>,
    },
    Caches,
    Cache {
        pattern: Pattern,
        name: String,
        key: Option<String>,
    },
    Sessions,
    Users {
        name: String,
        user: Option<String>,
    },
    Visitors,
    Visit {
        pattern: Pattern,
        name: String,
        key: Option<String>,
    },
    Boards,
    Board {
        name: String,
        period: Option<String>,
    },
}

pub(crate) const SECTIONS: [Route; 9] = [
    Route::Redis,
    Route::Queues,
    Route::Limiters,
    Route::Breakers,
    Route::Locks,
    Route::Caches,
    Route::Sessions,
    Route::Visitors,
    Route::Boards,
];

impl Route {
    /// The page of a name. `None` if there is no more to tell of it than its number of keys.
    pub(crate) fn of(pattern: Pattern, name: &str) -> Option<Self> {
        let (name, key) = (name.to_owned(), None);
        Some(match pattern {
            Pattern::Queue => Self::Queue { name },
            Pattern::ListQueue => Self::Queues,
            Pattern::RateLimit => Self::Limiter { name, key },
            Pattern::Breaker => Self::Breaker { name, key },
            Pattern::Lock | Pattern::Redlock | Pattern::Semaphore | Pattern::Election => {
                Self::Lock { pattern, name, key }
            }
            Pattern::Cache | Pattern::HttpCache => Self::Cache { pattern, name, key },
            Pattern::Session => Self::Users { name, user: None },
            Pattern::WaitingRoom | Pattern::Presence | Pattern::Codes | Pattern::Links => {
                Self::Visit { pattern, name, key }
            }
            Pattern::Leaderboard => Self::Board { name, period: None },
            _ => return None,
        })
    }

    /// The one of [`SECTIONS`] that it belongs to, and that section's title.
    pub(crate) fn section(&self) -> (Self, &'static str) {
        match self {
            Self::Redis => (Self::Redis, "Redis"),
            Self::Queues | Self::Queue { .. } | Self::Group { .. } | Self::Job { .. } => {
                (Self::Queues, "Queues")
            }
            Self::Limiters | Self::Limiter { .. } => (Self::Limiters, "Limiters"),
            Self::Breakers | Self::Breaker { .. } => (Self::Breakers, "Breakers"),
            Self::Locks | Self::Lock { .. } => (Self::Locks, "Locks"),
            Self::Caches | Self::Cache { .. } => (Self::Caches, "Caches"),
            Self::Sessions | Self::Users { .. } => (Self::Sessions, "Sessions"),
            Self::Visitors | Self::Visit { .. } => (Self::Visitors, "Visitors"),
            Self::Boards | Self::Board { .. } => (Self::Boards, "Boards"),
        }
    }

    pub(crate) fn url(&self) -> String {
        format!("?{}", query_of(self))
    }

    /// The address of the rows from `cursor` on.
    pub(crate) fn url_from(&self, cursor: &str) -> String {
        format!("{}&{}", self.url(), query_of(&[("from", cursor)]))
    }
}

/// Only nested values could fail, and no address has any.
pub(crate) fn query_of(address: &impl Serialize) -> String {
    serde_urlencoded::to_string(address).unwrap_or_default()
}
