//! Runs a request under its lock.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tokio::time::Instant;
use tower_service::Service;

use super::guard::LockGuard;
use super::layer::{Config, LockLayer};
use super::request::{OnLoss, serve};
use super::taken::{Demand, Taken};
use super::token::Mode;
use crate::error::{BoxError, ErrorKind, Result};
use crate::middleware::{
    Rejection, RejectionKind, ResponseBody, ResponseFuture, await_keys, layer_service,
    pending_keys, take_ready,
};
use crate::naming::{Hiding, Names, StoredKey};

layer_service!(
    /// The service of a [`LockLayer`].
    LockService,
    LockLayer,
    check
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
        if let Some(keys) = pending_keys([&*config.key], &config.options, &mut parts) {
            return await_keys(self, keys, parts, body);
        }
        let key = (config.check().map_err(Rejection::from))
            .and_then(|()| config.key.extract_stored(&mut parts, Hiding::Named));
        let key = match key {
            Ok(key) => key,
            Err(missing) => {
                return ResponseFuture::ready(config.options.reject(&parts, missing));
            }
        };
        let mode = match config.shared_if.iter().any(|is_shared| is_shared(&parts)) {
            true => Mode::Shared,
            false => Mode::Exclusive,
        };
        match Taken::note(
            &mut parts,
            &config.locker.layer_keys,
            &key.name,
            Demand::Lock(mode),
        ) {
            None => {}
            Some(Demand::Lock(Mode::Shared)) if mode == Mode::Exclusive => {
                let fix = "an outer `LockLayer` shares the lock that this one needs alone; \
                           give both the same `shared_if`";
                let mistake = Rejection::new(RejectionKind::Internal, fix);
                return ResponseFuture::ready(config.options.reject(&parts, mistake));
            }
            Some(_) => {
                return ResponseFuture::inner(self.inner.call(Request::from_parts(parts, body)));
            }
        }
        let (recipient, config) = (config.options.recipient(&parts), Arc::clone(config));
        let mut inner = take_ready(&mut self.inner);
        let mut request = Request::from_parts(parts, body);
        ResponseFuture::boxed(async move {
            let reject =
                |rejection: Rejection| Ok(config.options.reject_later(&recipient, rejection));
            let guard = match admit(&config, &key, mode).await {
                Ok(Some(guard)) => guard,
                Ok(None) => {
                    Taken::forget_last(request.extensions_mut());
                    return Ok(inner.call(request).await?.map(ResponseBody::inner));
                }
                Err(rejection) => return reject(rejection),
            };
            request.extensions_mut().insert(guard.held());
            let response = serve(
                guard.inner,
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
async fn admit(
    config: &Config,
    key: &StoredKey,
    mode: Mode,
) -> Result<Option<LockGuard>, Rejection> {
    let taken = match &key.other_name {
        None => config.locker.take_one(&key.name, mode, config.wait).await,
        Some(clear) => Box::pin(take_secret(config, &key.name, clear, mode)).await,
    };
    match taken {
        Ok(guard) => Ok(Some(guard)),
        Err(error) if matches!(error.kind(), ErrorKind::Busy | ErrorKind::Full) => {
            Err(error.into())
        }
        Err(error) => config.options.tolerate(error).map(|()| None),
    }
}

/// Also waits for a locker that holds the secret in clear, and otherwise never writes that name.
async fn take_secret(config: &Config, name: &[u8], clear: &[u8], mode: Mode) -> Result<LockGuard> {
    let (locker, start) = (&config.locker, Instant::now());
    let taking = locker.take_one(name, mode, config.wait);
    let (guard, is_held_in_clear) = tokio::join!(taking, locker.is_held(clear));
    if !is_held_in_clear {
        return guard;
    }
    guard?.release().await?;
    let mut names = Names::from_iter([name.to_vec(), clear.to_vec()]);
    names.sort_unstable();
    let wait = config.wait.saturating_sub(start.elapsed());
    locker.take_all(names, name, mode, wait).await
}
