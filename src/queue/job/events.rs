//! Tells those who wait in this process that a job has ended or was cancelled.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use bytes::Bytes;

use super::id::JobId;
use crate::client::{KeyName, Redis};
use crate::runtime::timeout;
use crate::waiters::{Waiter, Waiters};

/// A message can be lost, or refused by an ACL, so a waiter also looks by itself.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const POLL_INTERVAL_WITHOUT_PUSH: Duration = Duration::from_millis(250);

pub(crate) struct Events(Waiters);

pub(crate) struct Watch<'a> {
    waiters: &'a Waiters,
    waiter: Waiter<'a>,
}

/// Two jobs with one hash cost each other a look, and nothing else.
fn subject(id: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(id)
}

impl Events {
    pub(crate) fn new(redis: &Redis, channel: &KeyName) -> Self {
        let channel = Bytes::copy_from_slice(channel.as_ref());
        Self(Waiters::new(redis, channel, |ids, wake| {
            (ids.split(|&byte| byte == b' ')).for_each(|id| wake(subject(id), 0));
        }))
    }

    /// Call it before reading the job's state, so that no later change is missed.
    pub(crate) fn watch(&self, id: &JobId) -> Watch<'_> {
        Watch {
            waiters: &self.0,
            waiter: self.0.register(subject(id.as_str().as_bytes())),
        }
    }
}

impl Watch<'_> {
    /// Returns when the job is worth another look.
    pub(crate) async fn changed(&self) {
        let pause = match self.waiters.is_live() {
            true => POLL_INTERVAL,
            false => POLL_INTERVAL_WITHOUT_PUSH,
        };
        let _ = timeout(pause, self.waiter.woken()).await;
    }
}
