//! Tells those who wait in this process that a job has ended or was cancelled.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::id::JobId;
use crate::client::{Event, KeyName, Listener, Redis, Topic};

/// A message can be lost, or refused by an ACL, so a waiter also looks by itself.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const POLL_INTERVAL_WITHOUT_PUSH: Duration = Duration::from_millis(250);

type Waiters = Mutex<HashMap<String, watch::Sender<()>>>;

pub(crate) struct Events {
    redis: Redis,
    channel: Bytes,
    waiters: Arc<Waiters>,
    /// Made by the first waiter, so that a queue without any never subscribes.
    listener: OnceLock<Listener>,
}

impl Events {
    pub(crate) fn new(redis: &Redis, channel: &KeyName) -> Self {
        Self {
            redis: redis.clone(),
            channel: Bytes::copy_from_slice(channel.as_ref()),
            waiters: Arc::default(),
            listener: OnceLock::new(),
        }
    }

    /// Call it before reading the job's state, so that no later change is missed.
    pub(crate) fn watch<'a>(&'a self, id: &'a JobId) -> Watch<'a> {
        let mut waiters = self.waiters.lock();
        let changes = waiters.entry(id.0.clone()).or_default().subscribe();
        drop(waiters);
        let listener = self.listener.get_or_init(|| {
            let (topic, waiters) = (Topic::Channel(self.channel.clone()), self.waiters.clone());
            self.redis.listen(topic, move |event| wake(&waiters, event))
        });
        Watch {
            waiters: &self.waiters,
            listener,
            id,
            changes,
        }
    }
}

fn wake(waiters: &Waiters, event: Event<'_>) {
    let waiters = waiters.lock();
    let tell = |waiter: &watch::Sender<()>| waiter.send_replace(());
    match event {
        Event::Message { payload, .. } => {
            let ids = str::from_utf8(payload).unwrap_or_default().split(' ');
            ids.filter_map(|id| waiters.get(id)).for_each(tell);
        }
        Event::Subscribed | Event::Lost => waiters.values().for_each(tell),
    }
}

pub(crate) struct Watch<'a> {
    waiters: &'a Waiters,
    listener: &'a Listener,
    id: &'a JobId,
    changes: watch::Receiver<()>,
}

impl Watch<'_> {
    /// Returns when the job is worth another look.
    pub(crate) async fn changed(&mut self) {
        let pause = match self.listener.confirmed_at() {
            Some(_) => POLL_INTERVAL,
            None => POLL_INTERVAL_WITHOUT_PUSH,
        };
        let _ = tokio::time::timeout(pause, self.changes.changed()).await;
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut waiters = self.waiters.lock();
        // The receiver goes under the lock, or two last waiters could each count the other.
        self.changes = watch::channel(()).1;
        if (waiters.get(self.id.as_str())).is_some_and(watch::Sender::is_closed) {
            waiters.remove(self.id.as_str());
        }
    }
}
