//! A topic and its options.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::history::{Announcement, Config, Histories};
use super::id::MessageId;
use super::subscription::{Shared, TopicSubscription};
use crate::client::{self, Redis};
use crate::codec::{self, Codec, Json, check_size};
use crate::error::{Error, Result};
use crate::pubsub::Missed;
use crate::pubsub::fanout::hub::{Hubs, Reader, child_name};
use crate::telemetry::{self, OperationSpan};

const MAX_PAGE: usize = 1000;

/// Publishes messages of type `T`, and keeps the latest ones, so that a subscriber on any instance
/// can resume after an ID. Clones are cheap.
///
/// An option that is set wrongly makes every call fail with [`Config`](crate::ErrorKind::Config).
///
/// Messages pass through a script, so keep large ones rare. The publisher's options bound the
/// history. Subscribing to a topic that has no history stores an empty one for the
/// [`ttl`](Self::ttl), so that its loss can be noticed.
pub struct Topic<T> {
    shared: Arc<Shared<T>>,
    name: Arc<str>,
    hubs: Arc<Hubs>,
}

impl<T: Serialize + DeserializeOwned + 'static> Topic<T> {
    /// A topic of JSON messages. The name may have up to 1,024 bytes.
    pub fn new(redis: &Redis, name: &str) -> Self {
        Self::with_codec(redis, name, Json)
    }
}

