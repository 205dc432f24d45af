//! The service of [`CacheLayer`].

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, Response, Version};
use http_body::Body;
use tower_service::Service;

use super::options::CacheLayer;
use crate::error::BoxError;
use crate::http_cache::engine::Engine;
use crate::http_cache::key::lookup::Lookup;
use crate::http_cache::serve::forward::{Origin, StorableBody};
use crate::http_cache::serve::write::Write;
use crate::middleware::{
    Options, Protocol, ResponseBody, ResponseFuture, await_keys, layer_service, pending_keys,
    take_ready,
};

layer_service!(
    /// The service that [`CacheLayer`] makes.
    CacheService,
    CacheLayer,
    engine
);

impl<S, B, R> Service<Request<B>> for CacheService<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    B: Body + Send + 'static,
    R: Body<Data = Bytes> + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Response = Response<ResponseBody<R>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, R, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (mut request, body) = request.into_parts();
        let options = self.layer.options();
        let engine = match self.layer.engine_for(&request) {
            Ok(engine) => engine,
            Err(error) => {
                return ResponseFuture::ready(options.reject(&request, error.into()));
            }
        };
        if is_exempt(options, &request) {
            return ResponseFuture::inner(self.inner.call(engine.hand_over(request, body)));
        }
        if let Some(keys) = pending_keys(engine.config.all_keys(), options, &mut request) {
            return await_keys(self, keys, request, body);
        }
        by_method(engine, &mut self.inner, request, body)
    }
}

/// Whether the cache leaves the request alone, without a `Cache-Status`. A write that is skipped
/// still invalidates, or others would go on getting what it has changed.
pub(crate) fn is_exempt(options: &Options, request: &Parts) -> bool {
    let is_grpc = request.method == Method::POST && Protocol::of(&request.headers).is_grpc();
    is_grpc
        || request.method == Method::CONNECT
        || (request.method.is_safe() && options.skips(request))
}

/// Answers `GET` and `HEAD` from the cache, and invalidates after an unsafe method.
pub(crate) fn by_method<S: Origin<B, R> + Clone, B: Body + Send + 'static, R: StorableBody>(
    engine: &Arc<Engine>,
    inner: &mut S,
    mut request: Parts,
    body: B,
) -> ResponseFuture<S::Future, R, S::Error> {
    if !request.method.is_safe() {
        let write = Write::new(engine, &mut request);
        let response = inner.call(engine.hand_over(request, body));
        return ResponseFuture::boxed(async { Ok(write.answer(response.await?).await) });
    }

    // Since HTTP/2, a request can have content that no header announces.
    let has_ended = request.version < Version::HTTP_2 || body.is_end_stream();
    let is_empty = has_ended || body.size_hint().exact() == Some(0);
    let lookup = match request.method {
        Method::GET | Method::HEAD if is_empty => {
            Lookup::of(&engine.config, &mut request, has_ended)
        }
        _ => Ok(None),
    };
    match lookup {
        Ok(Some(lookup)) => match engine.local_hit(&lookup, &request) {
            Some(response) => ResponseFuture::ready(response),
            None => {
                let inner = take_ready(inner);
                ResponseFuture::boxed(Arc::clone(engine).serve(inner, lookup, request, body))
            }
        },
        Ok(None) => {
            let (outcome, personal) = engine.bypass(&mut request);
            let response = inner.call(engine.hand_over(request, body));
            if personal.is_none() {
                let status = engine.reporter.header(outcome);
                return ResponseFuture::inner_with(response, Vec::from_iter(status));
            }
            let engine = Arc::clone(engine);
            ResponseFuture::boxed(async move {
                let response = response.await?.map(ResponseBody::inner);
                Ok(engine.conclude(response, outcome, personal.as_ref()))
            })
        }
        Err(rejection) => ResponseFuture::ready(engine.config.options.reject(&request, rejection)),
    }
}
