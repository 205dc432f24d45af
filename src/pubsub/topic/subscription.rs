//! One subscriber's stream of a topic.
//!
//! Messages come by push while each one names the subscriber's last as the one before it. When one
//! does not, or pushes may have been missed, the subscriber reads the history until it is up to date.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

#[cfg(feature = "axum08")]
use axum::response::sse::Event;
use bytes::Bytes;
use futures_util::Stream;

use super::history::{Announcement, Histories, Page};
use super::id::MessageId;
use crate::client::retry;
use crate::codec::{self, Codec, check_size};
use crate::error::{Error, Result};
use crate::pubsub::fanout::hub::Reader;
use crate::pubsub::subscription::Missed;
use crate::runtime::OwnedTask;

/// What a topic, its children and their subscriptions share.
pub(super) struct Shared<T> {
    pub(super) histories: Histories,
    /// The name without the parts that `child` added, which may come from clients.
    pub(super) label: Arc<str>,
    pub(super) codec: Arc<dyn Codec<T>>,
}

/// The messages of a [`Topic`](super::handle::Topic) with their IDs, in order and each once. It never ends;
/// dropping it unsubscribes.
#[must_use = "dropping a subscription ends it"]
pub struct TopicSubscription<T> {
    shared: Arc<Shared<T>>,
    name: Arc<str>,
    pushes: Reader,
    last_id: MessageId,
    /// Messages were skipped, and the subscriber has yet to be told.
    has_skipped_to: Option<MessageId>,
    /// From the history, and not yet delivered.
    backlog: VecDeque<(MessageId, Bytes)>,
    is_behind: bool,
    /// The last message came by push, so no later push repeats one from the history.
    is_in_step: bool,
    /// A task, since a subscription that is not polled must not hold up other users of the handle.
    reading: Option<OwnedTask<Result<Page>>>,
}

impl<T: 'static> TopicSubscription<T> {
    /// `pushes` must be older than `page`, so that no message falls between them.
    pub(super) fn new(
        shared: &Arc<Shared<T>>,
        name: &Arc<str>,
        pushes: Reader,
        after: MessageId,
        page: Page,
    ) -> Self {
        let mut subscription = Self {
            shared: Arc::clone(shared),
            name: Arc::clone(name),
            pushes,
            last_id: after,
            has_skipped_to: None,
            backlog: VecDeque::new(),
            is_behind: false,
            is_in_step: false,
            reading: None,
        };
        subscription.accept(page);
        subscription
    }

    /// Waits for the next message, or for word of missed ones. Cancelling it loses nothing.
    pub async fn recv(&mut self) -> Result<(MessageId, T), Missed> {
        std::future::poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// The ID after which a new subscription would go on where this one is, also before the first
    /// message and after a [`Missed`].
    pub fn last_id(&self) -> MessageId {
        self.last_id
    }

    /// False from when a broken connection is noticed until the subscription is restored.
    pub fn is_connected(&self) -> bool {
        self.pushes.is_connected()
    }

    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<(MessageId, T), Missed>> {
        let item = ready!(self.poll_payload(cx)).and_then(|(id, payload)| {
            self.last_id = id;
            let limit = self.shared.histories.config.max_message_size;
            let value = check_size("the message", payload.len(), limit)
                .and_then(|()| codec::decode(&*self.shared.codec, &payload));
            Ok((id, value.map_err(Missed::Undecodable)?))
        });
        Poll::Ready(item.inspect_err(|missed| missed.count(&self.shared.label)))
    }

    fn poll_payload(&mut self, cx: &mut Context<'_>) -> Poll<Result<(MessageId, Bytes), Missed>> {
        loop {
            if let Some(id) = self.has_skipped_to.take() {
                self.last_id = id;
                return Poll::Ready(Err(Missed::BeyondHistory));
            }
            if let Some(message) = self.backlog.pop_front() {
                return Poll::Ready(Ok(message));
            }
            self.backlog.shrink_to_fit();
            if self.is_behind {
                match ready!(self.poll_page(cx)) {
                    Ok(page) => self.accept(page),
                    Err(error) => {
                        // The next push leads to another try.
                        self.is_behind = false;
                        return Poll::Ready(Err(Missed::Unreadable(error)));
                    }
                }
                continue;
            }
            let pushed = ready!(self.pushes.poll(cx)).ok();
            match pushed.and_then(|pushed| Announcement::parse(&pushed.payload.ok()?)) {
                Some(next) if self.is_next(&next) => {
                    self.is_in_step = true;
                    return Poll::Ready(Ok((next.id, next.payload)));
                }
                // It came from the history already, unless it begins a new one.
                Some(earlier) if earlier.id <= self.last_id && !earlier.is_first() => {}
                _ => (self.is_behind, self.is_in_step) = (true, false),
            }
        }
    }

    /// A history may expire and begin again while the subscriber listens, and nothing is lost.
    /// Its IDs are lower if the clock has stepped back.
    fn is_next(&self, pushed: &Announcement) -> bool {
        pushed.previous == self.last_id
            || (pushed.is_first() && (self.is_in_step || pushed.id > self.last_id))
    }

    fn poll_page(&mut self, cx: &mut Context<'_>) -> Poll<Result<Page>> {
        let reading = self.reading.get_or_insert_with(|| {
            let (shared, name) = (Arc::clone(&self.shared), Arc::clone(&self.name));
            let after = self.last_id;
            let read = async move {
                retry(|| shared.histories.read(&name, after), Error::is_outage).await
            };
            self.shared.histories.redis.spawn_untracked(read).owned()
        });
        let page = ready!(Pin::new(reading).poll(cx));
        self.reading = None;
        Poll::Ready(page?)
    }

    fn accept(&mut self, page: Page) {
        self.has_skipped_to = Some(page.previous).filter(|&id| id != self.last_id);
        self.backlog = page.messages;
        self.is_behind = !page.is_last;
    }
}

#[cfg(feature = "axum08")]
impl<T: 'static> TopicSubscription<T> {
    /// The events for axum's `Sse`, each with the `text` of its message and its ID.
    ///
    /// The first has only an ID, so that a browser can resume even if its connection breaks before
    /// any message. A [`Missed`] becomes an event of the type `missed`. An empty text is sent as a
    /// space, since a browser would drop it.
    pub fn into_events(
        mut self,
        mut text: impl FnMut(T) -> String + Send + 'static,
    ) -> impl Stream<Item = Result<Event, std::convert::Infallible>> + Send + 'static {
        use futures_util::{StreamExt, stream};

        let start = Event::default().id(self.last_id().to_string());
        let rest = stream::poll_fn(move |cx| {
            let event = ready!(Pin::new(&mut self).poll_next(cx)).map(|received| {
                let (event, data) = match received {
                    Ok((_, message)) => (Event::default(), text(message)),
                    Err(missed) => (Event::default().event("missed"), missed.to_string()),
                };
                let event = event.id(self.last_id().to_string());
                let data = if data.is_empty() { " " } else { &data };
                // An event has one kind of line break.
                event.data(data.replace("\r\n", "\n").replace('\r', "\n"))
            });
            Poll::Ready(event)
        });
        stream::iter([start]).chain(rest).map(Ok)
    }
}

impl<T: 'static> Stream for TopicSubscription<T> {
    type Item = Result<(MessageId, T), Missed>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_recv(cx).map(Some)
    }
}

debug_fields!(TopicSubscription<T>, |it| name: it.shared.label, last_id: it.last_id);
