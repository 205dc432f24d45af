//! Runs a request under its lock.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_service::Service;

use super::guard::LockGuard;
use super::layer::{Config, LockLayer};
use super::request::{OnLoss, serve};
use super::token::Mode;
use crate::error::{BoxError, ErrorKind};
use crate::middleware::{
    Rejection, ResponseBody, ResponseFuture, await_keys, layer_service, pending_keys, take_ready,
};

layer_service!(
    /// The service of a [`LockLayer`].
    LockService,
    LockLayer
);

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for LockService<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    ReqBody: Send + 'static,
    ResBody: Body<Data = Bytes> + Send + 'static,
    ResBody::Error: Into<BoxError>,
{
    type Response = Response<ResponseBody<ResBody>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, ResBody, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let (mut parts, body) = request.into_parts();
        let config = &self.layer.0;
        if config.options.skips(&parts) {
            return ResponseFuture::inner(self.inner.call(Request::from_parts(parts, body)));
        }
        if let Some(keys) = pending_keys([&config.key], &config.options, &mut parts) {
            return await_keys(self, keys, parts, body);
        }
        let key = match config.key.extract(&mut parts) {
            Ok(key) => key,
            Err(missing) => {
                return ResponseFuture::ready(config.options.reject(&parts, missing));
            }
        };
        let mode = match &config.shared_if {
            Some(is_shared) if is_shared(&parts) => Mode::Shared,
            _ => Mode::Exclusive,
        };
        let (recipient, config) = (config.options.recipient(&parts), Arc::clone(config));
        let mut inner = take_ready(&mut self.inner);
        let mut request = Request::from_parts(parts, body);
        ResponseFuture::boxed(async move {
            let reject =
                |rejection: Rejection| Ok(config.options.reject_later(&recipient, rejection));
            let guard = match admit(&config, &key, mode).await {
                Ok(Some(guard)) => guard,
                Ok(None) => return Ok(inner.call(request).await?.map(ResponseBody::inner)),
                Err(rejection) => return reject(rejection),
            };
            request.extensions_mut().insert(guard.held());
            let response = serve(
                guard.into_inner(),
                OnLoss::Cancel,
                inner,
                request,
                config.max_stall,
            )
            .await?;
            Ok(response.unwrap_or_else(|loss| config.options.overrule(&recipient, loss.into())))
        })
    }
}

/// `None` lets the request through without a lock.
async fn admit(config: &Config, key: &[u8], mode: Mode) -> Result<Option<LockGuard>, Rejection> {
    // Only a failure of Redis is for `on_failure` to decide.
    config.check()?;
    match config.locker.take(key, mode, config.wait).await {
        Ok(guard) => Ok(Some(guard)),
        Err(error) if matches!(error.kind(), ErrorKind::Busy | ErrorKind::Full) => {
            Err(error.into())
        }
        Err(error) => config.options.tolerate(error).map(|()| None),
    }
}
