//! Wakes those who wait in this process, by the messages of one channel.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::client::{Event, Listener, Redis, Topic};

/// Calls its second argument with each subject that a message names, and the news of it.
type Parse = fn(&[u8], &mut dyn FnMut(u64, u64));

/// By subject, and then by address, since several may wait for one subject.
type Waiting = Mutex<BTreeMap<(u64, usize), Arc<Signal>>>;

pub(crate) struct Waiters {
    redis: Redis,
    channel: Bytes,
    parse: Parse,
    waiting: Arc<Waiting>,
    listener: OnceLock<Listener>,
}

#[derive(Default)]
struct Signal {
    woken: Notify,
    news: AtomicU64,
}

/// One who waits, until this is dropped.
pub(crate) struct Waiter<'a> {
    waiting: &'a Waiting,
    key: (u64, usize),
    signal: Arc<Signal>,
}

impl Waiters {
    pub(crate) fn new(redis: &Redis, channel: Bytes, parse: Parse) -> Self {
        Self {
            redis: redis.clone(),
            channel,
            parse,
            waiting: Arc::default(),
            listener: OnceLock::new(),
        }
    }

    /// Call it before asking Redis, because a message can overtake the reply.
    pub(crate) fn register(&self, subject: u64) -> Waiter<'_> {
        let signal = Arc::<Signal>::default();
        let key = (subject, Arc::as_ptr(&signal).addr());
        self.waiting.lock().insert(key, Arc::clone(&signal));
        Waiter {
            waiting: &self.waiting,
            key,
            signal,
        }
    }

    pub(crate) fn wake_all(&self) {
        hear(&self.waiting, self.parse, Event::Lost);
    }

    /// Whether messages arrive. The first call subscribes, so an owner who never waits never does.
    pub(crate) fn is_live(&self) -> bool {
        let listener = self.listener.get_or_init(|| {
            let (waiting, parse) = (Arc::clone(&self.waiting), self.parse);
            let topic = Topic::Channel(self.channel.clone());
            (self.redis).listen(topic, move |event| hear(&waiting, parse, event))
        });
        listener.is_live()
    }
}

fn hear(waiting: &Waiting, parse: Parse, event: Event<'_>) {
    let waiting = waiting.lock();
    let Event::Message { payload, .. } = event else {
        // Messages may have been missed, so everyone asks.
        return waiting.values().for_each(|it| it.woken.notify_one());
    };
    parse(payload, &mut |subject, news| {
        for (_, signal) in waiting.range((subject, 0)..=(subject, usize::MAX)) {
            signal.news.fetch_max(news, Relaxed);
            signal.woken.notify_one();
        }
    });
}

impl Waiter<'_> {
    /// Returns at once if it was woken since the last call.
    pub(crate) async fn woken(&self) {
        self.signal.woken.notified().await;
    }

    /// The highest that a message has had for it, or 0.
    pub(crate) fn news(&self) -> u64 {
        self.signal.news.load(Relaxed)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.waiting.lock().remove(&self.key);
    }
}
