//! Caching of `POST` and `QUERY` requests by their body.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use tower_service::Service;

use super::body_key::BodyKeying;
use super::config::Config;
use super::handle::ResponseCache;
use super::layer::CacheLayer;
use super::lookup::Lookup;
use super::service::{by_method, is_exempt};
use crate::error::BoxError;
use crate::middleware::{
    RequestBody, ResponseBody, ResponseFuture, await_keys, layer_service, pending_keys, take_ready,
};

/// Caches `POST` and `QUERY` requests by their body. [`CacheLayer::for_searches`] makes it.
///
/// Put it only on routes where `POST` changes nothing: a repeated request does not reach the
/// handler, and a `POST` invalidates nothing. Other methods are treated as [`CacheLayer`] treats
/// them, and the same rules decide what is stored and for whom.
#[derive(Clone)]
pub struct SearchCacheLayer {
    cache: CacheLayer,
    keying: BodyKeying,
}

impl CacheLayer {
    /// A layer with these options that also caches `POST` and `QUERY` requests, by their body.
    pub fn for_searches(self) -> SearchCacheLayer {
        SearchCacheLayer {
            cache: self,
            keying: BodyKeying::default(),
        }
    }
}

impl SearchCacheLayer {
    /// The largest body of a request that is cached. Larger ones pass through. The default is 64 KiB.
    #[must_use]
    pub fn max_request_size(mut self, bytes: usize) -> Self {
        self.keying.max_request_size = bytes;
        if bytes == 0 {
            let fix = "`max_request_size` is 0, so no search with a body would be cached";
            self.cache = self.cache.mistaken(fix);
        }
        self
    }

    /// Decides which bodies are the same, in place of their bytes. JSON with other spacing or with
    /// its fields in another order would otherwise get an entry of its own.
    ///
    /// Requests for which `f` gives the same bytes share a response, if their method, URL and
    /// `Content-Type` agree too. With `None`, and for a body with a `Content-Encoding`, the body's
    /// own bytes count.
    #[must_use]
    pub fn fingerprint(
        mut self,
        f: impl Fn(&Parts, &[u8]) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        self.keying.fingerprint = Some(Arc::new(f));
        self
    }

    /// Fails with [`Config`](crate::ErrorKind::Config) if an option is set wrongly, or can never
    /// take effect.
    pub fn validate(self) -> crate::Result<Self> {
        let cache = self.cache.validate()?;
        Ok(Self { cache, ..self })
    }

    /// A handle that invalidates this cache. Invalidating a URL removes the responses to all bodies.
    pub fn handle(&self) -> ResponseCache {
        self.cache.handle()
    }

    fn check(&self) -> crate::Result<()> {
        self.cache.engine().map(drop)
    }
}

impl fmt::Debug for SearchCacheLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SearchCacheLayer")
            .field("cache", &self.cache)
            .field("max_request_size", &self.keying.max_request_size)
            .finish_non_exhaustive()
    }
}

layer_service!(
    /// The service that [`SearchCacheLayer`] makes.
    SearchCacheService,
    SearchCacheLayer,
    check
);

impl<S, B, R> Service<Request<B>> for SearchCacheService<S>
where
    S: Service<Request<RequestBody<B>>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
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
        let options = self.layer.cache.options();
        let engine = match self.layer.cache.engine_for(&request) {
            Ok(engine) => engine,
            Err(error) => return ResponseFuture::ready(options.reject(&request, error.into())),
        };
        let is_search = matches!(request.method.as_str(), "POST" | "QUERY");
        if is_exempt(options, &request) || (is_search && options.skips(&request)) {
            let body = RequestBody::new(body);
            return ResponseFuture::inner(self.inner.call(engine.hand_over(request, body)));
        }
        if let Some(keys) = pending_keys(engine.config.all_keys(), options, &mut request) {
            return await_keys(self, keys, request, body);
        }
        if !is_search {
            return by_method(engine, &mut self.inner, request, RequestBody::new(body));
        }
        let (keying, inner) = (self.layer.keying.clone(), take_ready(&mut self.inner));
        let look_up =
            |config: &Config, request: &mut Parts, keying: &BodyKeying, content: &[u8]| {
                let payload = (!request.headers.contains_key(CONTENT_ENCODING)).then_some(content);
                let content = keying.identify(request, content, payload);
                Lookup::of_search(config, request, &content)
            };
        ResponseFuture::boxed(keying.serve(Arc::clone(engine), inner, request, body, look_up))
    }
}
