//! A response body that a task of its own reads, ahead of the client.
//!
//! A server polls a body only while its client reads. Whatever waits for the end of a body, such as
//! the release of a lock or the other requests for a cache entry, must not depend on that.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body::{Body, Frame, SizeHint};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Error, ErrorKind, Result};

/// How many bytes are read ahead of the client.
const READ_AHEAD: usize = 1 << 20;

/// Counted for each frame, so that tiny ones are bounded too.
const FRAME_OVERHEAD: usize = 128;

/// What a poll of a body gives. Anything but data is its end.
pub(crate) type Polled = Option<Result<Frame<Bytes>>>;

/// A frame's share of the buffer.
type Room = Option<OwnedSemaphorePermit>;

/// The task's end of the buffer.
pub(crate) struct Feed {
    sender: mpsc::UnboundedSender<(Polled, Room)>,
    room: Arc<Semaphore>,
}

impl Feed {
    /// Waits until the client has left room for `size` bytes.
    pub(crate) async fn room(&self, size: usize) -> Room {
        let needed = size.saturating_add(FRAME_OVERHEAD).min(READ_AHEAD) as u32;
        Arc::clone(&self.room).acquire_many_owned(needed).await.ok()
    }

    pub(crate) fn send(&self, polled: Polled, room: Room) {
        let _ = self.sender.send((polled, room));
    }

    /// Data waits for room. Says whether more may follow.
    pub(crate) async fn send_in_turn(&self, polled: Polled) -> bool {
        let Some(size) = data_of(&polled).map(Bytes::len) else {
            self.send(polled, None);
            return false;
        };
        self.send(polled, self.room(size).await);
        true
    }
}

/// The client's end of the buffer. Dropping it cancels the task.
pub(crate) struct ReadAhead {
    frames: mpsc::UnboundedReceiver<(Polled, Room)>,
    unsent: Option<u64>,
    has_ended: bool,
    _reading: AbortOnDropHandle<()>,
}

impl ReadAhead {
    /// `size` is that of the whole content, if it is known.
    pub(crate) fn new(
        size: Option<u64>,
        read: impl FnOnce(Feed) -> BoxFuture<'static, ()>,
    ) -> Self {
        let (sender, frames) = mpsc::unbounded_channel();
        let room = Arc::new(Semaphore::new(READ_AHEAD));
        Self {
            frames,
            unsent: size,
            has_ended: false,
            _reading: AbortOnDropHandle::new(tokio::spawn(read(Feed { sender, room }))),
        }
    }
}

impl Body for ReadAhead {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        let panicked = || Error::new(ErrorKind::Application, "a body panicked");
        let buffered = ready!(self.frames.poll_recv(cx));
        let polled = buffered.map_or_else(|| Some(Err(panicked())), |(polled, _room)| polled);
        self.has_ended = data_of(&polled).is_none();
        let size = length_of(&polled) as u64;
        self.unsent = self.unsent.map(|left| left.saturating_sub(size));
        Poll::Ready(polled)
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended
    }

    fn size_hint(&self) -> SizeHint {
        self.unsent.map(SizeHint::with_exact).unwrap_or_default()
    }
}

pub(crate) fn data_of(polled: &Polled) -> Option<&Bytes> {
    polled.as_ref()?.as_ref().ok()?.data_ref()
}

pub(crate) fn length_of(polled: &Polled) -> usize {
    data_of(polled).map_or(0, Bytes::len)
}
