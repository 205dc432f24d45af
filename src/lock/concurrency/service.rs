//! Runs a request under a permit.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Body;
use tokio::time::Instant;
use tower_service::Service;

use super::layer::{ConcurrencyLayer, Config};
use crate::error::{BoxError, ErrorKind, Result};
use crate::lease::held::{FOREVER, Grant, LeaseGuard};
use crate::lock::request::{OnLoss, serve};
use crate::lock::semaphore::Semaphore;
use crate::lock::taken::{Demand, Taken};
use crate::middleware::{
    OnFailure, Rejection, RejectionKind, ResponseBody, ResponseFuture, await_keys, layer_service,
    pending_keys, take_ready,
};
use crate::naming::{Hiding, StoredKey};

/// Nobody knows when a permit will come free.
const RETRY_AFTER: Duration = Duration::from_secs(1);

layer_service!(
    /// The service of a [`ConcurrencyLayer`].
    ConcurrencyService,
    ConcurrencyLayer,
    check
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
        if let Some(keys) = pending_keys([&*config.key], &config.options, &mut parts) {
            return await_keys(self, keys, parts, body);
        }
        let key = (config.check().map_err(Rejection::from))
            .and_then(|()| config.key.extract_stored(&mut parts, Hiding::Named));
        let key = match key {
            Ok(key) => key,
            Err(missing) => return ResponseFuture::ready(config.options.reject(&parts, missing)),
        };
        let reserve = match &config.reserve {
            Some((permits, has_priority)) if !has_priority(&parts) => *permits,
            _ => 0,
        };
        let (layers, limit) = (&config.semaphore.layer_keys, config.semaphore.limit());
        let demand = Demand::Permit { limit, reserve };
        if Taken::note(&mut parts, layers, &key.name, demand) == Some(demand) {
            return ResponseFuture::inner(self.inner.call(Request::from_parts(parts, body)));
        }
        let limit = config.limit_from.as_ref().map(|look_up| look_up(&parts));
        let (recipient, config) = (config.options.recipient(&parts), Arc::clone(config));
        let mut inner = take_ready(&mut self.inner);
        let mut request = Request::from_parts(parts, body);
        ResponseFuture::boxed(async move {
            let reject =
                |rejection: Rejection| Ok(config.options.reject_later(&recipient, rejection));
            let guard = match admit(&config, &key, limit, reserve).await {
                Ok(Some(guard)) => guard,
                Ok(None) => {
                    Taken::forget_last(request.extensions_mut());
                    return Ok(inner.call(request).await?.map(ResponseBody::inner));
                }
                Err(rejection) => return reject(rejection),
            };
            // It makes no sense to cancel running requests while new ones are let through.
            let on_loss = match config.options.on_failure {
                Some(OnFailure::Refuse) => OnLoss::Cancel,
                _ => OnLoss::Continue,
            };
            let response = serve(guard, on_loss, inner, request, config.max_stall).await?;
            Ok(response.unwrap_or_else(|loss| config.options.overrule(&recipient, loss.into())))
        })
    }
}

/// `None` lets the request through without a permit.
async fn admit(
    config: &Config,
    key: &StoredKey,
    limit: Option<BoxFuture<'static, Result<Option<u32>>>>,
    reserve: u32,
) -> Result<Option<LeaseGuard>, Rejection> {
    let own_limit = match limit {
        Some(limit) => limit.await?.map(|it| config.semaphore.with_limit(it)),
        None => None,
    };
    let semaphore = own_limit.as_ref().unwrap_or(&config.semaphore);
    if semaphore.limit() <= reserve {
        return Err(over_the_limit());
    }
    let start = Instant::now();
    let taken = match &key.other_name {
        None => semaphore.take(&key.name, 1, reserve, config.max_wait).await,
        Some(clear) => {
            let names = [&key.name[..], clear];
            Box::pin(take_secret(semaphore, names, reserve, config.max_wait)).await
        }
    };
    let error = match taken {
        Ok(guard) => return Ok(Some(guard)),
        Err(error) => error,
    };
    // The last means that the reserve leaves nothing of the limit.
    if let ErrorKind::Busy | ErrorKind::Full | ErrorKind::InvalidInput = error.kind() {
        return Err(over_the_limit());
    }
    config.options.tolerate(error)?;
    if config.options.on_failure.is_some() {
        return Ok(None);
    }
    let limit = semaphore.limit().saturating_sub(reserve);
    let wait = config.max_wait.saturating_sub(start.elapsed());
    let permit = Box::pin(config.local.take(&key.name, limit, wait)).await;
    let permit = Box::new(permit.ok_or_else(over_the_limit)?);
    let grant = Grant::new(0, Instant::now(), FOREVER);
    let guard = semaphore.watchdog.start(grant, permit, FOREVER, FOREVER);
    Ok(Some(guard?))
}

/// Leaves room for the permits that are held under the secret in clear, and never writes that name.
async fn take_secret(
    semaphore: &Semaphore,
    [name, clear]: [&[u8]; 2],
    reserve: u32,
    wait: Duration,
) -> Result<LeaseGuard> {
    let start = Instant::now();
    let taking = semaphore.take(name, 1, reserve, wait);
    let (guard, in_clear) = tokio::join!(taking, semaphore.in_use_as(clear));
    let Ok(in_clear @ 1..) = in_clear else {
        return guard;
    };
    guard?.release().await?;
    let (reserve, wait) = (
        reserve.saturating_add(in_clear),
        wait.saturating_sub(start.elapsed()),
    );
    semaphore.take(name, 1, reserve, wait).await
}

fn over_the_limit() -> Rejection {
    let detail = "too many requests are in flight; try again when one has ended";
    Rejection::new(RejectionKind::RateLimited, detail).with_retry_after(RETRY_AFTER)
}
