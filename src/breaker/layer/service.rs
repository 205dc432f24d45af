//! Applies the layer to a request.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use smallvec::SmallVec;
use tower_service::Service;

use super::builder::{BreakerLayer, Config};
use super::verdict::is_own_error;
use crate::breaker::{Admission, BreakerPermit};
use crate::client::KeyName;
use crate::error::BoxError;
use crate::middleware::{
    Rejection, RejectionKind, ResponseBody, ResponseFuture, Unhandled, await_keys, layer_service,
    pending_keys, take_ready,
};
use crate::naming::Hiding;

layer_service!(
    /// The service of a [`BreakerLayer`].
    BreakerService,
    BreakerLayer,
    check
);

impl<S, B, R> Service<Request<B>> for BreakerService<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send + 'static,
    B: Send + 'static,
    R: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ResponseBody<R>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, R, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let config = &self.layer.0;
        let (mut request, body) = request.into_parts();
        if let Some(keys) = pending_keys([&*config.key], &config.options, &mut request) {
            return await_keys(self, keys, request, body);
        }
        if config.options.skips(&request) {
            return ResponseFuture::inner(self.inner.call(Request::from_parts(request, body)));
        }
        let checked = self.layer.check().map_err(Rejection::from);
        let key =
            match checked.and_then(|()| config.key.extract_stored(&mut request, Hiding::Named)) {
                Ok(key) => config.breaker.fleet.records().key(&key.name),
                Err(rejection) => {
                    return ResponseFuture::ready(config.options.reject(&request, rejection));
                }
            };
        let passed = request.extensions.get_or_insert_default::<Passed>();
        if passed.0.contains(&key) {
            return ResponseFuture::inner(self.inner.call(Request::from_parts(request, body)));
        }
        passed.0.push(key.clone());

        let (config, mut inner) = (Arc::clone(config), take_ready(&mut self.inner));
        ResponseFuture::boxed(async move {
            let permit = match config.admit(&key).await {
                Ok(permit) => permit,
                Err(rejection) => return Ok(config.options.reject(&request, rejection)),
            };
            let unhandled = Unhandled::watch(&mut request.extensions);
            match (inner.call(Request::from_parts(request, body)).await, permit) {
                (Ok(response), Some(permit)) if !unhandled.is_in(response.extensions()) => {
                    Ok(config.judge(response, permit).await)
                }
                (Err(error), Some(permit)) if !is_own_error(&error) => {
                    permit.failure().await;
                    Err(error)
                }
                (uncounted, _) => Ok(uncounted?.map(ResponseBody::inner)),
            }
        })
    }
}

/// A request extension: the keys for which outer layers hold its permit. Were it to ask again, a
/// probe would be refused for being under way.
#[derive(Clone, Default)]
struct Passed(SmallVec<[KeyName; 1]>);

impl Config {
    /// `None` lets the request through without the breaker.
    async fn admit(&self, key: &KeyName) -> Result<Option<BreakerPermit>, Rejection> {
        if self.options.on_failure.is_some()
            && let Some(error) = self.breaker.fleet.outage().await
        {
            return self.options.tolerate(error).map(|()| None);
        }
        self.breaker.admit(key).await?.or_reject().map(Some)
    }
}

impl Admission {
    /// The permit, or else the 503 (`UNAVAILABLE`) with the time left. A handler of axum or tonic can
    /// return that with `?`.
    pub fn or_reject(self) -> Result<BreakerPermit, Rejection> {
        match self {
            Self::Permit(permit) => Ok(permit),
            Self::Wait(left) => {
                let detail = "the service keeps failing, so it is not called for now";
                Err(Rejection::new(RejectionKind::BreakerOpen, detail).with_retry_after(left))
            }
        }
    }
}
