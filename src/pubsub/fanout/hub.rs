//! One listener and one buffer for all local subscribers of a channel or pattern.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use parking_lot::Mutex;

use super::buffer::{Bounds, Buffer, Cursor, Received};
use crate::client::{Event, Listener, Redis, Topic};
use crate::codec::check_size;
use crate::error::{Error, Result};
use crate::pubsub::subscription::Missed;

const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Config {
    pub(crate) buffer: Bounds,
    pub(crate) max_message_size: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            buffer: Bounds {
                messages: 1024,
                bytes: 16 << 20,
            },
            max_message_size: 1 << 20,
        }
    }
}

impl Config {
    pub(crate) fn check(&self, name: &str) -> Result<()> {
        if self.buffer.messages == 0 || self.buffer.bytes == 0 || self.max_message_size == 0 {
            return Err(Error::config(
                "`buffer`, `max_buffer_size` and `max_message_size` must be above 0",
            ));
        }
        check_size("the name", name.len(), MAX_NAME_BYTES)
    }
}

/// What stands before the name of a plain channel. Names are not escaped, for patterns' sake.
pub(crate) fn namespace(redis: &Redis) -> String {
    format!("{}:pubsub1:", redis.prefix())
}

/// `part` may come from a client, so it must not be able to name a child of another child.
pub(crate) fn child_name(parent: &str, part: &str) -> Arc<str> {
    let part = part.replace('%', "%25").replace(':', "%3A");
    format!("{parent}:{part}").into()
}

/// The hubs, with the same options, that have subscribers.
#[derive(Default)]
pub(crate) struct Hubs {
    pub(crate) config: Config,
    open: Mutex<HashMap<Topic, Weak<Hub>>>,
}

pub(crate) struct Hub {
    buffer: Arc<Mutex<Buffer>>,
    listener: Listener,
    topic: Topic,
    hubs: Arc<Hubs>,
}

impl Hubs {
    pub(crate) fn with(&self, change: impl FnOnce(&mut Config)) -> Arc<Self> {
        let mut config = self.config;
        change(&mut config);
        let open = Mutex::default();
        Arc::new(Self { config, open })
    }

    /// `name_of` gives the application's name for a channel that Redis names.
    pub(crate) fn open(
        self: &Arc<Self>,
        redis: &Redis,
        topic: &Topic,
        name_of: impl Fn(&Bytes) -> Arc<str> + Send + Sync + 'static,
    ) -> Arc<Hub> {
        let mut open = self.open.lock();
        if let Some(hub) = open.get(topic).and_then(Weak::upgrade) {
            return hub;
        }
        let config = self.config;
        let buffer = Arc::new(Mutex::new(Buffer::new(config.buffer)));
        let filled = Arc::clone(&buffer);
        let listener = redis.listen_for_data(topic.clone(), move |event| {
            let waiting = match event {
                Event::Message { channel, payload } => {
                    let fits = check_size("the message", payload.len(), config.max_message_size);
                    let received = Received {
                        channel: name_of(channel),
                        payload: fits.map(|()| payload.clone()),
                    };
                    filled.lock().push(received)
                }
                // Subscribers join after the first of these, and so see only the later ones.
                Event::Subscribed => filled.lock().mark_gap(),
                Event::Lost => return,
            };
            waiting.into_values().for_each(Waker::wake);
        });
        let hub = Arc::new(Hub {
            buffer,
            listener,
            topic: topic.clone(),
            hubs: Arc::clone(self),
        });
        open.insert(topic.clone(), Arc::downgrade(&hub));
        hub
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        let mut open = self.hubs.open.lock();
        // A new hub for the topic may have replaced this one already.
        if open
            .get(&self.topic)
            .is_some_and(|hub| hub.strong_count() == 0)
        {
            open.remove(&self.topic);
        }
    }
}

/// One subscriber's share of a hub.
pub(crate) struct Reader {
    hub: Arc<Hub>,
    cursor: Cursor,
}

impl Reader {
    /// Returns once Redis has confirmed the subscription.
    pub(crate) async fn join(hub: Arc<Hub>) -> Result<Self> {
        hub.listener.ready().await?;
        let cursor = hub.buffer.lock().join();
        Ok(Self { hub, cursor })
    }

    pub(crate) fn poll(&mut self, cx: &Context<'_>) -> Poll<Result<Received, Missed>> {
        self.hub.buffer.lock().poll(&mut self.cursor, cx.waker())
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.hub.listener.is_live()
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let _waker = self.hub.buffer.lock().leave(&self.cursor);
    }
}
