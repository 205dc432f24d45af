//! One subscriber's stream, and what it yields.

use std::error::Error as StdError;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::Stream;

use super::fanout::hub::{Hub, Reader};
use crate::codec::{self, Codec};
use crate::error::{Error, Result};
use crate::telemetry::{self, OperationSpan};

/// The messages of a [`Channel`](super::Channel) or a [`Pattern`](super::Pattern), in the order
/// in which Redis sent them. It never ends; dropping it unsubscribes.
#[must_use = "dropping a subscription ends it"]
pub struct Subscription<T> {
    reader: Reader,
    codec: Arc<dyn Codec<T>>,
    label: Arc<str>,
}

impl<T: 'static> Subscription<T> {
    pub(super) async fn join(
        hub: Arc<Hub>,
        codec: &Arc<dyn Codec<T>>,
        label: &Arc<str>,
    ) -> Result<Self> {
        let span = OperationSpan::receive("pubsub", "subscribe", label);
        Ok(Self {
            reader: span.run(Reader::join(hub)).await?,
            codec: Arc::clone(codec),
            label: Arc::clone(label),
        })
    }

    /// Waits for the next message, or for word of missed ones. Cancelling it loses nothing.
    pub async fn recv(&mut self) -> Result<Message<T>, Missed> {
        std::future::poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// False from when a broken connection is noticed until the subscription is restored.
    pub fn is_connected(&self) -> bool {
        self.reader.is_connected()
    }

    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Message<T>, Missed>> {
        let next = ready!(self.reader.poll(cx));
        let item = next.and_then(|received| {
            let value = received
                .payload
                .and_then(|bytes| codec::decode(&*self.codec, &bytes));
            Ok(Message {
                channel: received.channel,
                value: value.map_err(Missed::Undecodable)?,
            })
        });
        Poll::Ready(item.inspect_err(|missed| missed.count(&self.label)))
    }
}

impl<T: 'static> Stream for Subscription<T> {
    type Item = Result<Message<T>, Missed>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_recv(cx).map(Some)
    }
}

debug_fields!(Subscription<T>, |it| name: it.label);

/// A value that was published.
#[derive(Clone, Debug)]
pub struct Message<T> {
    pub(super) channel: Arc<str>,
    pub(super) value: T,
}

impl<T> Message<T> {
    /// The name of the channel it was published on, without the handle's prefix.
    pub fn channel(&self) -> &str {
        &self.channel
    }

    /// The value.
    pub fn value(&self) -> &T {
        &self.value
    }

    /// The value, owned.
    pub fn into_value(self) -> T {
        self.value
    }
}

/// Stands where messages are missing from a subscription, which carries on after it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Missed {
    /// The subscription broke, and any number of messages may be missing. It is live again, so
    /// state that is read from now on is followed by every later message.
    Gap,
    /// The subscriber fell behind its buffer, and this many messages were dropped.
    Lagged(u64),
    /// One message did not decode, or was over the size limit.
    Undecodable(Error),
    /// The history of a [`Topic`](super::Topic) does not reach back to the subscriber's last
    /// message, so any number may be missing. The later ones that are left follow.
    BeyondHistory,
    /// The history of a [`Topic`](super::Topic) could not be read, for another reason than an
    /// outage. The subscription tries again when the next message is published.
    Unreadable(Error),
}

impl Missed {
    pub(crate) fn count(&self, label: &Arc<str>) {
        let outcome = match self {
            Self::Gap => "gap",
            Self::Lagged(_) => "lagged",
            Self::Undecodable(_) => "undecodable",
            Self::BeyondHistory => "beyond_history",
            Self::Unreadable(_) => "unreadable",
        };
        telemetry::count("redis_layers_pubsub_missed_total", label, outcome);
    }
}

impl fmt::Display for Missed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gap => f.write_str("the subscription broke, and messages may have been missed"),
            Self::Lagged(count) => write!(f, "the subscriber was too slow for {count} messages"),
            Self::Undecodable(error) => write!(f, "a message was skipped: {error}"),
            Self::BeyondHistory => f.write_str(
                "the history does not reach back far enough, and messages may have been missed",
            ),
            Self::Unreadable(error) => write!(f, "cannot read the history: {error}"),
        }
    }
}

impl StdError for Missed {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self {
            Self::Undecodable(error) | Self::Unreadable(error) => Some(error),
            _ => None,
        }
    }
}
