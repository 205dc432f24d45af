//! The keys of a reliable queue, in the order in which its scripts expect them.

use std::sync::Arc;

use crate::client::{KeyName, Keyspace, Redis};

/// A script from `lua/`, behind the preludes that hold what scripts share.
macro_rules! script {
    (queue, $file:literal) => {
        script!("queue_prelude", $file)
    };
    (group, $file:literal) => {
        script!("queue_prelude", "group_prelude", $file)
    };
    (worker, $file:literal) => {
        script!("queue_prelude", "group_prelude", "worker_prelude", $file)
    };
    ($($file:literal),+) => {
        $crate::client::Script::new(concat!($(include_str!(concat!("lua/", $file, ".lua"))),+))
    };
}
pub(super) use script;

#[derive(Clone, Debug)]
pub(super) struct Store {
    pub(super) redis: Redis,
    pub(super) name: Arc<str>,
    /// The queue's four keys, followed in a group's store by the group's five.
    pub(super) keys: Arc<[KeyName]>,
}

impl Store {
    pub(super) fn new(redis: &Redis, name: &str) -> Self {
        let stream = Keyspace::new(redis, "queue1", name).key(name);
        let delayed = stream.child("delayed");
        let delayed_jobs = delayed.child("jobs");
        let retrying = stream.child("retrying");
        Self {
            redis: redis.clone(),
            name: name.into(),
            keys: [stream, delayed, delayed_jobs, retrying].into(),
        }
    }

    pub(super) fn of_group(&self, group: &str) -> Self {
        let retry_stream = self.stream().child("group").child(group);
        let (backoff, dead) = (retry_stream.child("backoff"), retry_stream.child("dead"));
        let (backoff_jobs, dead_jobs) = (backoff.child("jobs"), dead.child("jobs"));
        let own = [retry_stream, backoff, backoff_jobs, dead, dead_jobs];
        Self {
            keys: self.keys.iter().cloned().chain(own).collect(),
            ..self.clone()
        }
    }

    pub(super) fn stream(&self) -> &KeyName {
        &self.keys[0]
    }
}
