//! The layer and its options.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::request::Parts;

use crate::client::Redis;
use crate::error::{Error, Result};
use crate::http_cache::config::Config;
use crate::http_cache::engine::Engine;
use crate::http_cache::handle::ResponseCache;
use crate::middleware::{Key, Options, layer_options};
use crate::store::LocalTier;

/// A shared HTTP cache, by RFC 9111.
///
/// Instances that use one name share its entries, and call the inner service once for a missing
/// one. Clones share one local tier. With an option set wrongly, requests are answered with 500
/// and the cause is logged; [`validate`](Self::validate) tells at start-up.
///
/// # The key
///
/// The key has the URI both as the client sent it and as the handler sees it. What a proxy reports
/// of the URL counts too, as in `Forwarded` and `X-Forwarded-Host`. The proxy need not be trusted,
/// since a client that lies only gets an entry of its own. Under axum's `nest` the layer needs the
/// feature `axum08`, and answers 500 without it.
///
/// An HTTP/1 request does not name its scheme. If you serve it both with and without TLS and no
/// proxy reports which, give each listener's layer its own name or [`key`](Self::key).
///
/// A URL keeps its newest 16 variants for each host and key, up to 4 MiB together. Callers with
/// different headers share those, so give an API with many keys a
/// [`key_by_user`](Self::key_by_user). A path and query over 8 KiB is not cached.
///
/// # What is stored
///
/// Besides responses that forbid it, these are never stored:
///
/// - one with `Vary: *`, server-sent events, and a body that failed or lost its client;
/// - one that changed a tower-sessions session or a tower-cookies jar. The cache sees that with the
///   feature `tower-sessions015`. Without it, and beside any other extension that is named like a
///   session, a cookie jar, a CSRF token or a nonce, it stores only what is public. A `key_by_user`
///   lifts that for the application's own session type;
/// - one that is not public, for a request with an extension whose type is named like `User` or
///   `Claims`, unless the layer has a `key_by_user`.
///
/// A 401 or 403 never counts as public. `HEAD`, conditional requests and a single range are
/// answered from the `GET` entry. Requests for server-sent events, requests with content,
/// `If-Match` or `If-Unmodified-Since`, and upgrades bypass the cache.
///
/// A hit has the stored status, headers, body and trailers, and none of the response's extensions.
/// The layer's own TTL is not sent to browsers or a CDN.
///
/// # Concurrent misses
///
/// The first request calls the handler, and the others wait. They get its response only if it could
/// be stored for them. Otherwise they all call the handler, and for at least 10 seconds requests
/// for that URL do not wait. If the first client leaves, another request takes over. For a body of
/// unknown length they wait 250 ms at most.
///
/// A slow client delays nobody else, since the cache reads the response as fast as the handler
/// gives it.
///
/// # `Cache-Status`
///
/// The header follows RFC 9211. `collapsed` says that another request's response was waited for,
/// and `fwd-status=304` that the entry was revalidated. `detail=stale` and `detail=stale-if-error`
/// mark a stale response, and `detail=no-user` a request that lacks the key of `key_by_user`.
#[derive(Clone)]
pub struct CacheLayer(Arc<Shared>);

#[derive(Clone)]
struct Shared {
    config: Config,
    /// Made on first use, when the options are final.
    engine: OnceLock<Arc<Engine>>,
}

impl CacheLayer {
    /// `ttl` applies to 200, 203 and 204 responses that state no freshness themselves.
    /// With a `ttl` of zero, only what responses state counts, as in a proxy.
    pub fn new(redis: &Redis, name: &str, ttl: Duration) -> Self {
        Self(Arc::new(Shared {
            config: Config::new(redis, name, ttl),
            engine: OnceLock::new(),
        }))
    }

    /// The TTL of 404 and 410 responses that state no freshness.
    /// The default is half the `ttl`, and 10 seconds at most.
    #[must_use]
    pub fn not_found_ttl(self, ttl: Duration) -> Self {
        self.with(|config| config.rules.not_found_ttl = ttl)
    }

    /// The longest that a response can ask to stay fresh, or to be served stale, in this cache.
    /// The default is one day.
    #[must_use]
    pub fn max_ttl(self, ttl: Duration) -> Self {
        self.with(|config| config.rules.max_ttl = ttl)
    }

