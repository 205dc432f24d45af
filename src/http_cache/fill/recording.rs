//! A response body that is copied while it streams to the client.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::sync::oneshot;
use tokio::task::consume_budget;

use crate::error::{Error, Result};
use crate::middleware::{Feed, ReadAhead, ResponseBody};

/// Enough for a body that is already in memory, and too few to delay a stream.
const MAX_FRAMES_AHEAD: usize = 4;

pub(crate) enum Recorded {
    Complete {
        body: Bytes,
        trailers: Option<HeaderMap>,
        /// The body ends once this is answered, so that the client's next request finds it stored.
        is_stored: oneshot::Sender<bool>,
    },
    TooLarge,
}

/// The copy so far. Dropping it abandons the recording.
pub(crate) struct BodyCopy {
    content: Vec<u8>,
    limit: usize,
    declared_length: Option<u64>,
    ending: oneshot::Sender<Recorded>,
}

impl BodyCopy {
    /// The future gives `None` for a body that failed, was dropped or had the wrong length.
    pub(crate) fn new(
        limit: usize,
        declared_length: Option<u64>,
    ) -> (Self, impl Future<Output = Option<Recorded>>) {
        let (ending, receiver) = oneshot::channel();
        let copy = Self {
            content: Vec::new(),
            limit,
            declared_length,
            ending,
        };
        (copy, receiver.map(Result::ok))
    }

    /// hyper stops polling at the declared length, so the end must be known before it is reached.
    fn is_full(&self) -> bool {
        self.declared_length == Some(self.content.len() as u64)
    }

    fn append(mut self, data: &[u8]) -> Option<Self> {
        let length = self.content.len().saturating_add(data.len());
        if length > self.limit {
            let _ = self.ending.send(Recorded::TooLarge);
            return None;
        }
        self.content.extend_from_slice(data);
        let fits = self
            .declared_length
            .is_none_or(|declared| length as u64 <= declared);
        fits.then_some(self)
    }

    /// The receiver is told whether the response was stored.
    fn complete(mut self, trailers: Option<HeaderMap>) -> Option<oneshot::Receiver<bool>> {
        if self.declared_length.is_some() && !self.is_full() {
            return None;
        }
        // The local tier counts a body by its length.
        self.content.shrink_to_fit();
        let (is_stored, stored) = oneshot::channel();
        let ending = Recorded::Complete {
            body: self.content.into(),
            trailers,
            is_stored,
        };
        self.ending.send(ending).ok().map(|()| stored)
    }
}

pub(crate) struct Recording<B> {
    /// `None` once it has ended.
    body: Option<Pin<Box<B>>>,
    copy: Option<BodyCopy>,
    /// Read, and not yet passed on.
    held: VecDeque<Result<Frame<Bytes>>>,
    storing: Option<oneshot::Receiver<bool>>,
}

impl<B: Body<Data = Bytes, Error = Error>> Recording<B> {
    pub(crate) fn new(body: B, copy: BodyCopy) -> Self {
        Self {
            body: Some(Box::pin(body)),
            copy: Some(copy),
            held: VecDeque::new(),
            storing: None,
        }
    }

    /// Records what is ready, so that a body in memory is stored even if nobody reads it.
    /// Says whether the response was stored, or still may be.
    pub(crate) async fn read_ahead(&mut self) -> bool {
        for _ in 0..MAX_FRAMES_AHEAD {
            let is_ready = |cx: &mut Context<'_>| Poll::Ready(self.poll_read(cx).is_ready());
            if !poll_fn(is_ready).await || self.copy.is_none() {
                break;
            }
        }
        match self.storing.take() {
            Some(is_stored) => is_stored.await.unwrap_or(false),
            None => self.copy.is_some(),
        }
    }

    /// The body for the client. Other requests wait for the recording, so its pace must not be a
    /// client's to choose.
    pub(crate) fn relay<R>(self) -> ResponseBody<R>
    where
        B: Send + 'static,
    {
        if self.copy.is_none() {
            return ResponseBody::boxed(self);
        }
        let size = self.size_hint().exact();
        ResponseBody::boxed(ReadAhead::new(size, |feed| Box::pin(self.feed(feed))))
    }

    async fn feed(mut self, feed: Feed)
    where
        B: Send,
    {
        // What the client has no room for, which `max_response_size` bounds.
        let mut backlog = BytesMut::new();
        let frame_of = |backlog: &mut BytesMut| Some(Ok(Frame::data(backlog.split().freeze())));
        while let Some(copy) = &self.copy {
            // The last piece is kept back until the response is stored.
            if !copy.is_full() {
                // Any other frame ends the recording.
                backlog.extend(self.held.drain(..).flatten().flat_map(Frame::into_data));
            }
            tokio::select! {
                biased;
                room = feed.room(backlog.len()), if !backlog.is_empty() => {
                    feed.send(frame_of(&mut backlog), room);
                }
                () = poll_fn(|cx| self.poll_read(cx)) => {}
            }
            consume_budget().await;
        }
        if !backlog.is_empty() {
            feed.send_in_turn(frame_of(&mut backlog)).await;
        }
        while feed.send_in_turn(self.frame().await).await {}
    }

    /// Records the rest when no client reads it, and waits until it is stored.
    pub(crate) async fn finish(mut self)
    where
        B: Send,
    {
        while self.copy.is_some() {
            self.held.clear();
            poll_fn(|cx| self.poll_read(cx)).await;
            consume_budget().await;
        }
        if let Some(storing) = self.storing {
            let _ = storing.await;
        }
    }

    /// Moves one frame from the body to `held`, and copies its data.
    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(body) = &mut self.body else {
            return Poll::Ready(());
        };
        let frame = ready!(body.as_mut().poll_frame(cx));
        let mut trailers = None;
        match &frame {
            Some(Ok(frame)) => match frame.data_ref() {
                Some(data) if data.is_empty() && !body.is_end_stream() => {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Some(data) => self.copy = self.copy.take().and_then(|copy| copy.append(data)),
                None => trailers = frame.trailers_ref().cloned(),
            },
            Some(Err(_)) => self.copy = None,
            None => {}
        }
        if frame.is_none() || trailers.is_some() || body.is_end_stream() {
            self.body = None;
            self.storing = self.copy.take().and_then(|copy| copy.complete(trailers));
        }
        self.held.extend(frame);
        Poll::Ready(())
    }
}

/// What is left for the client once the recording is no longer running.
impl<B: Body<Data = Bytes, Error = Error>> Body for Recording<B> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        loop {
            if let Some(storing) = &mut this.storing {
                let _ = ready!(storing.poll_unpin(cx));
                this.storing = None;
            }
            if this.body.is_none() || !this.held.is_empty() {
                return Poll::Ready(this.held.pop_front());
            }
            ready!(this.poll_read(cx));
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_none() && self.held.is_empty() && self.storing.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let mut hint = self
            .body
            .as_ref()
            .map_or(SizeHint::with_exact(0), Body::size_hint);
        for frame in &self.held {
            // With an exact size, HTTP/1 could send neither trailers nor a sign of failure.
            let Some(data) = frame.as_ref().ok().and_then(Frame::data_ref) else {
                return SizeHint::default();
            };
            let with_data = |size: u64| size.saturating_add(data.len() as u64);
            if let Some(upper) = hint.upper() {
                hint.set_upper(with_data(upper));
            }
            hint.set_lower(with_data(hint.lower()));
        }
        hint
    }
}
