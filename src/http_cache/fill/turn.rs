//! One request's turn to store a response, or to note that it cannot be stored.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Extensions, HeaderMap, response};
use tokio::time::Instant;

use super::draft::{Draft, Drafter};
use super::recording::{BodyCopy, Recorded};
use crate::error::{Error, ErrorKind};
use crate::http_cache::engine::Engine;
use crate::http_cache::entry::{Call, Stored};
use crate::http_cache::key::foreign::ForeignSession;
use crate::http_cache::key::lookup::Lookup;
use crate::http_cache::policy::storage::is_about_the_request;
use crate::http_cache::serve::plan::Forwarding;
use crate::middleware::Privacy;
use crate::middleware::stored_response::StoredResponse;
use crate::runtime::timeout;
use crate::store::Fill;

/// How long others wait for a body of unknown length, which may be an endless stream.
const STREAM_GRACE: Duration = Duration::from_millis(250);

pub(crate) struct Filling {
    fill: Fill<Stored>,
    drafter: Drafter,
}

impl Filling {
    pub(crate) fn new(
        engine: &Arc<Engine>,
        lookup: &Arc<Lookup>,
        headers: &Arc<HeaderMap>,
        forwarding: &mut Forwarding,
        privacy: &Privacy,
        foreign: &Arc<ForeignSession>,
    ) -> Option<Self> {
        let fill = forwarding.fill.take()?;
        let call = Call {
            started: Instant::now(),
            has_fill_token: fill.failure().is_none(),
        };
        Some(Self {
            fill,
            drafter: Drafter {
                engine: Arc::clone(engine),
                lookup: Arc::clone(lookup),
                request: Arc::clone(headers),
                privacy: privacy.clone(),
                foreign: Arc::clone(foreign),
                label: forwarding
                    .stale
                    .as_ref()
                    .map(|hit| hit.cached.label(lookup, headers)),
                pass_due: forwarding.pass_due,
                call,
            },
        })
    }

    /// A buffer for the copy of the body, if the response can be stored.
    pub(crate) fn record(
        mut self,
        head: &response::Parts,
        length: Option<u64>,
    ) -> Option<BodyCopy> {
        if is_about_the_request(head.status) {
            return None;
        }
        let drafter = &mut self.drafter;
        drafter.note_variant(&head.headers);
        let limit = drafter.engine.config.max_response_size;
        let draft = drafter.draft(head.status, &head.headers, &[], &head.extensions);
        match draft.filter(|_| length.is_none_or(|length| length <= limit as u64)) {
            Some(draft) => {
                let (copy, ending) = BodyCopy::new(limit, length);
                let redis = drafter.engine.config.redis.clone();
                // The body may be endless. A shutdown does wait for the write that follows it.
                redis.spawn_untracked(self.store_when_recorded(draft, ending, length.is_none()));
                return Some(copy);
            }
            // A pass would replace a stale response, and outlast what may be a brief fault.
            None if head.status.is_server_error() => self.fail(),
            None => self.pass(),
        }
        None
    }

    /// Stores a response that a 304 has renewed.
    pub(crate) async fn store_again(
        self,
        response: &StoredResponse,
        tags: &[String],
        extensions: &Extensions,
    ) {
        match self
            .drafter
            .draft(response.status, &response.headers, tags, extensions)
        {
            Some(draft) => {
                self.store(draft, response.body.clone(), response.trailers.clone())
                    .await;
            }
            None => self.pass(),
        }
    }

    /// Stores a hit-for-pass, so that requests that wait, and those of the next seconds, go on at once.
    pub(crate) fn pass(self) {
        if self.drafter.needs_pass() {
            // It is sent whether or not it is awaited.
            drop(self.fill.store(self.drafter.pass(Vec::new())));
        }
    }

    /// Lets the requests that wait in this process go on at once.
    pub(crate) fn fail(self) {
        let error = Error::new(ErrorKind::Application, "the inner service failed");
        self.fill.fail(error);
    }

    async fn store_when_recorded(
        mut self,
        draft: Draft,
        ending: impl Future<Output = Option<Recorded>>,
        may_be_endless: bool,
    ) {
        let mut ending = pin!(ending);
        let grace = if may_be_endless {
            STREAM_GRACE
        } else {
            Duration::MAX
        };
        let ending = match timeout(grace, &mut ending).await {
            Ok(ending) => ending,
            Err(_) => {
                let Some(alone) = self.release_waiters(&draft).await else {
                    return;
                };
                self = alone;
                ending.await
            }
        };
        match ending {
            Some(Recorded::Complete {
                body,
                trailers,
                is_stored,
            }) => {
                let _ = is_stored.send(self.store(draft, body, trailers).await);
            }
            Some(Recorded::TooLarge) => self.pass(),
            // Cut short: one of those who wait takes over.
            None => {}
        }
    }

    /// Exchanges the fill for one that nobody waits for. `None` if an invalidation came first, or
    /// Redis has failed: the end of the body then does not wait for it again.
    async fn release_waiters(self, draft: &Draft) -> Option<Self> {
        if !self.drafter.needs_pass() {
            return Some(self);
        }
        // The second fill knows of invalidations from now on, and the first of those until now.
        let query = self.drafter.lookup.query(&|_| true);
        let alone = match self.fill.failure() {
            None => Some(self.drafter.engine.store.fill_alone(query).await),
            Some(_) => None,
        };
        let Some(alone) = alone.filter(|alone| alone.failure().is_none()) else {
            self.pass();
            return None;
        };
        let Self { fill, drafter } = self;
        let has_held = fill.store(drafter.pass(draft.cached.tags.clone())).await;
        has_held.ok()?.then_some(Self {
            fill: alone,
            drafter,
        })
    }

    async fn store(self, draft: Draft, body: Bytes, trailers: Option<HeaderMap>) -> bool {
        let Some(record) = self.drafter.record(draft, body, trailers) else {
            self.pass();
            return false;
        };
        self.fill.store(record).await.unwrap_or_else(|error| {
            // This logs it. The handler has run, so there is nothing left to refuse.
            let _ = self.drafter.engine.config.options.tolerate(error);
            false
        })
    }
}
