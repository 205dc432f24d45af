//! Removes an entry from Redis, however its attempt ends.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::entry::Entry;
use super::script::{Action, Answer};
use super::store::{PendingAnswer, Store};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::held::Holding;
use crate::shutdown::{Owner, Work};

/// Whenever it is dropped, also in the middle of a request, its entry leaves Redis.
pub(crate) struct EntryGuard {
    pub(crate) store: Arc<Store>,
    pub(crate) entry: Arc<Entry>,
    /// Kept here so that it outlives a cancelled caller, and the removal cannot overtake it.
    unanswered: Option<PendingAnswer>,
    is_in_redis: bool,
    /// A request failed in a way that leaves open whether it ran, or will.
    is_in_doubt: bool,
    /// A process that exits now would leave the entry to its lease.
    _work: Work,
}

impl EntryGuard {
    pub(crate) fn new(store: &Arc<Store>, entry: Entry) -> Self {
        Self {
            store: Arc::clone(store),
            entry: Arc::new(entry),
            unanswered: None,
            is_in_redis: false,
            is_in_doubt: false,
            _work: store.redis().tracker().begin(Owner::Lock),
        }
    }

    pub(crate) fn is_in_redis(&self) -> bool {
        self.is_in_redis
    }

    /// Tries for the key, or waits for it.
    pub(crate) async fn enter(&mut self, action: Action) -> Result<Answer> {
        let (store, entry) = (Arc::clone(&self.store), Arc::clone(&self.entry));
        let request = Box::pin(async move { store.send(action, &entry).await });
        let answer = self.unanswered.insert(request).await;
        self.note(&answer);
        answer
    }

    fn note(&mut self, answer: &Result<Answer>) {
        self.unanswered = None;
        match answer {
            Ok(Answer::Held { .. } | Answer::Waiting(_)) => self.is_in_redis = true,
            Ok(Answer::NotHeld | Answer::Refused(_)) => {}
            Err(error) => self.is_in_doubt |= error.may_have_run(),
        }
    }

    /// Lets a request that nobody awaits any more run to its end.
    pub(crate) fn detach(&mut self) {
        if let Some(request) = self.unanswered.take() {
            let task = self.store.redis().spawn(Owner::Lock, request);
            self.unanswered = Some(Box::pin(async { task.await.map_err(shut_down)? }));
        }
    }

    /// Says whether the entry held its key until now.
    pub(crate) async fn leave(mut self) -> Result<bool> {
        if let Some(request) = &mut self.unanswered {
            let answer = request.await;
            self.note(&answer);
        }
        let answer = self.store.send(Action::Leave, &self.entry);
        let was_held = answer.await?.is_held()?;
        self.is_in_redis = false;
        Ok(was_held)
    }
}

impl Holding for EntryGuard {
    fn renew(&self) -> BoxFuture<'static, Result<bool>> {
        let (store, entry) = (Arc::clone(&self.store), Arc::clone(&self.entry));
        Box::pin(async move { store.send(Action::Renew, &entry).await?.is_held() })
    }

    fn release(self: Box<Self>) -> BoxFuture<'static, Result<bool>> {
        Box::pin(self.leave())
    }
}

impl Drop for EntryGuard {
    fn drop(&mut self) {
        if self.is_in_redis || self.is_in_doubt || self.unanswered.is_some() {
            let entry = Arc::clone(&self.entry);
            self.store
                .abandon(entry, self.unanswered.take(), self.is_in_doubt);
        }
    }
}

pub(crate) fn shut_down(_: tokio::task::JoinError) -> Error {
    Error::new(ErrorKind::Unavailable, "the runtime is shutting down").with_may_have_run(true)
}