    /// Shortens the layer's own TTLs at random by up to this fraction, so that entries made
    /// together do not expire together. The default is 0.1.
    #[must_use]
    pub fn jitter(self, fraction: f64) -> Self {
        self.with(|config| config.jitter = fraction)
    }

    /// For how long a stale response is served while one request refreshes it in the background,
    /// unless the response says otherwise. The default is zero.
    ///
    /// A refresh is given 60 seconds for its head, and 60 for its body.
    #[must_use]
    pub fn stale_while_revalidate(self, period: Duration) -> Self {
        self.with(|config| config.rules.stale_while_revalidate = period)
    }

    /// For how long a stale response is served in place of an error, a 500, 502, 503 or 504,
    /// unless the response says otherwise. The default is zero.
    #[must_use]
    pub fn stale_if_error(self, period: Duration) -> Self {
        self.with(|config| config.rules.stale_if_error = period)
    }

    /// For how long a stale response with `ETag` or `Last-Modified` is kept, so that a 304 can
    /// renew it. The default is 60 seconds.
    #[must_use]
    pub fn revalidation_window(self, period: Duration) -> Self {
        self.with(|config| config.rules.revalidation_window = period)
    }

    /// Gives a response that has `Last-Modified` and states no freshness a tenth of the time for
    /// which it has not changed, up to `longest`, in place of the `ttl`.
    #[must_use]
    pub fn heuristic_freshness(self, longest: Duration) -> Self {
        self.with(|config| config.rules.max_heuristic = Some(longest))
    }

    /// Obeys a request's `Cache-Control`, such as `no-cache`. It is ignored by default, because it
    /// lets any client reach the handler at will.
    #[must_use]
    pub fn obey_clients(self, obeys: bool) -> Self {
        self.with(|config| config.obeys_clients = obeys)
    }

    /// Reads a field such as `CDN-Cache-Control` (RFC 9213) in place of `Cache-Control` and
    /// `Expires`, where a response has it. Each call adds a field, and the first one present counts.
    /// `Cache-Control: private` still keeps a response out of the cache.
    #[must_use]
    pub fn targeted_field(self, name: impl AsRef<str>) -> Self {
        self.with(|config| {
            let name = config.header_name("targeted_field", name.as_ref());
            config.rules.targeted_fields.extend(name);
        })
    }

    /// Keeps entries apart by `key`, as well as by scheme, host, URI and `Vary`. Each call adds a key.
    #[must_use]
    pub fn key(self, key: Key) -> Self {
        self.with(|config| config.keys.push(key))
    }

    /// Gives each user their own entries, which their requests use even with `Authorization` or
    /// `Cookie`. A request that lacks the key is not cached, so `user` needs no fallback.
    ///
    /// `user` may also name a group, such as a tenant. Responses leave with `Cache-Control: private`.
    ///
    /// With a key from the session, guards and handlers may read the session. A response is then
    /// reused only for sessions that agree in all that was read. One that is `private`, sets a
    /// cookie or changed the session is never stored.
    ///
    /// Reads of any other session, tower-sessions' or your own, cannot be seen. So `user` must cover
    /// all that a page takes from one.
    ///
    /// A response that read over 64 fields is not stored. Fields such as `CDN-Cache-Control` are removed, and a
    /// handler's `public` stands only if the session had no part in the key or the response.
    #[must_use]
    pub fn key_by_user(self, user: Key) -> Self {
        self.with(|config| config.user = Some(user))
    }

    /// Lets those who share a [`key_by_user`](Self::key_by_user) share its entries, whatever the
    /// layers outside this one read from the session or write to it.
    ///
    /// This suits a login guard in front of a tenant's pages. The handler must not use anything
    /// personal that such a layer passes on, as in a request extension: the cache cannot see that.
    #[must_use]
    pub fn ignore_outer_session_use(self, ignores: bool) -> Self {
        self.with(|config| config.ignores_outer_session_use = ignores)
    }

    /// Leaves these query parameters out of the key. A name that ends in `*` is a prefix.
    /// The handler still sees them, and its response must not depend on them.
    #[must_use]
    pub fn ignore_query_params(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names = names.into_iter().map(Into::into);
        self.with(|config| config.ignored_params.extend(names))
    }

