//! Calls the inner service, and deals with what it answers.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, RANGE};
use http::request::Parts;
use http::{Request, Response, StatusCode, response};
use http_body::Body;
use tokio::time::Instant;
use tower_service::Service;

use super::plan::{Forwarding, flight};
use super::reply::not_modified;
use crate::error::BoxError;
use crate::http_cache::engine::Engine;
use crate::http_cache::entry::Hit;
use crate::http_cache::fill::recording::Recording;
use crate::http_cache::fill::turn::Filling;
use crate::http_cache::key::foreign::ForeignSession;
use crate::http_cache::key::lookup::Lookup;
use crate::http_cache::policy::conditional::{confirms, freshen, is_unmodified, set_validators};
use crate::http_cache::policy::fields::{first, number};
use crate::http_cache::status::{CacheStatus, Obstacle, Reason};
use crate::middleware::stored_response::StoredResponse;
use crate::middleware::{Privacy, ResponseBody, grpc};
use crate::runtime::timeout;
use crate::shutdown::Owner;

/// How long a handler, and then its body, may take when no client is there to give up on them.
const UNATTENDED_LIMIT: Duration = Duration::from_secs(60);

type Answer<R> = (Response<ResponseBody<R>>, CacheStatus);

/// An inner service that takes request bodies `B` and gives response bodies `R`.
pub(crate) trait Origin<B, R>:
    Service<Request<B>, Response = Response<R>, Future: Send, Error: Send> + Send + 'static
{
}

impl<S, B, R> Origin<B, R> for S where
    S: Service<Request<B>, Response = Response<R>, Future: Send, Error: Send> + Send + 'static
{
}

/// A response body that can be stored.
pub(crate) trait StorableBody:
    Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static
{
}

impl<R: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static> StorableBody for R {}

/// A request, and the service that was polled ready for it.
pub(crate) struct Exchange<S, B> {
    pub(crate) engine: Arc<Engine>,
    pub(crate) inner: S,
    pub(crate) lookup: Lookup,
    pub(crate) request: Parts,
    pub(crate) body: B,
}

/// A request extension: the cache that passed the request on, and the entry that it wants.
#[derive(Clone)]
struct Forwarded(Arc<Engine>, Arc<Lookup>);

impl<S, B> Exchange<S, B> {
    /// Whether an outer layer is getting this very entry, for which this one would wait in vain.
    pub(crate) fn is_repeat(&self) -> bool {
        let outer = self.request.extensions.get::<Forwarded>();
        outer.is_some_and(|Forwarded(engine, lookup)| {
            engine.config.options.name == self.engine.config.options.name
                && lookup.is_same_entry(&self.lookup)
        })
    }

    pub(crate) async fn forward<R: StorableBody>(
        self,
        forwarding: Forwarding,
    ) -> Result<Answer<R>, S::Error>
    where
        S: Origin<B, R>,
    {
        let has_redis_failed = forwarding.has_redis_failed;
        Ok(match self.call(forwarding, true).await? {
            (
                response,
                CacheStatus::Forwarded(_) | CacheStatus::NotStored(..) | CacheStatus::Stored(_),
            ) if has_redis_failed => (response, CacheStatus::RedisFailed),
            answer => answer,
        })
    }

    /// Replaces a stale response, which the client was given, unless someone else is doing so.
    pub(crate) async fn refresh<R: StorableBody>(mut self, stale: Hit)
    where
        S: Origin<B, R>,
    {
        self.request.headers.remove(RANGE);
        self.lookup.has_range = false;
        let (lookup, headers) = (&self.lookup, &self.request.headers);
        let flight = flight(lookup, headers, Some(&stale), None);
        let store = &self.engine.store;
        let Some(fill) = store
            .try_fill(lookup.query(&lookup.selector(headers)), &flight, |_| false)
            .await
        else {
            return;
        };
        let forwarding = Forwarding {
            reason: Reason::Stale,
            fill: Some(fill),
            stale: Some(stale),
            pass_due: None,
            found_at: Instant::now(),
            has_redis_failed: false,
        };
        let _ = timeout(UNATTENDED_LIMIT, self.call(forwarding, false)).await;
    }

