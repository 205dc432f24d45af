//! Invalidation by unsafe methods (RFC 9111, section 4.4, and RFC 9875).

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures_util::future::{BoxFuture, join, join_all};
use http::header::{CONTENT_LOCATION, LOCATION};
use http::request::Parts;
use http::{HeaderMap, Response, Uri};

use crate::error::{Error, Result};
use crate::http_cache::engine::Engine;
use crate::http_cache::key::authority::{hosts, is_same_host};
use crate::http_cache::key::url::Url;
use crate::http_cache::policy::fields::{first, groups};
use crate::http_cache::status::CacheStatus;
use crate::middleware::{Holds, Recipient, ResponseBody, Retain, original_uri};

/// A request that may change its resource. If it ends without a response, as when the client
/// leaves, the change may have been made, and the resource is invalidated too.
pub(crate) struct Write {
    change: Arc<Change>,
    host: Vec<u8>,
    recipient: Recipient,
    is_answered: bool,
}

struct Change {
    engine: Arc<Engine>,
    target: Uri,
    /// The request ended without a response.
    is_abandoned: AtomicBool,
}

/// Kept by a handler that outlives its request, and so may make its change after the client left.
struct Detached(Arc<Change>);

impl Write {
    pub(crate) fn new(engine: &Arc<Engine>, request: &mut Parts) -> Self {
        let recipient = engine.config.options.recipient(request);
        let change = Arc::new(Change {
            engine: Arc::clone(engine),
            target: original_uri(request).clone(),
            is_abandoned: AtomicBool::new(false),
        });
        Holds::add(&mut request.extensions, change.clone());
        Self {
            change,
            host: hosts(request).next().unwrap_or_default().to_vec(),
            recipient,
            is_answered: false,
        }
    }

    /// Invalidates before the client has the response, so that it reads its own write.
    pub(crate) async fn answer<R>(mut self, response: Response<R>) -> Response<ResponseBody<R>> {
        self.is_answered = true;
        let mut response = response.map(ResponseBody::inner);
        let (options, status) = (&self.change.engine.config.options, response.status());
        let mut outcome = CacheStatus::Method;
        if (status.is_success() || status.is_redirection())
            && let Err(error) = self.invalidate(response.headers()).await
        {
            outcome = CacheStatus::RedisFailed;
            if let Err(rejection) = options.tolerate(error) {
                response = options.overrule(&self.recipient, rejection);
            }
        }
        self.change.engine.reporter.report(response, outcome)
    }

    async fn invalidate(&self, response: &HeaderMap) -> Result<()> {
        let engine = &*self.change.engine;
        let named = [LOCATION, CONTENT_LOCATION].map(|name| self.resolve(first(response, name)?));
        let named = named.iter().flatten().map(|text| Url::parse(text).1);
        let mut urls: Vec<Url<'_>> = [Url::of(&self.change.target)]
            .into_iter()
            .chain(named)
            .collect();
        urls.dedup();
        let groups: Vec<String> = groups(response, "cache-group-invalidation").collect();
        let by_url = join_all(
            urls.into_iter()
                .map(|url| url.invalidate(&engine.store, &engine.config)),
        );
        let by_group = (!groups.is_empty()).then(|| engine.store.invalidate_tags(&groups));
        let (by_url, by_group) = join(by_url, join_all(by_group)).await;
        by_url.into_iter().chain(by_group).collect()
    }

    /// A whole URL, or one that starts with its path. `None` for a reference to another host.
    fn resolve(&self, reference: &[u8]) -> Option<String> {
        let reference = str::from_utf8(reference).ok()?;
        let path = self.change.target.path();
        let start = reference.split(['/', '?', '#']).next()?;
        let text = match reference.as_bytes() {
            [b'/', b'/', ..] => format!("http:{reference}"),
            [b'/', ..] => reference.to_owned(),
            _ if start.contains(':') => reference.to_owned(),
            [] | [b'?' | b'#', ..] => format!("{path}{reference}"),
            _ => format!("{}/{reference}", path.rsplit_once('/')?.0),
        };
        let (host, url) = Url::parse(&text);
        let is_own =
            |host: &str| is_same_host(&self.change.engine.config, host.as_bytes(), &self.host);
        (host.is_none_or(is_own) && url.path.starts_with('/')).then_some(text)
    }
}

impl Change {
    fn invalidate_if_abandoned(&self) {
        if self.is_abandoned.load(SeqCst) {
            // It is sent whether or not it is awaited.
            drop(Url::of(&self.target).invalidate(&self.engine.store, &self.engine.config));
        }
    }
}

impl Retain for Change {
    fn retain(self: Arc<Self>) -> BoxFuture<'static, Error> {
        let detached = Detached(self);
        Box::pin(async move {
            let _detached = detached;
            pending().await
        })
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        self.change.is_abandoned.store(!self.is_answered, SeqCst);
        self.change.invalidate_if_abandoned();
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        self.0.invalidate_if_abandoned();
    }
}