impl<T: 'static> Topic<T> {
    /// A topic encoded by `codec` instead of JSON.
    pub fn with_codec(redis: &Redis, name: &str, codec: impl Codec<T>) -> Self {
        let shared = Shared {
            histories: Histories::new(redis, name),
            label: name.into(),
            codec: Arc::new(codec),
        };
        Self::from_parts(shared, name.into())
    }

    /// How many messages are kept, up to 50,000. The default is 1,000.
    #[must_use]
    pub fn history(self, messages: usize) -> Self {
        self.change(|config| config.history = messages)
    }

    /// As [`history`](Self::history), in bytes. The newest message is always kept. The default is
    /// 16 MiB.
    #[must_use]
    pub fn max_history_size(self, bytes: usize) -> Self {
        self.change(|config| config.max_history_size = bytes)
    }

    /// The largest encoded message to publish or receive. The default is 1 MiB.
    #[must_use]
    pub fn max_message_size(self, bytes: usize) -> Self {
        self.change(|config| config.max_message_size = bytes)
    }

    /// The whole history expires this long after the last message. The default is one day.
    #[must_use]
    pub fn ttl(self, ttl: Duration) -> Self {
        self.change(|config| config.ttl = ttl)
    }

    /// This topic, or the error that its options would give.
    pub fn validate(self) -> Result<Self> {
        self.check().map(|()| self)
    }

    /// A topic with the same options and a history of its own, such as one for each room or user.
    ///
    /// `part` may come from a client, and is kept out of metrics.
    #[must_use]
    pub fn child(&self, part: &str) -> Self {
        Self {
            name: child_name(&self.name, part),
            ..self.clone()
        }
    }

    /// Adds `message` to the history and sends it to the subscribers, in one atomic step.
    pub fn publish(
        &self,
        message: &T,
    ) -> impl Future<Output = Result<MessageId>> + Send + use<'_, T> {
        let payload = self.encode(message);
        let span = OperationSpan::send("topic", "publish", &self.shared.label);
        span.run(async move {
            let id = self.shared.histories.append(&self.name, &payload?).await;
            let outcome = if id.is_ok() { "ok" } else { "error" };
            let label = &self.shared.label;
            telemetry::count("redis_layers_pubsub_published_total", label, outcome);
            id
        })
    }

    /// The ID that every later message follows. Read it before the state that the messages change,
    /// and send it with that state for the client to subscribe after.
    pub async fn last_id(&self) -> Result<MessageId> {
        self.check()?;
        let page = self.shared.histories.read(&self.name, MessageId::MAX);
        Ok(page.await?.previous)
    }

    /// The last `count` messages of the history, oldest first. `count` may be 1,000 at most.
    ///
    /// To miss nothing, subscribe after the last one's ID. If there may be none, read
    /// [`last_id`](Self::last_id) first, for that case. Messages that do not decode are left out.
    pub async fn latest(&self, count: usize) -> Result<Vec<(MessageId, T)>>
    where
        T: Send,
    {
        self.before(MessageId::MAX, count).await
    }

    /// As [`latest`](Self::latest), for the messages before `id`. Give it the first ID of one page to get
    /// the page before. There are fewer than `count` only where the history begins.
    pub async fn before(&self, mut id: MessageId, count: usize) -> Result<Vec<(MessageId, T)>>
    where
        T: Send,
    {
        let Shared {
            histories,
            label,
            codec,
        } = &*self.shared;
        let reading = async {
            self.check()?;
            if count > MAX_PAGE {
                return Err(Error::invalid_input("a page has 1,000 messages at most"));
            }
            let mut found = Vec::new();
            while found.len() < count {
                let page = histories
                    .read_back(&self.name, id, count - found.len())
                    .await?;
                let Some((oldest, _)) = page.last() else {
                    break;
                };
                id = *oldest;
                for (id, payload) in page {
                    let fits = check_size(
                        "the message",
                        payload.len(),
                        histories.config.max_message_size,
                    );
                    match fits.and_then(|()| codec::decode(&**codec, &payload)) {
                        Ok(message) => found.push((id, message)),
                        Err(error) => Missed::Undecodable(error).count(label),
                    }
                }
            }
            found.reverse();
            Ok(found)
        };
        OperationSpan::receive("topic", "read", label)
            .run(reading)
            .await
    }

    /// Subscribes to the messages that are published from now on.
    ///
    /// It needs the same of the handle as [`Channel::subscribe`](crate::pubsub::Channel::subscribe).
    pub async fn subscribe(&self) -> Result<TopicSubscription<T>> {
        self.subscribe_after(None).await
    }

    /// Subscribes to the messages after `id`, or with `None` to those from now on.
    ///
    /// If the history does not reach back to `id`, the first item is
    /// [`Missed::BeyondHistory`](crate::pubsub::Missed::BeyondHistory), and the later messages that are
    /// left follow it.
    pub async fn subscribe_after(&self, id: Option<MessageId>) -> Result<TopicSubscription<T>> {
        let span = OperationSpan::receive("topic", "subscribe", &self.shared.label);
        span.run(self.join(id)).await
    }

    async fn join(&self, id: Option<MessageId>) -> Result<TopicSubscription<T>> {
        self.check()?;
        let (shared, name) = (&self.shared, &self.name);
        let histories = &shared.histories;
        let channel = Bytes::copy_from_slice(histories.key(name).as_ref());
        let (channel, label) = (client::Topic::Shard(channel), Arc::clone(&shared.label));
        let hub = (self.hubs).open(&histories.redis, &channel, move |_| Arc::clone(&label));
        let pushes = Reader::join(hub).await?;
        let page = histories.read(name, id.unwrap_or(MessageId::MAX)).await?;
        let after = id.unwrap_or(page.previous);
        Ok(TopicSubscription::new(shared, name, pushes, after, page))
    }

    fn from_parts(shared: Shared<T>, name: Arc<str>) -> Self {
        let max_message_size = shared.histories.config.max_message_size;
        let max_pushed = max_message_size.saturating_add(Announcement::HEAD_SIZE);
        Self {
            hubs: Hubs::default().with(|config| config.max_message_size = max_pushed),
            shared: Arc::new(shared),
            name,
        }
    }

    fn change(self, change: impl FnOnce(&mut Config)) -> Self {
        let mut shared = Shared {
            histories: self.shared.histories.clone(),
            label: Arc::clone(&self.shared.label),
            codec: Arc::clone(&self.shared.codec),
        };
        change(&mut shared.histories.config);
        Self::from_parts(shared, self.name)
    }

    fn check(&self) -> Result<()> {
        self.shared.histories.config.check()?;
        self.hubs.config.check(&self.name)
    }

    fn encode(&self, message: &T) -> Result<Vec<u8>> {
        self.check()?;
        let payload = codec::encode(&*self.shared.codec, message)?;
        let limit = self.shared.histories.config.max_message_size;
        check_size("the message", payload.len(), limit)?;
        Ok(payload)
    }
}

impl<T> Clone for Topic<T> {
    fn clone(&self) -> Self {
        Self {
            shared: Arc::clone(&self.shared),
            name: Arc::clone(&self.name),
            hubs: Arc::clone(&self.hubs),
        }
    }
}

debug_fields!(Topic<T>, |it| name: it.name, config: it.shared.histories.config);
