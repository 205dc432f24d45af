//! One request's turn to store a response, or to note that it cannot be stored.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Extensions, HeaderMap, response};
use tokio::time::{Instant, timeout};

use super::draft::{Context, Draft};
use super::engine::Engine;
use super::entry::{Call, Stored};
use super::foreign::ForeignSession;
use super::lookup::Lookup;
use super::plan::Forwarding;
use super::policy::storage::is_about_the_request;
use super::recording::{BodyCopy, Ending};
use crate::error::{Error, ErrorKind};
use crate::middleware::Privacy;
use crate::middleware::stored_response::StoredResponse;
use crate::store::Fill;

/// How long others wait for a body of unknown length, which may be an endless stream.
const STREAM_GRACE: Duration = Duration::from_millis(250);

pub(super) struct Filling {
    fill: Fill<Stored>,
    context: Context,
}

impl Filling {
    pub(super) fn new(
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
            context: Context {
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
    pub(super) fn record(
        mut self,
        head: &response::Parts,
        length: Option<u64>,
    ) -> Option<BodyCopy> {
        if is_about_the_request(head.status) {
            return None;
        }
        let context = &mut self.context;
        context.note_variant(&head.headers);
        let limit = context.engine.config.max_response_size;
        let draft = context.draft(head.status, &head.headers, &[], &head.extensions);
        match draft.filter(|_| length.is_none_or(|length| length <= limit as u64)) {
            Some(draft) => {
                let (copy, ending) = BodyCopy::new(limit, length);
                let redis = context.engine.config.redis.clone();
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
    pub(super) async fn store_again(
        self,
        response: &StoredResponse,
        tags: &[String],
        extensions: &Extensions,
    ) {
        match self
            .context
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
    pub(super) fn pass(self) {
        if self.context.needs_pass() {
            // It is sent whether or not it is awaited.
            drop(self.fill.store(self.context.pass(Vec::new())));
        }
    }

    /// Lets the requests that wait in this process go on at once.
    pub(super) fn fail(self) {
        let error = Error::new(ErrorKind::Application, "the inner service failed");
        self.fill.fail(error);
    }

    async fn store_when_recorded(
        mut self,
        draft: Draft,
        ending: impl Future<Output = Option<Ending>>,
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
            Some(Ending::Complete {
                body,
                trailers,
                is_stored,
            }) => {
                let _ = is_stored.send(self.store(draft, body, trailers).await);
            }
            Some(Ending::TooLarge) => self.pass(),
            // Cut short: one of those who wait takes over.
            None => {}
        }
    }

    /// Exchanges the fill for one that nobody waits for. `None` if an invalidation came first, or
    /// Redis has failed: the end of the body then does not wait for it again.
    async fn release_waiters(self, draft: &Draft) -> Option<Self> {
        if !self.context.needs_pass() {
            return Some(self);
        }
        // The second fill knows of invalidations from now on, and the first of those until now.
        let query = self.context.lookup.query(&|_| true);
        let alone = match self.fill.failure() {
            None => Some(self.context.engine.store.fill_alone(query).await),
            Some(_) => None,
        };
        let Some(alone) = alone.filter(|alone| alone.failure().is_none()) else {
            self.pass();
            return None;
        };
        let Self { fill, context } = self;
        let has_held = fill.store(context.pass(draft.cached.tags.clone())).await;
        has_held.ok()?.then_some(Self {
            fill: alone,
            context,
        })
    }

    async fn store(self, draft: Draft, body: Bytes, trailers: Option<HeaderMap>) -> bool {
        let Some(record) = self.context.record(draft, body, trailers) else {
            self.pass();
            return false;
        };
        self.fill.store(record).await.unwrap_or_else(|error| {
            // This logs it. The handler has run, so there is nothing left to refuse.
            let _ = self.context.engine.config.options.tolerate(error);
            false
        })
    }
}
