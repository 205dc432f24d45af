//! Limits how long a slow client can keep a request waiting.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::time::Instant;

use super::request::find;
use crate::error::{BoxError, Error, ErrorKind};
use crate::middleware::protocol::grpc::Messages;
use crate::runtime::{Sleep, sleep};

/// A client that is slower than this falls behind.
const MIN_BYTES_PER_SECOND: u64 = 8 * 1024;

/// How much longer a client may be waited for. Waiting spends it, and bytes earn it back, so
/// sending a byte now and then is no better than sending none.
pub(crate) struct StallBudget {
    limit: Duration,
    left: Duration,
}

impl StallBudget {
    pub(crate) fn new(limit: Duration) -> Self {
        Self { limit, left: limit }
    }

    pub(crate) fn left(&self) -> Duration {
        self.left
    }

    pub(crate) fn note(&mut self, waited: Duration, bytes: usize) {
        let earned = (bytes as u64).saturating_mul(1_000_000) / MIN_BYTES_PER_SECOND;
        let left = self.left.saturating_sub(waited);
        self.left = (left.saturating_add(Duration::from_micros(earned))).min(self.limit);
    }
}

/// The terms on which a request body is waited for.
pub(crate) struct StallLimit {
    pub(crate) limit: Duration,
    pub(crate) is_grpc: bool,
    /// Asked when the time is up. False lets the client take as long as it likes.
    pub(crate) applies: Box<dyn Fn() -> bool + Send>,
}

/// Makes a request body of axum or tonic fail once its client stalls. Others are left as they are.
pub(crate) fn limit_stalls(body: &mut dyn Any, mut limit: impl FnMut() -> StallLimit) {
    #[cfg(feature = "axum08")]
    limit_as(body, &mut limit, axum::body::Body::new);
    #[cfg(feature = "tonic014")]
    limit_as(body, &mut limit, tonic::body::Body::new);
    let _ = (body, &mut limit);
}

/// A layer must pass on the type of body that it got, so this needs a `B` that can `wrap` another.
fn limit_as<B>(
    body: &mut dyn Any,
    limit: &mut impl FnMut() -> StallLimit,
    wrap: fn(StallLimited<B>) -> B,
) where
    B: Body<Data = Bytes> + Default + Unpin + 'static,
{
    if let Some(body) = find::<B>(body).filter(|body| !body.is_end_stream()) {
        let limit = limit();
        *body = wrap(StallLimited {
            inner: std::mem::take(body),
            budget: StallBudget::new(limit.limit),
            messages: limit.is_grpc.then(Messages::default),
            applies: limit.applies,
            waiting: None,
        });
    }
}

struct StallLimited<B> {
    inner: B,
    budget: StallBudget,
    messages: Option<Messages>,
    applies: Box<dyn Fn() -> bool + Send>,
    waiting: Option<(Instant, Pin<Box<Sleep>>)>,
}

impl<B> Body for StallLimited<B>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let Poll::Ready(polled) = Pin::new(&mut this.inner).poll_frame(cx) else {
            let start = || (Instant::now(), Box::pin(sleep(this.budget.left())));
            ready!(this.waiting.get_or_insert_with(start).1.as_mut().poll(cx));
            if !(this.applies)() {
                return Poll::Pending;
            }
            let message = "the request body came too slowly";
            return Poll::Ready(Some(Err(
                Error::new(ErrorKind::InvalidInput, message).into()
            )));
        };
        let waited = this.waiting.take().map(|(since, _)| since.elapsed());
        if let Some(Ok(frame)) = &polled
            && let Some(data) = frame.data_ref()
        {
            // A stream of small messages is slow by design.
            let ends_message = this.messages.as_mut().is_some_and(|it| it.read(data));
            let bytes = if ends_message { usize::MAX } else { data.len() };
            this.budget.note(waited.unwrap_or_default(), bytes);
        }
        Poll::Ready(polled.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trickle_spends_the_budget_and_a_steady_flow_does_not() {
        let (limit, second) = (Duration::from_secs(5), Duration::from_secs(1));
        let (mut trickle, mut flow) = (StallBudget::new(limit), StallBudget::new(limit));
        trickle.note(Duration::ZERO, 1 << 30);
        for _ in 0..5 {
            trickle.note(second, 1);
            flow.note(second, 8 * 1024);
        }
        assert!(trickle.left() < Duration::from_millis(1));
        assert_eq!(flow.left(), limit);
    }
}
