//! Runs a request under a permit.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Body;
use tower_service::Service;

use super::layer::{ConcurrencyLayer, Config};
use crate::error::{BoxError, ErrorKind, Result};
use crate::lease::held::LeaseGuard;
use crate::lock::request::{OnLoss, serve};
use crate::middleware::{
    OnFailure, Rejection, RejectionKind, ResponseBody, ResponseFuture, await_keys, layer_service,
    pending_keys, take_ready,
};

/// Nobody knows when a permit will come free.
const RETRY_AFTER: Duration = Duration::from_secs(1);

layer_service!(
    /// The service of a [`ConcurrencyLayer`].
    ConcurrencyService,
    ConcurrencyLayer
);

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for ConcurrencyService<S>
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
            Err(missing) => return ResponseFuture::ready(config.options.reject(&parts, missing)),
        };
        let limit = config.limit_from.as_ref().map(|look_up| look_up(&parts));
        let reserve = match &config.reserve {
            Some((permits, has_priority)) if !has_priority(&parts) => *permits,
            _ => 0,
        };
        let (recipient, config) = (config.options.recipient(&parts), Arc::clone(config));
        let mut inner = take_ready(&mut self.inner);
        let request = Request::from_parts(parts, body);
        ResponseFuture::boxed(async move {
            let reject =
                |rejection: Rejection| Ok(config.options.reject_later(&recipient, rejection));
            let guard = match admit(&config, &key, limit, reserve).await {
                Ok(Some(guard)) => guard,
                Ok(None) => return Ok(inner.call(request).await?.map(ResponseBody::inner)),
                Err(rejection) => return reject(rejection),
            };
            // It makes no sense to cancel running requests while new ones are let through.
            let on_loss = match config.options.on_failure {
                Some(OnFailure::Allow) => OnLoss::Continue,
                _ => OnLoss::Cancel,
            };
            let response = serve(guard, on_loss, inner, request, config.max_stall).await?;
            Ok(response.unwrap_or_else(|loss| config.options.overrule(&recipient, loss.into())))
        })
    }
}

/// `None` lets the request through without a permit.
async fn admit(
    config: &Config,
    key: &[u8],
    limit: Option<BoxFuture<'static, Result<Option<u32>>>>,
    reserve: u32,
) -> Result<Option<LeaseGuard>, Rejection> {
    // Only a failure of Redis is for `on_failure` to decide.
    config.check()?;
    let own_limit = match limit {
        Some(limit) => limit.await?.map(|it| config.semaphore.with_limit(it)),
        None => None,
    };
    let semaphore = own_limit.as_ref().unwrap_or(&config.semaphore);
    if semaphore.limit() <= reserve {
        return Err(over_the_limit());
    }
    match semaphore.take(key, 1, reserve, config.max_wait).await {
        Ok(guard) => Ok(Some(guard)),
        Err(error) => match error.kind() {
            // The last means that the limit fell to the reserve while the request waited.
            ErrorKind::Busy | ErrorKind::Full | ErrorKind::InvalidInput => Err(over_the_limit()),
            _ => config.options.tolerate(error).map(|()| None),
        },
    }
}

fn over_the_limit() -> Rejection {
    let detail = "too many requests are in flight; try again when one has ended";
    Rejection::new(RejectionKind::RateLimited, detail).with_retry_after(RETRY_AFTER)
}
