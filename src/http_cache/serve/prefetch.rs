//! Reads a request's entry, which a [`PrefetchLayer`] may have begun.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, Uri};

use crate::error::Result;
use crate::http_cache::CacheLayer;
use crate::http_cache::engine::Engine;
use crate::http_cache::entry::Stored;
use crate::http_cache::key::lookup::Lookup;
use crate::middleware::prefetch::{self, Prefetch, PrefetchLayer};
use crate::middleware::{Key, original_uri};
use crate::store::Found;

impl PrefetchLayer {
    /// Also reads the page that `cache` may have for a `GET` or `HEAD`.
    ///
    /// A page whose key comes from an inner layer, such as the session's user, or from
    /// [`Key::from_fn`](crate::Key::from_fn), is read in its turn.
    #[must_use]
    pub fn cache(self, cache: &CacheLayer) -> Self {
        // A cache with a wrong option refuses its requests itself.
        let Ok(engine) = cache.engine().cloned() else {
            return self;
        };
        let (redis, keyspace) = (engine.config.redis.clone(), engine.store.keyspace().clone());
        self.with(redis, keyspace, move |request, nesting| {
            engine.prefetch(request, nesting)
        })
    }
}

impl Engine {
    pub(super) async fn find(&self, lookup: &Lookup, request: &Parts) -> Result<Found<Stored>> {
        let selector = lookup.selector(&request.headers);
        let (store, query) = (&self.store, lookup.query(&selector));
        let reading = prefetch::unless_begun(
            (&self.config.redis, store.keyspace().as_ref()),
            || (lookup.entry_name(), nesting_of(request)),
            || store.read(query.key, query.partition),
        );
        store.get_from(query, reading).await
    }

    fn prefetch(self: &Arc<Self>, request: &mut Parts, nesting: u8) -> Option<Prefetch> {
        // The application's closures, `skip_if` too, may count on the layers that are yet to come.
        if !matches!(request.method, Method::GET | Method::HEAD)
            || self.config.all_keys().any(Key::has_closure)
        {
            return None;
        }
        let outer = match nesting > nesting_of(request) {
            true => {
                let inner = nested(original_uri(request), nesting)?;
                Some(std::mem::replace(&mut request.uri, inner))
            }
            false => None,
        };
        let lookup = Lookup::of(&self.config, request, true);
        if let Some(outer) = outer {
            request.uri = outer;
        }
        let (lookup, engine) = (lookup.ok()??, Arc::clone(self));
        let name = lookup.entry_name();
        let read = async move {
            let query = lookup.query(&|_| true);
            engine.store.read(query.key, query.partition).await
        };
        Some(Prefetch::new(name, read))
    }
}

/// How many segments nested routers have taken off the path. The entry's name depends on it.
fn nesting_of(request: &Parts) -> u8 {
    let segments = |uri: &Uri| uri.path().split('/').filter(|it| !it.is_empty()).count();
    let taken = segments(original_uri(request)).saturating_sub(segments(&request.uri));
    u8::try_from(taken).unwrap_or(0)
}

/// `uri` as a router sees it that is nested so deep.
fn nested(uri: &Uri, nesting: u8) -> Option<Uri> {
    let rest = uri
        .path()
        .splitn(usize::from(nesting) + 2, '/')
        .nth(usize::from(nesting) + 1);
    let query = uri.query().map(|query| format!("?{query}"));
    let target = format!("/{}{}", rest.unwrap_or_default(), query.unwrap_or_default());
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = Some(target.try_into().ok()?);
    Uri::from_parts(parts).ok()
}
