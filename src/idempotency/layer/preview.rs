//! Lets a client follow a slow response while it is being recorded.
//!
//! The client gets the head and the data as they come. The end waits for the record, so a repeat
//! that follows a whole response is always a replay.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future, stream};
use http::Response;
use http::header::CONTENT_LENGTH;
use http::response::Parts;
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyStream, StreamBody};
use tokio::sync::{mpsc, oneshot};

use crate::error::{BoxError, Error, ErrorKind};
use crate::middleware::{Rejection, ResponseBody};
use crate::runtime::sleep;

/// A response that is recorded within this time leaves in one piece, and can still be replaced.
const PATIENCE: Duration = Duration::from_millis(100);

/// The run's end.
pub(super) struct Preview(oneshot::Sender<Begun>);

/// A response of unknown length. Its data is bounded by what the run records.
pub(super) struct Begun {
    head: Parts,
    data: mpsc::UnboundedReceiver<Bytes>,
}

impl Preview {
    /// The future ends only for a response that is slow.
    pub(super) fn new() -> (Self, impl Future<Output = Begun>) {
        let (sender, begun) = oneshot::channel();
        let slow = async {
            let Ok(begun) = begun.await else {
                return future::pending().await;
            };
            sleep(PATIENCE).await;
            begun
        };
        (Self(sender), slow)
    }

    /// Gives what takes the response's data.
    pub(super) fn begin(self, head: &Parts, size: &SizeHint) -> impl FnMut(Bytes) + use<> {
        // With a length, the client would have its whole response before the record is made.
        let has_length = size.exact().is_some() || head.headers.contains_key(CONTENT_LENGTH);
        let is_stream = !has_length && head.extensions.get::<Rejection>().is_none();
        let sender = is_stream.then(|| {
            let (head, (sender, data)) = (head.clone(), mpsc::unbounded_channel());
            let _ = self.0.send(Begun { head, data });
            sender
        });
        move |data| drop(sender.as_ref().map(|sender| sender.send(data)))
    }
}

impl Begun {
    /// `whole` gives the body once the run is over, unless that was interrupted.
    pub(super) fn follow<B>(
        mut self,
        whole: impl Future<Output = Option<ResponseBody<B>>> + Send + 'static,
    ) -> Response<ResponseBody<B>>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let sent = Arc::<AtomicUsize>::default();
        let counter = Arc::clone(&sent);
        let shown = stream::poll_fn(move |cx| self.data.poll_recv(cx)).map(move |data| {
            counter.fetch_add(data.len(), Relaxed);
            Ok(Frame::data(data))
        });
        let rest = whole.map(move |whole| match whole {
            // All that was recorded is in its first frame.
            Some(whole) => (BodyStream::new(whole).skip(sent.load(Relaxed).min(1))).left_stream(),
            None => {
                let error = Error::new(ErrorKind::Application, "the response was interrupted");
                stream::once(future::err(error)).right_stream()
            }
        });
        let frames = shown.chain(rest.flatten_stream());
        Response::from_parts(self.head, ResponseBody::boxed(StreamBody::new(frames)))
    }
}
