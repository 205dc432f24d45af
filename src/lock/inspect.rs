//! Asks about a key by the name that Redis has for it, which may be a digest.

use std::time::Duration;

use super::Semaphore;
use super::locker::handle::Locker;
use super::locker::status::{LockStatus, status_of};
use crate::client::{KeyName, Keyspace, Redis};
use crate::error::{Error, Result};

/// A key of a lock or a semaphore.
#[derive(Clone, Copy)]
pub(crate) enum Part<'a> {
    /// As the application gives it.
    Given(&'a str),
    /// As it stands between the braces of a key's name.
    Stored(&'a str),
}

pub(crate) struct SemaphoreStatus {
    pub(crate) in_use: u32,
    pub(crate) waiting: u32,
    /// Redis has it only while somebody waits.
    pub(crate) limit: Option<u32>,
}

impl Part<'_> {
    fn key_in(self, keyspace: &Keyspace) -> KeyName {
        match self {
            Self::Given(key) => keyspace.key(key),
            Self::Stored(part) => keyspace
                .root()
                .with_suffix(format!(":{{{part}}}").as_bytes()),
        }
    }
}

impl Locker {
    /// What this one server has of a Redlock. It is good for nothing but asking.
    pub(crate) fn redlock_share(redis: &Redis, name: &str) -> Self {
        Self::in_keyspace(redis, Keyspace::new(redis, "redlock1", name), name)
    }

    pub(crate) async fn inspect(&self, part: Part<'_>) -> Result<LockStatus> {
        let store = self.only_store().ok_or_else(Error::unexpected_reply)?;
        let mut ticket = store.ticket(b"", "", Duration::ZERO);
        ticket.key = part.key_in(&store.keyspace);
        status_of(store, &ticket).await
    }
}

impl Semaphore {
    pub(crate) async fn inspect(&self, part: Part<'_>) -> Result<SemaphoreStatus> {
        let mut ticket = self.ticket(b"", "");
        ticket.key = part.key_in(&self.store.keyspace);
        let (in_use, waiting, limit, _): super::semaphore::Inspected =
            self.store.inspect(&ticket).await?;
        Ok(SemaphoreStatus {
            in_use,
            waiting,
            limit,
        })
    }
}
