//! A rolling deploy: the latest release and the working tree share one Redis.
//!
//! Each test is written once, for a `first` and a `second` version, and is built for both orders.

#![allow(clippy::duplicate_mod)]

#[macro_use]
mod support;

// These test what only the working tree has.
#[path = "patterns"]
mod additions {
    mod long_connection;
    mod tower_store;
}

macro_rules! order {
    ($name:ident: $first:ident, $second:ident) => {
        #[path = "patterns"]
        mod $name {
            use {$first as first, $second as second};

            mod bloom;
            mod cache;
            mod http_cache;
            mod idempotency;
            mod leaderboard;
            mod lock;
            mod pubsub;
            mod queue;
            mod rate_limit;
            mod session;
        }
    };
}

order!(release_first: release, current);
order!(current_first: current, release);