    async fn call<R: StorableBody>(
        mut self,
        mut forwarding: Forwarding,
        has_client: bool,
    ) -> Result<Answer<R>, S::Error>
    where
        S: Origin<B, R>,
    {
        let (engine, lookup, reason) = (self.engine, Arc::new(self.lookup), forwarding.reason);
        let asked = Arc::new(self.request.headers.clone());
        let privacy = Privacy::of(&mut self.request.extensions);
        let foreign = Arc::new(ForeignSession::of(
            &self.request,
            engine.config.user.is_some(),
        ));
        let filling = Filling::new(
            &engine,
            &lookup,
            &asked,
            &mut forwarding,
            &privacy,
            &foreign,
        );
        let forwarded = Forwarded(Arc::clone(&engine), Arc::clone(&lookup));
        self.request.extensions.insert(forwarded);
        let not_stored = |head: &response::Parts| {
            let is_public = engine.config.rules.is_public(head.status, &head.headers);
            if lookup.session_reads(&privacy).is_none() || foreign.may_set_cookie(is_public) {
                CacheStatus::NotStored(reason, Obstacle::Session)
            } else if lookup.has_credentials && !is_public {
                CacheStatus::NotStored(reason, Obstacle::Credentials)
            } else {
                CacheStatus::Forwarded(reason)
            }
        };
        // The cache needs a whole response or a 304 of its own, and answers the client's conditions.
        let validates = filling.is_some() && forwarding.pass_due.is_none();
        if validates {
            // A `POST` whose condition fails is answered with 412, and not with 304.
            let stale = forwarding.stale.as_ref().filter(|_| !lookup.is_post);
            let stored = stale.map(|hit| &hit.cached.response.headers);
            set_validators(&mut self.request.headers, stored);
        }

        let result = self
            .inner
            .call(engine.hand_over(self.request, self.body))
            .await;
        if result.as_ref().ok().is_none_or(is_failure)
            && let Some(hit) = forwarding.cover_for_error(&lookup)
        {
            filling.into_iter().for_each(Filling::fail);
            return Ok((
                lookup.reply_with(&asked, hit),
                CacheStatus::StaleOnError(reason),
            ));
        }
        let ((head, body), filling) = match (result, filling) {
            (Ok(response), Some(filling)) => (response.into_parts(), filling),
            (result, filling) => {
                filling.into_iter().for_each(Filling::fail);
                let (head, body) = result?.map(ResponseBody::inner).into_parts();
                let outcome = not_stored(&head);
                return Ok((Response::from_parts(head, body), outcome));
            }
        };
        if head.status == StatusCode::NOT_MODIFIED
            && let Some(stale) = forwarding.stale
        {
            if let Some(personal) = &lookup.personal {
                personal.inherit(&stale.cached.session_reads);
            }
            let response = renew(filling, stale, &head).await;
            return Ok((
                lookup.reply(&asked, response),
                CacheStatus::Revalidated(reason),
            ));
        }

        let is_known =
            validates && lookup.is_conditional && is_unmodified(&asked, head.status, &head.headers);
        let declared = first(&head.headers, CONTENT_LENGTH).and_then(number);
        let declared = declared.or(body.size_hint().exact());
        let body = ResponseBody::inner(body);
        let (body, outcome) = match filling.record(&head, declared) {
            None => (body, not_stored(&head)),
            Some(copy) => {
                let mut recording = Recording::new(body, copy);
                let outcome = match recording.read_ahead().await {
                    true => CacheStatus::Stored(reason),
                    false => not_stored(&head),
                };
                if has_client && !is_known {
                    (recording.relay(), outcome)
                } else {
                    let finished = timeout(UNATTENDED_LIMIT, recording.finish());
                    engine.config.redis.spawn(Owner::HttpCache, finished);
                    (ResponseBody::default(), outcome)
                }
            }
        };
        if is_known {
            return Ok((not_modified(head.headers), outcome));
        }
        Ok((Response::from_parts(head, body), outcome))
    }
}

/// The stale response, brought up to date by a 304 and stored again.
async fn renew(filling: Filling, stale: Hit, not_modified: &response::Parts) -> StoredResponse {
    let mut response = stale.cached.response.clone();
    let is_confirmed = confirms(&not_modified.headers, &response.headers);
    let update = StoredResponse::new(not_modified.status, &not_modified.headers);
    freshen(&mut response.headers, update.headers);
    if is_confirmed {
        let (tags, extensions) = (&stale.cached.tags, &not_modified.extensions);
        filling.store_again(&response, tags, extensions).await;
    } else {
        filling.pass();
    }
    response
}

/// What a stale response can stand in for (RFC 5861, section 4).
fn is_failure<R>(response: &Response<R>) -> bool {
    let status = grpc::code(response.headers()).map_or(response.status(), grpc::http_status);
    matches!(status.as_u16(), 500 | 502 | 503 | 504)
}
