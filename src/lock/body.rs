//! Holds a lock until a response ends, and releases it before the client can see that end.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;

use super::guard::LockGuard;
use crate::error::{BoxError, Error, Result};
use crate::middleware::{Protocol, Rejection, ResponseBody};

/// What a poll of a body gives. `None` is the end.
type Polled = Option<Result<Frame<Bytes>>>;

/// Fails if the lock turns out to be lost while the response can still be replaced.
pub(super) async fn release_at_end<B>(
    guard: LockGuard,
    response: Response<B>,
    is_head: bool,
) -> Result<Response<ResponseBody<B>>>
where
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    let (parts, body) = response.map(ResponseBody::inner).into_parts();
    let size = body.size_hint().exact();
    let length = declared_length(&parts.headers).or(size);
    if is_head || has_no_body(parts.status) || length == Some(0) || body.is_end_stream() {
        guard.finish().await?;
        return Ok(Response::from_parts(parts, body));
    }
    if guard.is_lost() {
        drop(body);
        return Err(guard.give_up().await);
    }
    // Most bodies are one piece that is ready. Those leave together with the head.
    let mut body = Box::pin(body);
    let first = size.and_then(|_| body.frame().now_or_never());
    if let Some(data) = data_of(&first).filter(|_| body.is_end_stream()) {
        let whole = ResponseBody::full(data.clone(), None);
        guard.finish().await?;
        return Ok(Response::from_parts(parts, whole));
    }
    let held = guard.held();
    let body = LockedBody {
        inner: Some(body),
        withheld: first,
        unsent: length,
        protocol: Protocol::of(&parts.headers),
        stage: Stage::Held {
            guard,
            lost: Box::pin(async move { held.lost().await }),
        },
    };
    Ok(Response::from_parts(parts, ResponseBody::boxed(body)))
}

fn declared_length(headers: &HeaderMap) -> Option<u64> {
    let length = headers.get(CONTENT_LENGTH)?.to_str().ok()?;
    length.trim().parse().ok()
}

fn has_no_body(status: StatusCode) -> bool {
    status.is_informational() || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
}

fn data_of(polled: &Option<Polled>) -> Option<&Bytes> {
    polled.as_ref()?.as_ref()?.as_ref().ok()?.data_ref()
}

struct LockedBody<B> {
    /// `None` once it has ended or was cancelled. It is first, to be dropped before the guard.
    inner: Option<Pin<Box<ResponseBody<B>>>>,
    /// Taken from `inner`, and not yet passed on.
    withheld: Option<Polled>,
    /// With a known length, the client sees the end in the last byte, before `inner` ends.
    unsent: Option<u64>,
    protocol: Protocol,
    stage: Stage,
}

enum Stage {
    Held {
        guard: LockGuard,
        lost: BoxFuture<'static, ()>,
    },
    Releasing(BoxFuture<'static, Result<()>>),
    Released,
}

impl<B> LockedBody<B>
where
    B: Body<Data = Bytes>,
    B::Error: Into<BoxError>,
{
    fn poll_inner(&mut self, cx: &mut Context<'_>) -> Poll<Polled> {
        let polled = match (self.withheld.take(), &mut self.inner) {
            (Some(polled), _) => polled,
            (None, Some(inner)) => ready!(inner.as_mut().poll_frame(cx)),
            (None, None) => None,
        };
        if !matches!(&polled, Some(Ok(frame)) if frame.is_data()) {
            self.inner = None;
        }
        Poll::Ready(polled)
    }

    fn is_last(&mut self, polled: &Polled) -> bool {
        if let (Some(Ok(frame)), Some(unsent)) = (polled, &mut self.unsent) {
            *unsent = unsent.saturating_sub(frame.data_ref().map_or(0, Bytes::len) as u64);
        }
        self.unsent == Some(0) || self.inner.as_ref().is_none_or(Body::is_end_stream)
    }

    fn start_release(&mut self) {
        if let Stage::Held { guard, .. } = std::mem::replace(&mut self.stage, Stage::Released) {
            self.stage = Stage::Releasing(Box::pin(guard.finish()));
        }
    }

    /// The status has gone out, so gRPC gets other trailers and HTTP a broken body.
    fn report(&self, loss: Error) -> Result<Frame<Bytes>> {
        if !self.protocol.is_grpc() {
            return Err(loss);
        }
        let rejection = Rejection::from(loss).for_protocol(self.protocol.clone());
        let mut trailers = rejection.to_response().into_parts().0.headers;
        trailers.remove(CONTENT_TYPE);
        Ok(Frame::trailers(trailers))
    }
}

impl<B> Body for LockedBody<B>
where
    B: Body<Data = Bytes>,
    B::Error: Into<BoxError>,
{
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        let this = self.get_mut();
        loop {
            match &mut this.stage {
                Stage::Held { guard, lost } => {
                    if guard.is_lost() || lost.as_mut().poll(cx).is_ready() {
                        this.inner = None;
                    } else {
                        let polled = ready!(this.poll_inner(cx));
                        if !this.is_last(&polled) {
                            return Poll::Ready(polled);
                        }
                        this.withheld = Some(polled);
                    }
                    this.start_release();
                }
                Stage::Releasing(release) => {
                    let released = ready!(release.as_mut().poll(cx));
                    this.stage = Stage::Released;
                    if let Err(loss) = released {
                        (this.inner, this.withheld) = (None, None);
                        return Poll::Ready(Some(this.report(loss)));
                    }
                }
                Stage::Released => return this.poll_inner(cx),
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.stage, Stage::Released)
            && self.withheld.is_none()
            && self.inner.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.inner.as_ref().map(Body::size_hint).unwrap_or_default();
        let withheld = data_of(&self.withheld).map_or(0, Bytes::len) as u64;
        let mut hint = SizeHint::new();
        hint.set_lower(rest.lower().saturating_add(withheld));
        if let Some(upper) = rest.upper() {
            hint.set_upper(upper.saturating_add(withheld));
        }
        hint
    }
}
