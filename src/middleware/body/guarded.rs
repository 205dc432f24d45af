//! Retains a guard until a response ends, and releases it before the client can see that end.

use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, Response, StatusCode};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use tokio::time::Instant;
use tracing::Instrument;

use super::read_ahead::{Feed, Polled, ReadAhead, data_of, length_of};
use super::response::ResponseBody;
use super::stall::StallBudget;
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::middleware::protocol::grpc::Protocol;
use crate::middleware::rejection::Rejection;
use crate::runtime::timeout;

/// What a response retains, such as a lock, a permit or a cost that is yet to be settled.
///
/// When the client disconnects or the body panics, the body is dropped and then the guard, without
/// a call of [`release`](Self::release).
pub(crate) trait BodyGuard: Send + Sync + 'static {
    /// Runs `work`, or cancels it and fails once the guard is lost.
    fn while_held<T>(
        &self,
        work: impl Future<Output = T> + Send,
    ) -> impl Future<Output = Result<T>> + Send {
        work.map(Ok)
    }

    /// Called when the body has ended, failed or been cut short. An error fails the response.
    fn release(self) -> impl Future<Output = Result<()>> + Send;
}

/// Fails if the guard does so while the response can still be replaced.
///
/// A client that stalls for `max_stall` has its response cut short. `Duration::MAX` is no limit.
pub(crate) async fn release_at_end<B>(
    guard: impl BodyGuard,
    response: Response<B>,
    is_head: bool,
    max_stall: Duration,
) -> Result<Response<ResponseBody<B>>>
where
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    let (parts, body) = response.map(ResponseBody::inner).into_parts();
    let size = body.size_hint().exact();
    let length = declared_length(&parts.headers).or(size);
    if is_head || has_no_body(parts.status) || length == Some(0) || body.is_end_stream() {
        guard.release().await?;
        return Ok(Response::from_parts(parts, body));
    }
    if let Err(loss) = guard.while_held(async {}).await {
        drop(body);
        return guard.release().await.and(Err(loss));
    }
    // Most bodies are one piece that is ready. Those leave together with the head.
    let mut body = Box::pin(body);
    let first = size.and_then(|_| body.frame().now_or_never());
    if let Some(data) = first.as_ref().and_then(data_of)
        && body.is_end_stream()
    {
        let whole = ResponseBody::full(data.clone(), None);
        guard.release().await?;
        return Ok(Response::from_parts(parts, whole));
    }
    let protocol = Protocol::of(&parts.headers);
    let body = ReadAhead::new(size, |feed| {
        let reader = Reader {
            body: Some(body),
            first,
            unread: length,
            budget: StallBudget::new(max_stall),
            feed,
        };
        Box::pin(Guarded { reader, guard }.run(protocol).in_current_span())
    });
    Ok(Response::from_parts(parts, ResponseBody::boxed(body)))
}

fn declared_length(headers: &HeaderMap) -> Option<u64> {
    let length = headers.get(CONTENT_LENGTH)?.to_str().ok()?;
    length.trim().parse().ok()
}

fn has_no_body(status: StatusCode) -> bool {
    status.is_informational() || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
}

struct Guarded<B, G> {
    /// It is first, so that the body is dropped before the guard.
    reader: Reader<B>,
    guard: G,
}

struct Reader<B> {
    /// `None` once it has ended.
    body: Option<Pin<Box<ResponseBody<B>>>>,
    /// Taken from `body` already.
    first: Option<Polled>,
    /// With a known length, the client sees the end in the last byte, before `body` ends.
    unread: Option<u64>,
    budget: StallBudget,
    feed: Feed,
}

impl<B, G: BodyGuard> Guarded<B, G>
where
    B: Body<Data = Bytes> + Send,
    B::Error: Into<BoxError>,
{
    async fn run(mut self, protocol: Protocol) {
        let reader = &mut self.reader;
        let last = self.guard.while_held(reader.pass_on_all_but_last()).await;
        let last = last.and_then(|last| last);
        let mut body = reader.body.take().filter(|_| last.is_ok());
        let mut polled = match self.guard.release().await.and(last) {
            Ok(last) => last,
            Err(error) => Some(report(error, protocol)),
        };
        // Trailers can follow the last byte of a known length.
        while data_of(&polled).is_some() {
            reader.feed.send_in_turn(polled).await;
            polled = next(&mut body).await;
        }
        reader.feed.send_in_turn(polled).await;
    }
}

impl<B> Reader<B>
where
    B: Body<Data = Bytes> + Send,
    B::Error: Into<BoxError>,
{
    /// Gives what would show the client the end. Fails if the client stalls.
    async fn pass_on_all_but_last(&mut self) -> Result<Polled> {
        loop {
            let polled = match self.first.take() {
                Some(first) => first,
                None => next(&mut self.body).await,
            };
            let size = length_of(&polled);
            self.unread = self.unread.map(|left| left.saturating_sub(size as u64));
            if data_of(&polled).is_none() || self.body.as_ref().is_some_and(Body::is_end_stream) {
                self.body = None;
            }
            if self.body.is_none() || self.unread == Some(0) {
                return Ok(polled);
            }
            let start = Instant::now();
            let room = self.feed.room(size);
            let room = timeout(self.budget.left(), room).await.map_err(|_| {
                let message = "the client read too slowly, so the response is cut short";
                Error::new(ErrorKind::Lost, message)
            })?;
            self.budget.note(start.elapsed(), size);
            self.feed.send(polled, room);
        }
    }
}

async fn next<B>(body: &mut Option<Pin<Box<ResponseBody<B>>>>) -> Polled
where
    B: Body<Data = Bytes> + Send,
    B::Error: Into<BoxError>,
{
    body.as_mut()?.frame().await
}

/// The status has gone out, so gRPC gets other trailers and HTTP a broken body.
fn report(loss: Error, protocol: Protocol) -> Result<Frame<Bytes>> {
    if !protocol.is_grpc() {
        return Err(loss);
    }
    let rejection = Rejection::from(loss).for_protocol(protocol);
    let mut trailers = rejection.to_response().into_parts().0.headers;
    trailers.remove(CONTENT_TYPE);
    Ok(Frame::trailers(trailers))
}
