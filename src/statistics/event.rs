//! What is counted.

/// Declares [`Event`], and the name that Redis has for each.
macro_rules! events {
    ($($(#[$docs:meta])* $event:ident: $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Event { $($(#[$docs])* $event),* }

        pub(super) const NAMES: &[&str] = &[$($name),*];
    };
}

events! {
    /// A limiter let a request through, or a lock was acquired.
    Allowed: "allowed",
    Refused: "refused",
    /// The time that it took to acquire, or to be refused, in microseconds.
    Waited: "waited",
    WaitedLong: "slow",
    Hit: "hit",
    // Why a cache missed:
    Absent: "absent",
    Expired: "expired",
    OtherVariant: "variant",
    NotStorable: "unstorable",
    UsedSession: "session",
    HasCredentials: "credentials",
    NoUser: "userless",
    Bypassed: "bypassed",
    RedisFailed: "failed",
}

impl Event {
    /// For the outcome of a typed cache's lookup, as its metric has it.
    pub(crate) fn of_lookup(outcome: &str) -> Self {
        match outcome {
            "hit" | "local_hit" => Self::Hit,
            "stale" => Self::Expired,
            "miss" => Self::Absent,
            _ => Self::RedisFailed,
        }
    }
}
