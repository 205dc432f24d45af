//! The response body of every layer.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use pin_project_lite::pin_project;

use crate::error::{BoxError, Error, ErrorKind};

/// Work that must be done before the client sees a frame.
pub(crate) type Delay = Option<BoxFuture<'static, ()>>;

type Observe = dyn FnMut(&Frame<Bytes>) -> Delay + Send;

struct Observer {
    observe: Box<Observe>,
    delayed: Option<(BoxFuture<'static, ()>, Frame<Bytes>)>,
}

pin_project! {
    /// The response body of every layer: the inner service's, or one that the layer made.
    ///
    /// Frames, trailers and size hints pass through unchanged.
    pub struct ResponseBody<B> {
        #[pin]
        kind: Kind<B>,
    }
}

pin_project! {
    #[project = KindProjection]
    enum Kind<B> {
        Inner { #[pin] body: B, observer: Option<Box<Mutex<Observer>>> },
        Full { data: Bytes, trailers: Option<Box<HeaderMap>> },
        // The mutexes only make it `Sync`, which `BodyExt::boxed` asks of a body.
        Boxed { body: Mutex<Pin<Box<dyn Body<Data = Bytes, Error = Error> + Send>>> },
    }
}

impl<B> ResponseBody<B> {
    pub(crate) fn inner(body: B) -> Self {
        Self {
            kind: Kind::Inner {
                body,
                observer: None,
            },
        }
    }

    /// Shows each frame to `observer`, which is dropped when the body ends. Unlike
    /// [`boxed`](Self::boxed), it asks nothing of `B`.
    pub(crate) fn observed(
        body: B,
        observer: impl FnMut(&Frame<Bytes>) -> Delay + Send + 'static,
    ) -> Self {
        let observer = Some(Box::new(Mutex::new(Observer {
            observe: Box::new(observer),
            delayed: None,
        })));
        Self {
            kind: Kind::Inner { body, observer },
        }
    }

    pub(crate) fn full(data: Bytes, trailers: Option<HeaderMap>) -> Self {
        let trailers = trailers.map(Box::new);
        Self {
            kind: Kind::Full { data, trailers },
        }
    }

    pub(crate) fn from_bytes(data: Bytes) -> Self {
        Self::full(data, None)
    }

    /// A pattern's own body, usually around [`inner`](Self::inner).
    pub(crate) fn boxed(body: impl Body<Data = Bytes, Error = Error> + Send + 'static) -> Self {
        Self {
            kind: Kind::Boxed {
                body: Mutex::new(Box::pin(body)),
            },
        }
    }
}

impl Observer {
    fn poll<B: Body<Data = Bytes>>(
        &mut self,
        body: Pin<&mut B>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        if self.delayed.is_none() {
            let frame = match ready!(body.poll_frame(cx)) {
                Some(Ok(frame)) => frame,
                end => return Poll::Ready(end),
            };
            match (self.observe)(&frame) {
                Some(delay) => self.delayed = Some((delay, frame)),
                None => return Poll::Ready(Some(Ok(frame))),
            }
        }
        if let Some((delay, _)) = &mut self.delayed {
            ready!(delay.as_mut().poll(cx));
        }
        Poll::Ready(self.delayed.take().map(|(_, frame)| Ok(frame)))
    }
}

impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::full(Bytes::new(), None)
    }
}

impl<B> Body for ResponseBody<B>
where
    B: Body<Data = Bytes>,
    B::Error: Into<BoxError>,
{
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        match self.project().kind.project() {
            KindProjection::Inner { body, observer } => {
                let polled = match observer {
                    None => ready!(body.poll_frame(cx)),
                    Some(observer) => ready!(observer.get_mut().poll(body, cx)),
                };
                if !matches!(polled, Some(Ok(_))) {
                    *observer = None;
                }
                Poll::Ready(polled).map_err(|cause| {
                    Error::caused_by(ErrorKind::Application, "a body failed", cause)
                })
            }
            KindProjection::Full { data, trailers } => Poll::Ready(if data.is_empty() {
                trailers.take().map(|fields| Ok(Frame::trailers(*fields)))
            } else {
                Some(Ok(Frame::data(std::mem::take(data))))
            }),
            KindProjection::Boxed { body } => body.get_mut().as_mut().poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.kind {
            Kind::Inner { body, observer } => {
                body.is_end_stream()
                    && observer
                        .as_ref()
                        .is_none_or(|it| it.lock().delayed.is_none())
            }
            Kind::Full { data, trailers } => data.is_empty() && trailers.is_none(),
            Kind::Boxed { body } => body.lock().is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.kind {
            Kind::Inner { body, .. } => body.size_hint(),
            // With an exact size HTTP/1 would not chunk, and so could not send the trailers.
            Kind::Full {
                trailers: Some(_), ..
            } => SizeHint::default(),
            Kind::Full { data, .. } => SizeHint::with_exact(data.len() as u64),
            Kind::Boxed { body } => body.lock().size_hint(),
        }
    }
}

debug_fields!(ResponseBody<B>, |_it|);
