//! The request body behind a layer that has to read it.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, LengthLimitError};

use crate::error::{BoxError, Error, ErrorKind, Result};

/// The request body that a service sees behind a layer that reads it: what was read, then the rest.
///
/// A hyper service names this type or is generic over its body, and takes its error as a [`BoxError`].
/// With the `axum08` feature it is axum's own `Body`, since `axum::middleware::from_fn` accepts no
/// other. Without it, it offers nothing that axum's lacks, so any crate may turn the feature on.
pub type RequestBody<B> = <B as PassOn>::Body;

/// Gives a [`RequestBody`] its type.
pub trait PassOn {
    /// What the inner service gets.
    type Body;
}

impl<B> PassOn for B {
    type Body = AnyBody;
}

#[cfg(feature = "axum08")]
type AnyBody = axum::body::Body;
#[cfg(not(feature = "axum08"))]
type AnyBody = super::stand_in::Body;

pub(crate) fn pass_on<B>(body: B) -> RequestBody<B>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    AnyBody::new(body)
}

/// A body whose start can be looked at without being used up.
pub(crate) struct PeekedBody<B> {
    read: Bytes,
    trailers: Option<Box<Frame<Bytes>>>,
    rest: Option<Pin<Box<B>>>,
}

impl<B> PeekedBody<B>
where
    B: Body<Data = Bytes>,
    B::Error: Into<BoxError>,
{
    pub(crate) fn new(body: B) -> Self {
        Self {
            read: Bytes::new(),
            trailers: None,
            rest: Some(Box::pin(body)),
        }
    }

    pub(crate) fn pass_on(self) -> RequestBody<B>
    where
        B: Send + 'static,
    {
        pass_on(self)
    }

    /// The whole content, or `None` if it is over `limit` bytes. Either way the body stays intact.
    pub(crate) async fn peek(&mut self, limit: usize) -> Result<Option<Bytes>> {
        self.peek_showing(limit, |_| ()).await
    }

    /// As [`peek`](Self::peek), and lets `show` see each piece as it comes.
    pub(crate) async fn peek_showing(
        &mut self,
        limit: usize,
        show: impl FnMut(Bytes),
    ) -> Result<Option<Bytes>> {
        // What is announced as too large is not waited for.
        let is_over = |read: usize, rest: &B| {
            rest.size_hint().lower().saturating_add(read as u64) > limit as u64
        };
        let content = self.read_until(is_over, show).await?;
        Ok((self.rest.is_none() && content.len() <= limit).then_some(content))
    }

    /// The first `length` bytes, or all if there are fewer. The body stays intact.
    pub(crate) async fn peek_start(&mut self, length: usize) -> Result<Bytes> {
        let content = self.read_until(|read, _| read >= length, |_| ()).await?;
        Ok(content.slice(..content.len().min(length)))
    }

    /// All that was read so far, by this call and by earlier ones. After an error the body has a
    /// gap, and must not reach a handler.
    async fn read_until(
        &mut self,
        is_enough: impl Fn(usize, &B) -> bool,
        mut show: impl FnMut(Bytes),
    ) -> Result<Bytes> {
        let mut content = Vec::from(std::mem::take(&mut self.read));
        while let Some(rest) = &mut self.rest
            && !is_enough(content.len(), rest)
        {
            match rest.frame().await.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => {
                    content.extend_from_slice(&data);
                    show(data);
                }
                // Polled again, tonic's body would go on with a stream that has failed.
                Some(Ok(Err(trailers))) => {
                    (self.trailers, self.rest) = (Some(Box::new(trailers)), None)
                }
                Some(Err(cause)) => return Err(unreadable(cause)),
                None => self.rest = None,
            }
        }
        self.read = content.into();
        Ok(self.read.clone())
    }
}

impl<B: Unpin> PeekedBody<B> {
    /// The part that the client has yet to send.
    pub(crate) fn unread(&mut self) -> Option<&mut B> {
        self.rest.as_deref_mut()
    }
}

/// `body` if it is a `B`, bare or behind our layers.
pub(super) fn find<B: Unpin + 'static>(body: &mut dyn Any) -> Option<&mut B> {
    if body.is::<B>() {
        body.downcast_mut()
    } else if body.is::<PeekedBody<B>>() {
        body.downcast_mut::<PeekedBody<B>>()?.unread()
    } else {
        let twice = body.downcast_mut::<PeekedBody<PeekedBody<B>>>()?;
        twice.unread()?.unread()
    }
}

fn unreadable(cause: impl Into<BoxError>) -> Error {
    let cause = cause.into();
    let outermost: &(dyn std::error::Error + 'static) = &*cause;
    let mut causes = std::iter::successors(Some(outermost), |cause| cause.source());
    // The limit of an outer layer, which a body without a declared length meets only here.
    let kind = if causes.any(|cause| cause.is::<LengthLimitError>()) {
        ErrorKind::TooLarge
    } else {
        ErrorKind::InvalidInput
    };
    Error::caused_by(kind, "cannot read the request body", cause)
}

impl<B> Body for PeekedBody<B>
where
    B: Body<Data = Bytes>,
{
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.get_mut();
        if !this.read.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut this.read)))));
        }
        match (this.trailers.take(), &mut this.rest) {
            (Some(trailers), _) => Poll::Ready(Some(Ok(*trailers))),
            (None, Some(rest)) => rest.as_mut().poll_frame(cx),
            (None, None) => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty()
            && self.trailers.is_none()
            && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let read = self.read.len() as u64;
        let rest = self.rest.as_ref();
        let rest = rest.map_or(SizeHint::with_exact(0), Body::size_hint);
        let mut hint = SizeHint::new();
        hint.set_lower(rest.lower().saturating_add(read));
        if let Some(upper) = rest.upper() {
            hint.set_upper(upper.saturating_add(read));
        }
        hint
    }
}
