//! A subscription as axum's server-sent events.

use std::convert::Infallible;
use std::task::{Poll, ready};

use axum::response::sse::Event;
use futures_util::{Stream, StreamExt, stream};

use super::subscription::TopicSubscription;

impl<T: 'static> TopicSubscription<T> {
    /// The events for axum's `Sse`, each with the `text` of its message and its ID.
    ///
    /// The first has only an ID, so that a browser can resume even if its connection breaks before
    /// any message. A [`Missed`](crate::pubsub::Missed) becomes an event of the type `missed`.
    pub fn into_events(
        mut self,
        mut text: impl FnMut(T) -> String + Send + 'static,
    ) -> impl Stream<Item = Result<Event, Infallible>> + Send + 'static {
        let start = Event::default().id(self.last_id().to_string());
        let rest = stream::poll_fn(move |cx| {
            let event = ready!(self.poll_next_unpin(cx)).map(|received| {
                let (event, data) = match received {
                    Ok((_, message)) => (Event::default(), text(message)),
                    Err(missed) => (Event::default().event("missed"), missed.to_string()),
                };
                let event = event.id(self.last_id().to_string());
                // An event has one kind of line break.
                event.data(data.replace("\r\n", "\n").replace('\r', "\n"))
            });
            Poll::Ready(event)
        });
        stream::iter([start]).chain(rest).map(Ok)
    }
}
