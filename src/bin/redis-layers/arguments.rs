//! The command line, and the dashboard's address for each command.

use clap::{Args, Parser, Subcommand, ValueEnum};

/// Shows what an application built on redis-layers keeps in Redis.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Arguments {
    /// One server, a Cluster or Sentinels. In the variable, a password stays out of `ps`
    #[arg(long, short, global = true, env = "REDIS_URL", hide_env_values = true)]
    pub(crate) url: Option<String>,
    /// The application's key prefix
    #[arg(long, short, global = true, default_value = "rl")]
    pub(crate) prefix: String,
    /// List and revoke sessions on a server that evicts keys, where some may be missed
    #[arg(long, global = true)]
    pub(crate) accept_eviction: bool,
    /// Print JSON in place of tables
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Go on where the last page of rows ended
    #[arg(long, global = true, value_name = "CURSOR")]
    pub(crate) from: Option<String>,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Serve the dashboard on loopback
    Serve(Serve),
    #[command(flatten)]
    Request(Request),
}

#[derive(Args)]
pub(crate) struct Serve {
    /// 0 picks a free one
    #[arg(long, default_value_t = 8379)]
    pub(crate) port: u16,
    /// Allow retrying, cancelling, resetting, purging and revoking
    #[arg(long)]
    pub(crate) actions: bool,
}

#[derive(Subcommand)]
pub(crate) enum Request {
    /// Show the servers, and every name in use
    Status,
    /// List the queues, or show the groups and schedules of one
    Queues { name: Option<String> },
    /// Show a group's workers and jobs, or one job
    Jobs {
        queue: String,
        group: String,
        id: Option<String>,
        /// waiting, delayed, running, retrying, dead, done or cancelled
        #[arg(long, conflicts_with = "id")]
        state: Option<String>,
    },
    /// Give one dead job, or all of them, to its group again
    Retry {
        queue: String,
        group: String,
        #[arg(required_unless_present = "all")]
        id: Option<String>,
        /// Retry every dead job of the group
        #[arg(long, conflicts_with = "id")]
        all: bool,
    },
    /// List the rate limiters, or show what a key has used
    Limiters {
        name: Option<String>,
        key: Option<String>,
    },
    /// List the circuit breakers, or show the keys of one
    Breakers {
        name: Option<String>,
        key: Option<String>,
    },
    /// List the locks, semaphores and elections, or show who holds one
    Locks {
        name: Option<String>,
        key: Option<String>,
        /// What NAME is
        #[arg(long, default_value = "lock", requires = "name")]
        kind: LockKind,
    },
    /// List the caches, or look up a key or a URL
    Caches {
        name: Option<String>,
        key: Option<String>,
        /// NAME is an HTTP cache, and KEY a URL
        #[arg(long, requires = "name")]
        http: bool,
    },
    /// List the names of session layers, their users, or a user's sessions
    Sessions {
        name: Option<String>,
        user: Option<String>,
    },
    /// List the waiting rooms, presence and one-time codes, or show one with a room or a subject
    Visitors {
        name: Option<String>,
        key: Option<String>,
        /// What NAME is
        #[arg(long, default_value = "waiting-room", requires = "name")]
        kind: VisitKind,
    },
    /// List the leaderboards, or show the top of one
    Boards {
        name: Option<String>,
        period: Option<String>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LockKind {
    Lock,
    Redlock,
    Semaphore,
    Election,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum VisitKind {
    WaitingRoom,
    Presence,
    Codes,
    Links,
}

type Parameters<'a> = Vec<(&'static str, Option<&'a str>)>;

impl Request {
    pub(crate) fn is_action(&self) -> bool {
        matches!(self, Self::Retry { .. })
    }

    /// The parameters of the dashboard's page or action.
    pub(crate) fn parameters(&self) -> Parameters<'_> {
        match self {
            Self::Status => vec![("page", Some("redis"))],
            Self::Queues { name } => page(["queues", "queue"], name, []),
            Self::Jobs {
                queue,
                group,
                id,
                state,
            } => vec![
                ("page", Some(if id.is_some() { "job" } else { "group" })),
                ("name", Some(queue)),
                ("group", Some(group)),
                ("id", id.as_deref()),
                ("state", state.as_deref()),
            ],
            Self::Retry {
                queue,
                group,
                id,
                all,
            } => vec![
                ("action", Some(if *all { "retry_all" } else { "retry" })),
                ("name", Some(queue)),
                ("group", Some(group)),
                ("id", id.as_deref()),
            ],
            Self::Limiters { name, key } => {
                page(["limiters", "limiter"], name, [("key", key.as_deref())])
            }
            Self::Breakers { name, key } => {
                page(["breakers", "breaker"], name, [("key", key.as_deref())])
            }
            Self::Locks { name, key, kind } => {
                let more = [("pattern", Some(kind.pattern())), ("key", key.as_deref())];
                page(["locks", "lock"], name, more)
            }
            Self::Caches { name, key, http } => {
                let pattern = if *http { "http_cache" } else { "cache" };
                let more = [("pattern", Some(pattern)), ("key", key.as_deref())];
                page(["caches", "cache"], name, more)
            }
            Self::Sessions { name, user } => {
                page(["sessions", "users"], name, [("user", user.as_deref())])
            }
            Self::Visitors { name, key, kind } => {
                let more = [("pattern", Some(kind.pattern())), ("key", key.as_deref())];
                page(["visitors", "visit"], name, more)
            }
            Self::Boards { name, period } => {
                page(["boards", "board"], name, [("period", period.as_deref())])
            }
        }
    }
}

/// A section's list, or with a name that name's page.
fn page<'a, const N: usize>(
    [list, one]: [&'static str; 2],
    name: &'a Option<String>,
    more: [(&'static str, Option<&'a str>); N],
) -> Parameters<'a> {
    match name {
        Some(name) => [&[("page", Some(one)), ("name", Some(name))][..], &more].concat(),
        None => vec![("page", Some(list))],
    }
}

impl LockKind {
    fn pattern(self) -> &'static str {
        match self {
            Self::Lock => "lock",
            Self::Redlock => "redlock",
            Self::Semaphore => "semaphore",
            Self::Election => "election",
        }
    }
}

impl VisitKind {
    fn pattern(self) -> &'static str {
        match self {
            Self::WaitingRoom => "waiting_room",
            Self::Presence => "presence",
            Self::Codes => "codes",
            Self::Links => "links",
        }
    }
}
