//! Caching of unary gRPC methods.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, Response};
use http_body::Body;
use tower_service::Service;

use super::body_key::BodyKeying;
use super::config::Config;
use super::handle::ResponseCache;
use super::layer::CacheLayer;
use super::lookup::Lookup;
use crate::error::BoxError;
use crate::middleware::grpc::{Prefix, only_message};
use crate::middleware::{
    Protocol, RequestBody, ResponseBody, ResponseFuture, await_keys, layer_service, original_uri,
    pending_keys, take_ready,
};

/// Caches unary gRPC methods by their request message. [`CacheLayer::for_grpc`] makes it.
///
/// Only responses with status `OK` are stored, with their metadata and trailers. Metadata counts
/// as headers do: a call with `authorization` needs [`key_by_user`](CacheLayer::key_by_user), or
/// `cache-control: public` in the response.
#[derive(Clone)]
pub struct GrpcCacheLayer {
    cache: CacheLayer,
    methods: Arc<[String]>,
    keying: BodyKeying,
}

impl CacheLayer {
    /// A layer with these options that caches the named unary gRPC methods, such as
    /// `/shop.Catalog/GetProduct`, and nothing else.
    pub fn for_grpc(self, methods: impl IntoIterator<Item = impl Into<String>>) -> GrpcCacheLayer {
        GrpcCacheLayer::new(self, methods.into_iter().map(Into::into).collect())
    }
}

impl GrpcCacheLayer {
    fn new(mut cache: CacheLayer, methods: Vec<String>) -> Self {
        if let Some(method) = methods.iter().find(|method| !is_method_path(method)) {
            let fix = format!("`for_grpc` was given {method:?}; write `/package.Service/Method`");
            cache = cache.mistaken(fix);
        } else if methods.is_empty() {
            cache = cache.mistaken("`for_grpc` was given no method to cache");
        }
        Self {
            cache,
            methods: methods.into(),
            keying: BodyKeying::default(),
        }
    }

    /// The largest request that is cached. Larger ones pass through. The default is 64 KiB.
    #[must_use]
    pub fn max_request_size(mut self, bytes: usize) -> Self {
        self.keying.max_request_size = bytes;
        if bytes < Prefix::SIZE {
            let fix = "`max_request_size` is under 5 bytes, which no gRPC request is";
            self.cache = self.cache.mistaken(fix);
        }
        self
    }

    /// Decides which messages are the same, in place of their bytes. Equal messages with a `map`
    /// field can be encoded differently, and would otherwise each get their own entry.
    ///
    /// `f` is given the request's head and its message, without the frame header. Calls of one
    /// method for which it gives the same bytes share a response. With `None`, and for a compressed
    /// message, the message's own bytes count.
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

    /// A handle that invalidates this cache, by tag or as a whole.
    pub fn handle(&self) -> ResponseCache {
        self.cache.handle()
    }

    fn check(&self) -> crate::Result<()> {
        self.cache.engine().map(drop)
    }
}

impl fmt::Debug for GrpcCacheLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GrpcCacheLayer")
            .field("cache", &self.cache)
            .field("methods", &self.methods)
            .field("max_request_size", &self.keying.max_request_size)
            .finish_non_exhaustive()
    }
}

layer_service!(
    /// The service that [`GrpcCacheLayer`] makes.
    GrpcCacheService,
    GrpcCacheLayer,
    check
);

impl<S, B, R> Service<Request<B>> for GrpcCacheService<S>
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
        let (protocol, options) = (Protocol::of(&request.headers), self.layer.cache.options());
        let engine = match self.layer.cache.engine_for(&request) {
            Ok(engine) => engine,
            Err(error) => return ResponseFuture::ready(options.reject(&request, error.into())),
        };
        let path = original_uri(&request).path();
        let is_named = self.layer.methods.iter().any(|method| method == path);
        let is_call = request.method == Method::POST && protocol.is_grpc();
        if !is_named || !is_call || options.skips(&request) {
            let body = RequestBody::new(body);
            return ResponseFuture::inner(self.inner.call(engine.hand_over(request, body)));
        }
        if let Some(keys) = pending_keys(engine.config.all_keys(), options, &mut request) {
            return await_keys(self, keys, request, body);
        }
        let (keying, inner) = (self.layer.keying.clone(), take_ready(&mut self.inner));
        let look_up =
            |config: &Config, request: &mut Parts, keying: &BodyKeying, content: &[u8]| {
                let message = keying.identify(request, content, only_message(content));
                Lookup::of_grpc(config, request, &message)
            };
        ResponseFuture::boxed(keying.serve(Arc::clone(engine), inner, request, body, look_up))
    }
}

fn is_method_path(path: &str) -> bool {
    let is_name = |name: &str| {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_');
        !name.is_empty() && name.bytes().all(is_allowed)
    };
    let names = path.strip_prefix('/').and_then(|rest| rest.split_once('/'));
    names.is_some_and(|(service, method)| is_name(service) && is_name(method))
}
