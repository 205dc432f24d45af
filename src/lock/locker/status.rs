//! Who holds a lock.

use std::time::{Duration, SystemTime};

use futures_util::future::{join_all, try_join_all};

use super::handle::Locker;
use super::token::{self, Mode};
use crate::error::{Error, Result};
use crate::lease::line::{Lines, Ticket};

/// The holders, the waiters, the fence, the first tokens, and the milliseconds that the first has left.
pub(crate) type Inspected = (u32, u32, u64, Vec<String>, u64);

/// Who held a lock, and how many waited for it, when [`Locker::status`] asked.
#[derive(Clone, Debug)]
pub struct LockStatus {
    holders: Vec<LockHolder>,
    holder_count: u32,
    waiting: u32,
    is_shared: bool,
    /// Until the first holder's lease ends.
    pub(crate) time_left: Duration,
}

/// One holder of a lock, or the leader of an [`Election`](crate::lock::Election).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockHolder {
    label: Option<String>,
    fence: u64,
    since: SystemTime,
}

impl Locker {
    /// Who holds the lock of `key`, and how many wait for it.
    ///
    /// # Errors
    ///
    /// An [outage](Error::is_outage) if Redis failed. A [Redlock](Self::redlock) has no one place
    /// to ask, and gives [`Config`](crate::ErrorKind::Config).
    pub async fn status(&self, key: impl AsRef<[u8]>) -> Result<LockStatus> {
        let store = self.only_store().ok_or_else(|| {
            Error::config("`status` does not apply to `Locker::redlock`, whose servers may differ")
        })?;
        let ticket = |name: &Vec<u8>| store.ticket(name, "", Duration::ZERO);
        let tickets = Vec::from_iter(self.names(key.as_ref()).iter().map(ticket));
        let all = try_join_all(tickets.iter().map(|ticket| status_of(store, ticket)));
        let all = self.watchdog.span("status").run(all).await?.into_iter();
        let busiest = all.max_by_key(|status| (status.holder_count, status.waiting));
        busiest.ok_or_else(Error::unexpected_reply)
    }

    /// Whether any server that answers has a holder under this name.
    pub(crate) async fn is_held(&self, name: &[u8]) -> bool {
        let ask = |store| async move {
            status_of(store, &Lines::ticket(store, name, "", Duration::ZERO)).await
        };
        let all = join_all(self.stores().iter().map(|store| ask(store))).await;
        all.into_iter().flatten().any(|it| it.holder_count > 0)
    }
}

pub(crate) async fn status_of(store: &Lines, ticket: &Ticket) -> Result<LockStatus> {
    let (holder_count, waiting, fence, tokens, left): Inspected = store.inspect(ticket).await?;
    let asked_at = SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(fence));
    let asked_at = asked_at.ok_or_else(Error::unexpected_reply)?;
    let holder = |token: &String| LockHolder {
        label: token::label_of(token),
        fence,
        since: token::time_of(token).unwrap_or(asked_at),
    };
    Ok(LockStatus {
        holders: tokens.iter().map(holder).collect(),
        holder_count,
        waiting,
        time_left: Duration::from_millis(left),
        is_shared: tokens.iter().any(|it| token::mode_of(it) == Mode::Shared),
    })
}

impl LockStatus {
    /// None if the lock is free, one if it is exclusive, and up to 100 of those who share it.
    pub fn holders(&self) -> &[LockHolder] {
        &self.holders
    }

    /// How many hold the lock, listed or not.
    pub fn holder_count(&self) -> u32 {
        self.holder_count
    }

    /// How many wait for the lock.
    pub fn waiting(&self) -> u32 {
        self.waiting
    }

    /// Whether readers hold the lock.
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }
}

impl LockHolder {
    /// The [`label`](Locker::label) of its locker.
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    /// See [`HeldLock::fence`](crate::lock::HeldLock::fence).
    pub fn fence(&self) -> u64 {
        self.fence
    }

    /// When it got the lock, by its own clock or by that of Redis.
    ///
    /// One that had to wait reports this about 20 ms after its turn came. Until then, it is when
    /// it began to wait.
    pub fn since(&self) -> SystemTime {
        self.since
    }
}
