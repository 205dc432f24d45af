//! The breaker as middleware: it gets a permit for each request, and reports whether the call failed.

use std::any::Any;
use std::error::Error as StdError;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, Request, Response, StatusCode, response};
use http_body::Body;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tower_layer::Stack;
use tower_service::Service;

use super::{Admission, Breaker, BreakerPermit};
use crate::client::{KeyName, Redis};
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::middleware::{
    Key, Options, OutboundLayer, Rejection, RejectionKind, ResponseBody, ResponseFuture, Unhandled,
    Upload, await_keys, grpc, host, layer_options, layer_service, pending_keys, take_ready,
};
use crate::naming::Hiding;

type Predicate = Arc<dyn Fn(&response::Parts) -> bool + Send + Sync>;

/// Answers 503, or `UNAVAILABLE` to gRPC, while the calls for a [`Key`] keep failing.
///
/// Errors, 5xx and their gRPC equals are failures. Calls that are cancelled, or that a layer further in
/// refuses, do not count. So put a timeout inside this layer: one outside it only cancels the call.
///
/// Nor do a client's mistakes count: 501, 505, and a request body of axum or tonic that fails. tonic
/// answers a message that does not decode with `INTERNAL`, so key a public gRPC server by its callers.
///
/// tower-http's `TimeoutLayer` should answer 504 and not 408, since a 4xx is a success. An HTTP
/// response is judged by its head, and a gRPC call by its final status. A gRPC probe succeeds with
/// its first message.
#[derive(Clone)]
pub struct BreakerLayer(Arc<Config>);

#[derive(Clone)]
struct Config {
    breaker: Breaker,
    key: Arc<Key>,
    options: Options,
    failure_if: Vec<Predicate>,
}

impl BreakerLayer {
    /// Opens a `key` for 10 seconds after 5 failures in a row.
    pub fn new(redis: &Redis, name: &str, key: Key) -> Self {
        Self::from_breaker(Breaker::new(redis, name), key)
    }

    /// Puts requests by `key` through a breaker that the application also uses directly.
    pub fn from_breaker(breaker: Breaker, key: Key) -> Self {
        Self(Arc::new(Config {
            key: breaker.fleet.layer_keys.add(key),
            options: Options::new(breaker.name(), None),
            breaker,
            failure_if: Vec::new(),
        }))
    }

    /// See [`Breaker::failures_in_a_row`].
    #[must_use]
    pub fn failures_in_a_row(self, count: impl Into<Option<u32>>) -> Self {
        self.map_breaker(|breaker| breaker.failures_in_a_row(count))
    }

    /// See [`Breaker::failure_rate`].
    #[must_use]
    pub fn failure_rate(self, share: f64, min_calls: u32, window: Duration) -> Self {
        self.map_breaker(|breaker| breaker.failure_rate(share, min_calls, window))
    }

    /// See [`Breaker::open_for`].
    #[must_use]
    pub fn open_for(self, period: Duration) -> Self {
        self.map_breaker(|breaker| breaker.open_for(period))
    }

    /// See [`Breaker::probe_timeout`].
    #[must_use]
    pub fn probe_timeout(self, timeout: Duration) -> Self {
        self.map_breaker(|breaker| breaker.probe_timeout(timeout))
    }

    /// Counts a response as a failure if `predicate` is true of it, in place of every 5xx. Each call
    /// adds a predicate. An error is always a failure.
    ///
    /// A gRPC call that failed has its code's HTTP status, and a `grpc-status` header.
    #[must_use]
    pub fn failure_if(
        mut self,
        predicate: impl Fn(&response::Parts) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.config().failure_if.push(Arc::new(predicate));
        self
    }

    /// This layer for a client, such as hyper's or a tonic `Channel`, where a refusal is an
    /// [error](OutboundLayer). Call it last.
    #[must_use]
    pub fn outbound(self) -> Stack<Self, OutboundLayer> {
        Stack::new(self, OutboundLayer::new())
    }

    layer_options!();

    /// This layer, or the error that its options would give every request.
    pub fn validate(self) -> Result<Self> {
        self.check().map(|()| self)
    }

    /// The breaker: to read a key's state, or to force it.
    pub fn breaker(&self) -> &Breaker {
        &self.0.breaker
    }

    fn check(&self) -> Result<()> {
        let config = &self.0;
        (config.options).check(|| config.key.check().and(config.breaker.rules.check()))
    }

