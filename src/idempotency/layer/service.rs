//! The service that [`IdempotencyLayer`] makes.

use std::convert::Infallible;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryFutureExt;
use http::request::Parts;
use http::{Method, Request, Response};
use http_body::Body;
use tokio::sync::oneshot;
use tower_service::Service;
use tracing::Instrument;

use super::options::IdempotencyLayer;
use super::preview::Preview;
use super::run::run_once;
use crate::error::{BoxError, Error};
use crate::idempotency::config::Config;
use crate::idempotency::key::{self, IdempotencyKey};
use crate::idempotency::payload::Payload;
use crate::idempotency::records::claim::Claim;
use crate::middleware::{
    Holds, PeekedBody, Rejection, RejectionKind, RequestBody, ResponseBody, ResponseFuture,
    Unhandled, await_keys, layer_service, pass_on, pending_keys, take_ready,
};
use crate::runtime::sleep;
use crate::shutdown::Owner;

layer_service!(
    /// The service that [`IdempotencyLayer`] makes.
    IdempotencyService,
    IdempotencyLayer,
    check
);

impl<S, ReqBody, ResBody, F, E> Service<Request<ReqBody>> for IdempotencyService<S>
where
    S: Service<Request<RequestBody<ReqBody>>, Response = Response<ResBody>, Future = F, Error = E>,
    S: Clone + Send + 'static,
    F: Future<Output = Result<Response<ResBody>, E>> + Send + 'static,
    E: Send + 'static,
    ReqBody: Body<Data = Bytes> + Send + 'static,
    ReqBody::Error: Into<BoxError>,
    ResBody: Body<Data = Bytes> + Send + 'static,
    ResBody::Error: Into<BoxError>,
{
    type Response = Response<ResponseBody<ResBody>>;
    type Error = E;
    type Future = ResponseFuture<F, ResBody, E>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), E>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let config = &self.layer.config;
        let (mut parts, body) = request.into_parts();
        let scope =
            Some(&config.scope).filter(|_| !parts.method.is_safe() && has_key(config, &parts));
        if let Some(keys) = pending_keys(scope, &config.options, &mut parts) {
            return await_keys(self, keys, parts, body);
        }
        let key = match find_key(config, &mut parts) {
            Ok(Some(key)) => key,
            Ok(None) => {
                let request = Request::from_parts(parts, pass_on(body));
                return ResponseFuture::inner(self.inner.call(request));
            }
            Err(rejection) => return ResponseFuture::ready(invalid(config, &parts, rejection)),
        };
        let (config, mut inner) = (Arc::clone(config), take_ready(&mut self.inner));
        ResponseFuture::boxed(async move {
            let mut body = PeekedBody::new(body);
            let content = match read_content(&config, &mut body).await {
                Ok(content) => content,
                Err(rejection) => return Ok(invalid(&config, &parts, rejection)),
            };
            let recipient = config.options.recipient(&parts);
            let claim = Claim {
                key: config.keyspace.key(key.scoped()),
                owner: config.redis.unique_token(),
                payload: Payload::of(&config, &parts, &content),
            };
            parts.extensions.insert(key);
            let unhandled = Unhandled::watch(&mut parts.extensions);

            // The server drops this future when the client disconnects. The task goes on, and keeps
            // the locks of outer layers.
            let (connected, disconnect) = oneshot::channel();
            let lost = Holds::retain(&parts.extensions);
            let cancellation = cancellation(lost, disconnect, config.max_detached);
            #[cfg(feature = "session")]
            let session = parts.extensions.get::<crate::Session>().cloned();
            let request = Request::from_parts(parts, body.pass_on());
            let handler = async move { inner.call(request).await };
            let handler = handler.map_ok(|response| response.map(ResponseBody::inner));
            #[cfg(feature = "session")]
            let handler = crate::session::saving_after(session, recipient.clone(), handler);
            let (preview, slow) = Preview::new();
            let run = run_once(
                Arc::clone(&config),
                recipient.clone(),
                claim,
                unhandled,
                preview,
                handler,
                cancellation,
            );
            let work = config.redis.tracker().begin(Owner::Idempotency);
            let run = async move {
                let _work = work;
                run.await
            };
            let mut run = tokio::spawn(run.in_current_span());
            let ended = tokio::select! {
                biased;
                ended = &mut run => ended,
                begun = slow => return Ok(begun.follow(async move {
                    let (response, _connected) = (run.await.ok()?.ok()?, connected);
                    let is_replaced = response.extensions().get::<Rejection>().is_some();
                    (!is_replaced).then(|| response.into_body())
                })),
            };
            match ended {
                Ok(result) => result,
                Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
                Err(_) => {
                    let detail = "the server is shutting down";
                    let rejection = Rejection::new(RejectionKind::Unavailable, detail);
                    Ok(config.options.overrule(&recipient, rejection))
                }
            }
        })
    }
}

/// Ends when the handler has to stop: an outer lock is lost, or the client has long been gone.
async fn cancellation(
    lost: impl Future<Output = Error>,
    disconnect: oneshot::Receiver<Infallible>,
    max_detached: Duration,
) -> Rejection {
    let overdue = async {
        let _ = disconnect.await;
        sleep(max_detached).await;
    };
    tokio::select! {
        biased;
        loss = lost => loss.into(),
        () = overdue => {
            let detail = "a handler was cancelled, because it ran for `max_detached` after its client had gone";
            Rejection::new(RejectionKind::Internal, detail)
        }
    }
}

fn has_key(config: &Config, request: &Parts) -> bool {
    (config.checked_header()).is_ok_and(|header| request.headers.contains_key(header))
}

/// `None` for a request that the layer leaves alone.
fn find_key(config: &Config, request: &mut Parts) -> Result<Option<IdempotencyKey>, Rejection> {
    // A tunnel, such as a WebSocket on HTTP/2, has no response to replay.
    if request.method.is_safe()
        || request.method == Method::CONNECT
        || config.options.skips(request)
    {
        return Ok(None);
    }
    let header = config.checked_header()?;
    match key::read(&request.headers, header)? {
        Some(text) => {
            let scope = config.scope.extract(request)?;
            let key = IdempotencyKey::new(text, &scope, &config.options.name);
            // The same layer further out has claimed it already.
            let outer = request.extensions.get::<IdempotencyKey>();
            Ok((!outer.is_some_and(|outer| outer.is_same(&key))).then_some(key))
        }
        None if config.is_required => {
            let detail = format!("the {header} header is required");
            Err(Rejection::new(RejectionKind::InvalidRequest, detail))
        }
        None => Ok(None),
    }
}

async fn read_content<B>(config: &Config, body: &mut PeekedBody<B>) -> Result<Bytes, Rejection>
where
    B: Body<Data = Bytes>,
    B::Error: Into<BoxError>,
{
    let limit = config.max_request_size;
    body.peek(limit).await?.ok_or_else(|| {
        let detail = format!("a request with an idempotency key may have {limit} bytes of body");
        Rejection::new(RejectionKind::TooLarge, detail)
    })
}

fn invalid<B>(config: &Config, request: &Parts, rejection: Rejection) -> Response<ResponseBody<B>> {
    config.count("invalid");
    config.options.reject(request, rejection)
}
