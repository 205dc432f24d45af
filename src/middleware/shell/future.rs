//! The response future of every layer.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderName, HeaderValue, Response};
use parking_lot::Mutex;
use pin_project_lite::pin_project;

use crate::middleware::body::response::ResponseBody;

pin_project! {
    /// The response future of every layer's service.
    pub struct ResponseFuture<F, B, E> {
        #[pin]
        kind: Kind<F, B, E>,
    }
}

pin_project! {
    #[project = KindProjection]
    enum Kind<F, B, E> {
        Inner { #[pin] future: F, headers: Vec<(HeaderName, HeaderValue)> },
        Ready { response: Option<Response<ResponseBody<B>>> },
        // The mutexes are never locked, and only make it `Sync`.
        Boxed { future: Mutex<BoxFuture<'static, Result<Response<ResponseBody<B>>, E>>> },
        Later { future: Mutex<BoxFuture<'static, ResponseFuture<F, B, E>>> },
    }
}

impl<F, B, E> ResponseFuture<F, B, E> {
    /// The inner service's response, unchanged.
    pub(crate) fn inner(future: F) -> Self {
        Self::inner_with(future, Vec::new())
    }

    /// The inner service's response, with `headers` appended.
    pub(crate) fn inner_with(future: F, headers: Vec<(HeaderName, HeaderValue)>) -> Self {
        Self {
            kind: Kind::Inner { future, headers },
        }
    }

    /// An answer for which the inner service was not called.
    pub(crate) fn ready(response: Response<ResponseBody<B>>) -> Self {
        let response = Some(response);
        Self {
            kind: Kind::Ready { response },
        }
    }

    /// Goes on as `future` decides. The box then need not hold the inner service's future.
    pub(crate) fn later(future: impl Future<Output = Self> + Send + 'static) -> Self {
        let future = Mutex::new(future.boxed());
        Self {
            kind: Kind::Later { future },
        }
    }

    pub(crate) fn boxed(
        future: impl Future<Output = Result<Response<ResponseBody<B>>, E>> + Send + 'static,
    ) -> Self {
        let future = Mutex::new(future.boxed());
        Self {
            kind: Kind::Boxed { future },
        }
    }
}

impl<F, B, E> Future for ResponseFuture<F, B, E>
where
    F: Future<Output = Result<Response<B>, E>>,
{
    type Output = Result<Response<ResponseBody<B>>, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.as_mut().project().kind.project() {
            KindProjection::Inner { future, headers } => {
                let mut response = ready!(future.poll(cx))?;
                for (name, value) in headers.drain(..) {
                    response.headers_mut().append(name, value);
                }
                Poll::Ready(Ok(response.map(ResponseBody::inner)))
            }
            KindProjection::Ready { response } => {
                response.take().map(Ok).map_or(Poll::Pending, Poll::Ready)
            }
            KindProjection::Boxed { future } => future.get_mut().poll_unpin(cx),
            KindProjection::Later { future } => {
                let next = ready!(future.get_mut().poll_unpin(cx));
                self.set(next);
                self.poll(cx)
            }
        }
    }
}

debug_fields!(ResponseFuture<F, B, E>, |_it|);