    fn config(&mut self) -> &mut Config {
        let config = Arc::make_mut(&mut self.0);
        config.options.reopen();
        config
    }

    fn options_mut(&mut self) -> &mut Options {
        &mut self.config().options
    }

    fn map_breaker(mut self, change: impl FnOnce(Breaker) -> Breaker) -> Self {
        let config = self.config();
        config.breaker = change(config.breaker.clone());
        self
    }
}

debug_fields!(BreakerLayer, |it| breaker: it.breaker(), options: it.0.options);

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
        let (mut request, mut body) = request.into_parts();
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
            let upload = Upload::watch(&mut body);
            let answer = inner.call(Request::from_parts(request, body)).await;
            match (answer, permit.filter(|_| !upload.has_failed())) {
                (Ok(response), Some(permit)) if !unhandled.is_in(response.extensions()) => {
                    Ok(config.judge(response, permit, upload).await)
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

const GRPC_CANCELLED: u16 = 1;

impl Config {
    /// An HTTP response is judged by its head, and a gRPC call by its status.
    async fn judge<R>(
        self: Arc<Self>,
        response: Response<R>,
        permit: BreakerPermit,
        upload: Upload,
    ) -> Response<ResponseBody<R>>
    where
        R: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (head, body) = response.into_parts();
        if !head.status.is_success() || !grpc::ends_in_trailers(&head.headers) {
            if let Some(has_failed) = self.has_failed(&head, None) {
                permit.finish(has_failed).await;
            }
            return Response::from_parts(head, ResponseBody::inner(body));
        }

        let (permit, judged) = (Arc::new(Mutex::new(Some(permit))), head.clone());
        let (on_error, same_upload) = (Arc::clone(&permit), upload.clone());
        let body = ResponseBody::observed(body, move |frame| {
            // A stream may never end, and must not keep its key half open.
            let ends = |permit: &mut BreakerPermit| frame.is_trailers() || permit.is_probe();
            let permit = permit
                .lock()
                .take_if(ends)
                .filter(|_| !upload.has_failed())?;
            let has_failed = self.has_failed(&judged, frame.trailers_ref())?;
            Some(permit.finish(has_failed).boxed())
        });
        let body = body.map_err(move |error| {
            if let Some(mut permit) = on_error.lock().take().filter(|_| !same_upload.has_failed()) {
                permit.report(true);
            }
            error
        });
        Response::from_parts(head, ResponseBody::boxed(body))
    }

    /// `None` if the call does not count.
    fn has_failed(&self, head: &response::Parts, trailers: Option<&HeaderMap>) -> Option<bool> {
        let rejection = head.extensions.get::<Rejection>();
        let cause = rejection
            .map(|it| it as _)
            .or_else(|| host::status_cause(&head.extensions));
        let code = grpc::code(trailers.unwrap_or(&head.headers));
        if cause.is_some_and(is_own) || code == Some(GRPC_CANCELLED) {
            return None;
        }
        grpc::with_outcome(head, trailers, |head| {
            match (&self.failure_if[..], head.status) {
                // Any client can ask for a method that is not there.
                ([], StatusCode::NOT_IMPLEMENTED | StatusCode::HTTP_VERSION_NOT_SUPPORTED) => None,
                ([], status) => Some(status.is_server_error()),
                (predicates, _) => Some(predicates.iter().any(|is_failure| is_failure(head))),
            }
        })
    }
}

/// Whether an inner service's error is a refusal by one of our layers.
fn is_own_error(error: &dyn Any) -> bool {
    let boxed = error
        .downcast_ref::<BoxError>()
        .map(|it| &**it as &(dyn StdError + 'static));
    let mut causes = std::iter::successors(boxed, |&cause| cause.source());
    causes.any(|cause| cause.is::<Rejection>())
}

/// Whether a handler has passed on a refusal of ours, or a failure of Redis.
fn is_own(cause: &(dyn StdError + 'static)) -> bool {
    let error = match cause.downcast_ref::<Rejection>() {
        Some(it)
            if matches!(
                it.kind(),
                RejectionKind::Unavailable | RejectionKind::Internal
            ) =>
        {
            it.error()
        }
        Some(_) => return true,
        None => cause.downcast_ref::<Error>(),
    };
    error.is_some_and(|error| error.kind() != ErrorKind::Application)
}
