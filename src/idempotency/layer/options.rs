//! The layer and its options.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use http::response::Parts;

use crate::client::Redis;
use crate::error::{Error, Result};
use crate::idempotency::config::Config;
use crate::middleware::{Key, Options, layer_options};

/// Runs a request with an `Idempotency-Key` once, and answers its repeats with the stored response.
///
/// A repeat gets 409 while the first request runs, and 422 if its host, query or body differs.
/// `GET`, `HEAD`, `OPTIONS`, `TRACE` and `CONNECT` pass through. The handler runs on a task of its
/// own, and goes on if the client disconnects. [`Redis::shutdown`] waits for it.
///
/// Server errors are stored too, since the handler may have done part of its work. If a run is
/// interrupted by a crash or a panic, its repeats get 500. See [`release_if`](Self::release_if) and
/// [`rerun_interrupted`](Self::rerun_interrupted).
///
/// The key may be bare or quoted, with 1 to 255 printable ASCII characters. One with a comma must
/// be quoted.
///
/// A replay lacks `Set-Cookie`, header values marked as sensitive, and fields about the first
/// request, such as `RateLimit` and `X-Request-Id`. A replayed failure asks for no retry: it has no
/// `Retry-After`, and its `grpc-retry-pushback-ms` is -1. An event stream or an upgrade is not
/// stored, and its repeats get 500. Any other stream of unknown length reaches its client while it
/// is being stored.
///
/// A timeout outside this layer does not stop the handler. One inside does, and its answer is
/// stored. The handler keeps the `tracing` span, but not task-local values. The layer waits for the
/// whole request body, so exempt gRPC methods with client streams through `skip_if`.
#[derive(Clone)]
pub struct IdempotencyLayer {
    pub(crate) config: Arc<Config>,
}

impl IdempotencyLayer {
    /// Keys are kept apart by `caller`, method and path.
    ///
    /// Whoever has the same `caller` key can fetch a stored response by repeating its request, so
    /// take it from whom the request authenticates, such as a user's ID. It must be the same on a
    /// retry, which an address or a token that is refreshed is not: the retry would run again.
    ///
    /// If users choose a tenant in a header, add that header with [`Key::and`](crate::Key::and).
    pub fn new(redis: &Redis, name: &str, caller: Key) -> Self {
        let config = Arc::new(Config::new(redis, name, caller));
        Self { config }
    }

    /// How long a key is remembered after its run. The default is 24 hours.
    #[must_use]
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.config_mut().records.ttl = ttl;
        self
    }

    /// How long a run may go without renewing its claim before it counts as interrupted. It is
    /// renewed for as long as the handler runs. The default is 10 seconds.
    #[must_use]
    pub fn lease(mut self, lease: Duration) -> Self {
        self.config_mut().records.lease = lease;
        self
    }

    /// How long a handler may go on after its client has gone. Then it is cancelled, and counts as
    /// interrupted. The default is 10 minutes, and `Duration::MAX` is no limit.
    #[must_use]
    pub fn max_detached(mut self, limit: Duration) -> Self {
        self.config_mut().max_detached = limit;
        self
    }

    /// Compares a repeat with the first request by what `f` makes of their content, for payloads
    /// that can be encoded in several ways. With `None`, the content counts as it is.
    ///
    /// For gRPC the content is the one message, without its frame header. A compressed message, or
    /// a stream of several, is compared as it is. The query is always compared.
    ///
    /// Without this, bodies are compared byte for byte, apart from a multipart boundary. Cover
    /// every field that matters, since requests with one fingerprint get one response. Keys from
    /// before you added it still match their own bytes. During that deploy, an instance without it
    /// answers 422 to a repeat of a key that has one.
    ///
    /// ```no_run
    /// use std::collections::{BTreeMap, HashMap};
    /// use prost::Message;
    /// use redis_layers::IdempotencyLayer;
    /// #[derive(Message)]
    /// struct Order {
    ///     #[prost(map = "string, uint32", tag = "1")]
    ///     items: HashMap<String, u32>,
    /// }
    /// fn by_content(once: IdempotencyLayer) -> IdempotencyLayer {
    ///     once.fingerprint(|request, message| {
    ///         if request.uri.path() != "/shop.Orders/Place" {
    ///             return None;
    ///         }
    ///         let order = Order::decode(message).ok()?;
    ///         serde_json::to_vec(&BTreeMap::from_iter(order.items)).ok()
    ///     })
    /// }
    /// ```
    #[must_use]
    pub fn fingerprint(
        mut self,
        f: impl Fn(&http::request::Parts, &[u8]) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        self.config_mut().fingerprint = Some(Arc::new(f));
        self
    }

    /// Replays a response whatever host the repeat names, for instances that clients reach by
    /// names of their own. By default another name gets 422, since it may be another tenant's.
    ///
    /// The host is every name in `Host`, `Forwarded` and `X-Forwarded-Host`. Ports and IP addresses
    /// never count.
    #[must_use]
    pub fn ignore_host(mut self, ignores: bool) -> Self {
        self.config_mut().ignores_host = ignores;
        self
    }

    /// With `false`, a request without a key runs unprotected. By default it gets 400.
    #[must_use]
    pub fn required(mut self, is_required: bool) -> Self {
        self.config_mut().is_required = is_required;
        self
    }

    /// Reads the key from this header, or gRPC metadata, in place of `Idempotency-Key`.
    #[must_use]
    pub fn header(mut self, name: impl AsRef<str>) -> Self {
        let name = name.as_ref();
        self.config_mut().header = HeaderName::try_from(name.trim()).map_err(|_| {
            Error::config(format!(
                "`IdempotencyLayer::header` was given {name:?}, which is not a header name"
            ))
        });
        self
    }

    /// A request with a key and a larger body gets 413. The default is 1 MiB.
    #[must_use]
    pub fn max_request_size(mut self, bytes: usize) -> Self {
        self.config_mut().max_request_size = bytes;
        self
    }

    /// A response with a larger body is delivered but not stored, and its repeats get 500.
    /// The default is 1 MiB.
    #[must_use]
    pub fn max_response_size(mut self, bytes: usize) -> Self {
        self.config_mut().records.max_response_size = bytes;
        self
    }

    /// Frees the key after a response for which `predicate` is true, so that a repeat runs again.
    /// Use it for responses that mean nothing was done. Each call adds a predicate.
    ///
    /// A failed gRPC call is shown with the HTTP status of its code. Without a predicate, only a
    /// refusal that one of this crate's layers makes before the handler frees the key.
    #[must_use]
    pub fn release_if(
        mut self,
        predicate: impl Fn(&Parts) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.config_mut().release_if.push(Arc::new(predicate));
        self
    }

    /// With `true`, a repeat runs the handler again after a panic, a failed service or body, or a
    /// lease that ran out. The handler must then cope with work that is half done, or still going on.
    #[must_use]
    pub fn rerun_interrupted(mut self, reruns: bool) -> Self {
        self.config_mut().records.reruns_interrupted = reruns;
        self
    }

    layer_options!();

    /// This layer, or the error that its options would give every request.
    pub fn validate(self) -> Result<Self> {
        self.config.check().map(|()| self)
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.config.checked_header().map(drop)
    }

    fn config_mut(&mut self) -> &mut Config {
        let config = Arc::make_mut(&mut self.config);
        config.options.reopen();
        config
    }

    fn options_mut(&mut self) -> &mut Options {
        &mut self.config_mut().options
    }
}

debug_fields!(IdempotencyLayer, |it| options: it.config.options, ttl: it.config.records.ttl, lease: it.config.records.lease);