    /// Shares responses between requests that differ in these headers. A name that ends in `*` is
    /// a prefix.
    ///
    /// A response that is not `public` is otherwise reused only for requests that agree in every
    /// header, except those that browsers, proxies, CDNs and tracing add. With `["*"]` only `Vary`
    /// counts, as in a proxy, and the handler must name every header that it reads there.
    #[must_use]
    pub fn ignore_headers(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with(|config| {
            for name in names {
                // A `*` is a valid character of a header's name.
                let name = config.header_name("ignore_headers", name.as_ref());
                (config.ignored_headers).extend(name.map(|name| name.to_string()));
            }
        })
    }

    /// Leaves the host's port out of the key, for instances that clients reach on different ports.
    /// Responses must then not depend on the port.
    #[must_use]
    pub fn ignore_port(self, ignores: bool) -> Self {
        self.with(|config| config.ignores_port = ignores)
    }

    /// Leaves the host and its port out of the key, for instances that clients reach by their own
    /// addresses. Responses must then not depend on the host.
    #[must_use]
    pub fn ignore_host(self, ignores: bool) -> Self {
        self.with(|config| config.ignores_host = ignores)
    }

    /// Sends this header only to the request that it was made for, as is done with `RateLimit`
    /// and `X-Request-Id`. Each call adds a header.
    ///
    /// Always omitted are `RateLimit*`, `X-RateLimit*`, `Request-Id`, `X-Request-Id`,
    /// `X-Correlation-Id`, `Traceparent`, `Traceresponse`, `Server-Timing` and
    /// `Idempotent-Replayed`.
    #[must_use]
    pub fn omit_header(self, name: impl AsRef<str>) -> Self {
        self.with(|config| {
            let name = config.header_name("omit_header", name.as_ref());
            config.omitted_headers.extend(name);
        })
    }

    /// The largest body that is stored. Larger ones pass through. The default is 1 MiB.
    #[must_use]
    pub fn max_response_size(self, bytes: usize) -> Self {
        self.with(|config| config.max_response_size = bytes)
    }

    /// Keeps copies of fresh responses in the process, so that a hit needs no round trip.
    #[must_use]
    pub fn local_tier(self, tier: LocalTier) -> Self {
        self.with(|config| config.store.local = Some(tier))
    }

    /// How soon an instance that died while filling an entry is replaced. The default is 5 seconds.
    #[must_use]
    pub fn lease(self, lease: Duration) -> Self {
        self.with(|config| config.store.lease = lease)
    }

    /// How long a request waits for another's response before it calls the inner service itself.
    /// The default is 10 seconds.
    #[must_use]
    pub fn max_wait(self, wait: Duration) -> Self {
        self.with(|config| config.store.max_wait = wait)
    }

    layer_options!();

    /// Fails with [`Config`](crate::ErrorKind::Config) if an option is set wrongly, or can never
    /// take effect.
    pub fn validate(self) -> Result<Self> {
        self.0.config.check().map(|()| self)
    }

    /// A handle that invalidates this cache. Take it once the options are set.
    pub fn handle(&self) -> ResponseCache {
        ResponseCache::new(self.engine().cloned())
    }

    pub(crate) fn engine(&self) -> Result<&Arc<Engine>> {
        self.options().check(|| self.0.config.check())?;
        Ok(self.0.engine.get_or_init(|| Engine::new(&self.0.config)))
    }

    /// The engine, if it can tell which URL the request is for.
    pub(crate) fn engine_for(&self, request: &Parts) -> Result<&Arc<Engine>> {
        crate::middleware::host::check_path(request)?;
        self.engine()
    }

    pub(crate) fn options(&self) -> &Options {
        &self.0.config.options
    }

    pub(crate) fn mistaken(self, fix: impl Into<Cow<'static, str>>) -> Self {
        self.with(|config| config.mistake = Some(Error::config(fix)))
    }

    fn with(mut self, change: impl FnOnce(&mut Config)) -> Self {
        change(self.config_mut());
        self
    }

    fn config_mut(&mut self) -> &mut Config {
        let shared = Arc::make_mut(&mut self.0);
        shared.engine.take();
        shared.config.options.reopen();
        &mut shared.config
    }

    fn options_mut(&mut self) -> &mut Options {
        &mut self.config_mut().options
    }
}

debug_fields!(CacheLayer, |it| config: it.0.config);
