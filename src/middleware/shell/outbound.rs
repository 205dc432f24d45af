//! Makes layers fail with an error where they wrap a client.

use std::pin::Pin;
use std::task::{Context, Poll};

use http::request::Parts;
use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use crate::error::BoxError;
use crate::middleware::rejection::Rejection;

/// Turns the refusals of the layers inside it into errors, for layers that wrap a client such as
/// hyper's or a tonic `Channel`. A made-up 429 or 503 would pass for the upstream's own.
///
/// The error is a [`Rejection`]. With the `tonic014` feature, a gRPC call gets a `Status` of the
/// rejection's code, whose `source()` is the rejection.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct OutboundLayer;

impl OutboundLayer {
    /// The layer, which goes outside those whose refusals it turns into errors.
    pub fn new() -> Self {
        Self
    }
}

impl<S> Layer<S> for OutboundLayer {
    type Service = OutboundService<S>;

    fn layer(&self, inner: S) -> OutboundService<S> {
        OutboundService { inner }
    }
}

/// The service of an [`OutboundLayer`].
#[derive(Clone, Debug)]
pub struct OutboundService<S> {
    inner: S,
}

impl<S> OutboundService<S> {
    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service, without the layer.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S, B, R> Service<Request<B>> for OutboundService<S>
where
    S: Service<Request<B>, Response = Response<R>>,
    S::Error: Into<BoxError>,
    S::Future: Send + 'static,
{
    type Response = Response<R>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Response<R>, BoxError>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        request.extensions_mut().insert(Outbound);
        let response = self.inner.call(request);
        Box::pin(async move {
            let mut response = response.await.map_err(Into::into)?;
            match response.extensions_mut().remove::<Rejection>() {
                Some(rejection) => Err(error_of(rejection)),
                None => Ok(response),
            }
        })
    }
}

#[derive(Clone)]
struct Outbound;

/// Whether the request is on its way to another server.
pub(crate) fn is_outbound(request: &Parts) -> bool {
    request.extensions.get::<Outbound>().is_some()
}

fn error_of(rejection: Rejection) -> BoxError {
    #[cfg(feature = "tonic014")]
    if rejection.is_grpc() {
        return tonic::Status::from(rejection).into();
    }
    rejection.into()
}
