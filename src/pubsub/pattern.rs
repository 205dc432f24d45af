//! All channels whose names match a glob.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::fanout::hub::{Hubs, namespace};
use super::subscription::Subscription;
use crate::client::{Redis, Topic};
use crate::codec::{Codec, Json};
use crate::error::Result;

/// Subscribes to every plain [`Channel`](super::Channel) whose name matches a glob, such as
/// `rooms:*`. Clones are cheap, and their subscribers share one buffer.
pub struct Pattern<T> {
    redis: Redis,
    glob: Arc<str>,
    codec: Arc<dyn Codec<T>>,
    hubs: Arc<Hubs>,
}

impl<T: Serialize + DeserializeOwned + 'static> Pattern<T> {
    /// A pattern over channels of JSON messages.
    ///
    /// `*` matches anything, `?` one byte and `[a-c]` one of those; `\` escapes. The glob is a
    /// label in metrics and costs Redis time on every publish, so never take it from a client.
    pub fn new(redis: &Redis, glob: &str) -> Self {
        Self::with_codec(redis, glob, Json)
    }
}

impl<T: 'static> Pattern<T> {
    /// A pattern over channels encoded by `codec` instead of JSON.
    pub fn with_codec(redis: &Redis, glob: &str, codec: impl Codec<T>) -> Self {
        Self {
            redis: redis.clone(),
            glob: glob.into(),
            codec: Arc::new(codec),
            hubs: Arc::default(),
        }
    }

    /// See [`Channel::buffer`](super::Channel::buffer).
    #[must_use]
    pub fn buffer(mut self, messages: usize) -> Self {
        self.hubs = self.hubs.with(|config| config.buffer.messages = messages);
        self
    }

    /// See [`Channel::max_buffer_size`](super::Channel::max_buffer_size).
    #[must_use]
    pub fn max_buffer_size(mut self, bytes: usize) -> Self {
        self.hubs = self.hubs.with(|config| config.buffer.bytes = bytes);
        self
    }

    /// The largest encoded message to receive. The default is 1 MiB.
    #[must_use]
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.hubs = self.hubs.with(|config| config.max_message_size = bytes);
        self
    }

    /// This pattern, or the error that its options would give.
    pub fn validate(self) -> Result<Self> {
        self.hubs.config.check(&self.glob).map(|()| self)
    }

    /// See [`Channel::subscribe`](super::Channel::subscribe).
    pub async fn subscribe(&self) -> Result<Subscription<T>> {
        self.hubs.config.check(&self.glob)?;
        let namespace = namespace(&self.redis);
        // A prefix has no characters that are special in a glob.
        let topic = Topic::Pattern(format!("{namespace}{}", self.glob).into());
        let hub = self.hubs.open(&self.redis, &topic, move |channel| {
            let name = channel.get(namespace.len()..).unwrap_or_default();
            String::from_utf8_lossy(name).into()
        });
        Subscription::join(hub, &self.codec, &self.glob).await
    }
}

impl<T> Clone for Pattern<T> {
    fn clone(&self) -> Self {
        Self {
            redis: self.redis.clone(),
            glob: Arc::clone(&self.glob),
            codec: Arc::clone(&self.codec),
            hubs: Arc::clone(&self.hubs),
        }
    }
}

debug_fields!(Pattern<T>, |it| glob: it.glob);
