//! What the layer and the handler share during one request.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use http::request::Parts;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::time::Instant;

use super::parts::{Part, value_of};
use super::state::State;
use crate::client::KeyName;
use crate::error::{Error, ErrorKind, Result};
use crate::middleware::Privacy;
use crate::session::layer::config::Config;
use crate::session::layer::cross_site::CrossSite;
#[cfg(feature = "idempotency")]
use crate::session::layer::detached::Detachment;
use crate::session::layer::transport::Notice;
use crate::session::store::operations::lost;
use crate::session::store::record::Record;
use crate::session::store::token::Token;
#[cfg(feature = "tower-sessions015")]
use crate::session::tower::import::OldSession;
use crate::session::users::Sessions;

tokio::task_local! {
    /// The innermost session of the request whose handler is being polled.
    pub(crate) static CURRENT: Option<Arc<Visit>>;
}

pub(crate) struct Visit {
    pub(crate) config: Arc<Config>,
    pub(crate) tokens: Vec<Token>,
    outer: Option<Arc<Self>>,
    cross_site: Option<Box<CrossSite>>,
    #[cfg(feature = "idempotency")]
    pub(crate) detachment: Detachment,
    #[cfg(feature = "tower-sessions015")]
    old_session: Option<Box<OldSession>>,
    began: Instant,
    pub(crate) privacy: Privacy,
    is_answered: AtomicBool,
    is_kept_alive: AtomicBool,
    /// `None` until it is loaded.
    state: Mutex<Option<State>>,
    /// Decides the response, whatever the handler made of it.
    pub(crate) failure: OnceLock<Error>,
    pub(crate) preloaded: OnceLock<Caller>,
}

/// Who sent the request, as Redis confirmed it.
pub(crate) struct Caller {
    pub(crate) public_id: Option<String>,
    pub(crate) user: Option<String>,
    /// As JSON. They are copied when a key first needs one.
    fields: OnceLock<HashMap<String, String>>,
}

/// What the session means for the response.
pub(crate) struct Conclusion {
    pub(crate) is_used: bool,
    pub(crate) notice: Option<Notice>,
    pub(crate) side_notice: Option<Notice>,
    pub(crate) failure: Option<Error>,
}

/// What the handler's response says of its work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Success,
    ClientError,
    /// It gave up midway, so its changes may be half of what it meant.
    Failure,
}

/// A change under way, which fails the request if the handler drops it.
#[must_use]
pub(crate) struct Unfinished<'a>(Option<&'a Visit>);

impl Unfinished<'_> {
    pub(crate) fn finish<T>(mut self, result: Result<T>) -> Result<T> {
        self.0 = None;
        result
    }

    /// As [`finish`](Self::finish), and any error fails the request.
    pub(crate) fn require<T>(self, result: Result<T>) -> Result<T> {
        if let (Some(visit), Err(error)) = (self.0, &result) {
            visit.fail(error);
        }
        self.finish(result)
    }
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(visit) = self.0 {
            let message = "a change to the session was cancelled; it may have run";
            visit.fail(&Error::new(ErrorKind::TimedOut, message));
        }
    }
}

type Guard<'a> = MappedMutexGuard<'a, State>;

impl Visit {
    /// `outer` is the session of another name that the request has already.
    pub(crate) fn new(
        config: Arc<Config>,
        tokens: Vec<Token>,
        outer: Option<Arc<Self>>,
        request: &mut Parts,
    ) -> Self {
        let mut visit = Self {
            #[cfg(feature = "tower-sessions015")]
            old_session: OldSession::of(&config, request),
            config,
            tokens,
            outer,
            cross_site: None,
            #[cfg(feature = "idempotency")]
            detachment: Detachment::default(),
            began: Instant::now(),
            privacy: Privacy::of(&mut request.extensions),
            is_answered: AtomicBool::new(false),
            is_kept_alive: AtomicBool::new(false),
            state: Mutex::new(None),
            failure: OnceLock::new(),
            preloaded: OnceLock::new(),
        };
        let cookie = visit.config.cookie();
        visit.cross_site = cookie.and_then(|it| CrossSite::of(it, request, visit.has_id()));
        visit
    }

    /// This session and the request's others, from the inside out.
    pub(crate) fn outwards(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        std::iter::successors(Some(self), |visit| visit.outer.as_ref())
    }

    pub(crate) fn has_id(&self) -> bool {
        #[cfg(feature = "tower-sessions015")]
        if self.old_session.is_some() {
            return true;
        }
        !self.tokens.is_empty() || (self.cross_site.as_ref()).is_some_and(|it| it.token.is_some())
    }

    pub(crate) fn note_kept_alive(&self) {
        self.is_kept_alive.store(true, Relaxed);
    }

    pub(crate) async fn preload(&self) -> Result<()> {
        let state = self.loaded().await?;
        self.preloaded.get_or_init(|| Caller {
            public_id: state.stored.as_ref().map(|stored| stored.public_id.clone()),
            user: state.user().map(str::to_owned),
            fields: OnceLock::new(),
        });
        Ok(())
    }

    /// The JSON of all fields of a preloaded session. `None` while another task is using it.
    pub(crate) fn preloaded_fields(&self) -> Option<&HashMap<String, String>> {
        let copy = &self.preloaded.get()?.fields;
        copy.get().or_else(|| {
            let state = self.state.try_lock().ok()?;
            let fields = &state.as_ref()?.fields;
            let pairs = fields.names().into_iter().filter_map(|name| {
                let json = String::from_utf8_lossy(fields.get(&name)?).into_owned();
                Some((name, json))
            });
            Some(copy.get_or_init(|| pairs.collect()))
        })
    }

    /// For a cache, which compares parts of the session without using it.
    pub(crate) fn peek(&self, part: &str) -> Option<Vec<u8>> {
        value_of(self.state.try_lock().ok()?.as_ref()?, part)
    }

    pub(crate) async fn read(&self, part: Part<'_>) -> Result<Guard<'_>> {
        // A cache can look at only the outermost of a request's sessions.
        if self.privacy.has_reader() {
            self.privacy.note_change();
        } else {
            self.privacy.note_read(part.name());
        }
        let mut state = self.loaded().await?;
        // Boxed, so that the future of the usual read stays small.
        if self.is_answered.load(Relaxed)
            && let Err(error) = self.confirm(&mut state).boxed().await
            && !self.config.tolerates(&error)
        {
            return Err(error);
        }
        Ok(state)
    }

    /// As [`State::confirm`]. Changes that are lost with the session fail the request.
    pub(crate) async fn confirm(&self, state: &mut State) -> Result<Option<Record>> {
        let is_changed = state.stored.is_some() && state.has_changes();
        let record = state.confirm(&self.config).await?;
        if record.is_none() && is_changed {
            self.fail(&lost());
        }
        Ok(record)
    }

    /// The key of the session, which is saved first if this request begins it.
    pub(crate) async fn stored_key(&self) -> Result<Option<KeyName>> {
        let mut state = self.loaded().await?;
        if state.stored.is_none() && state.has_changes() {
            self.save(&mut state, false).await?;
        }
        Ok(state.stored.as_ref().map(|stored| stored.key.clone()))
    }

    /// The session, whatever has failed since it was loaded.
    pub(crate) async fn as_loaded(&self) -> Guard<'_> {
        MutexGuard::map(self.state.lock().await, Option::get_or_insert_default)
    }

    /// The session, for a change that needs no live one.
    pub(crate) async fn change(&self) -> Result<Guard<'_>> {
        self.privacy.note_change();
        self.loaded().await
    }

    pub(crate) async fn write(&self) -> Result<Guard<'_>> {
        let unfinished = self.begin();
        let state = unfinished.finish(self.change().await)?;
        if self.is_answered.load(Relaxed) {
            let message = "a session cannot be changed after its response has left";
            return Err(Error::config(message));
        }
        self.watch(state.check_writable())?;
        Ok(state)
    }

    pub(crate) fn begin(&self) -> Unfinished<'_> {
        Unfinished(Some(self))
    }

    /// Makes the request fail if Redis did, or if the session is over. The handler may recover
    /// from an error that is about one value.
    pub(crate) fn watch<T>(&self, result: Result<T>) -> Result<T> {
        use ErrorKind::{Codec, InvalidInput, TooLarge};
        result.inspect_err(|error| {
            if !matches!(error.kind(), Codec | InvalidInput | TooLarge) {
                self.fail(error);
            }
        })
    }

    /// Any failure fails the request, since the changes are gone.
    pub(crate) async fn save(&self, state: &mut State, is_last: bool) -> Result<()> {
        let unfinished = self.begin();
        let span = self.config.sessions.store().span("save");
        unfinished.require(span.run(state.save(&self.config, is_last)).await)
    }

    pub(crate) async fn finish(&self, verdict: Verdict) -> Conclusion {
        let mut state = self.last_state().await;
        // A timeout further in may have answered for a handler that goes on, and saves by itself.
        #[cfg(feature = "idempotency")]
        let is_over = self.detachment.leave();
        #[cfg(not(feature = "idempotency"))]
        let is_over = true;
        if is_over {
            self.is_answered.store(true, Relaxed);
            self.commit(&mut state, verdict, true).await;
        }
        let failure = self.failure.get().cloned();
        let is_lost = failure
            .as_ref()
            .is_some_and(|e| e.kind() == ErrorKind::Lost);
        let notice = state.as_mut().and_then(|state| state.notice.take());
        let mut notice = notice.filter(|notice| !is_lost || matches!(notice, Notice::Forget));
        let has_rotated = state.as_ref().is_some_and(|state| state.has_rotated);
        let side_notice =
            (self.cross_site.as_ref()).and_then(|it| it.divert(&mut notice, has_rotated));
        if notice.is_some() || side_notice.is_some() {
            self.privacy.mark_private();
        }
        Conclusion {
            is_used: self.privacy.is_private(),
            notice,
            side_notice,
            failure,
        }
    }

    /// The session as the handler left it, if it was loaded or has to be.
    pub(crate) async fn last_state(&self) -> MutexGuard<'_, Option<State>> {
        // Boxed, as below. A failure is noted.
        if self.is_kept_alive.load(Relaxed)
            && let Ok(mut state) = self.loaded().boxed().await
        {
            state.keep_alive();
        }
        self.state.lock().await
    }

    /// Saves or drops the handler's changes. A failure is noted.
    pub(crate) async fn commit(&self, state: &mut Option<State>, verdict: Verdict, is_last: bool) {
        let Some(state) = state else {
            return;
        };
        match (verdict, state.fields.refusal()) {
            (Verdict::Failure, _) => state.discard_changes(),
            (Verdict::Success, Some(ignored)) => self.fail(ignored),
            _ => {}
        }
        if self.failure.get().is_none() && state.may_need_saving() {
            // Boxed, so that a read's future stays small.
            let _ = Box::pin(self.save(state, is_last)).await;
        }
        #[cfg(feature = "tower-sessions015")]
        if let Some(old) = &self.old_session
            && let Err(error) = old
                .conclude(&self.config, state.notice.as_ref())
                .boxed()
                .await
        {
            self.fail(&error);
        }
    }

    /// Ends the session of the request that is being handled, if it is `user`'s among `sessions`
    /// and `is_revoked` says so of its public ID. That request can then sign in again.
    pub(crate) async fn revoke_current(
        sessions: &Sessions,
        user: &str,
        is_revoked: impl Fn(&str) -> bool,
    ) -> Result<bool> {
        let is_wanted =
            |visit: &&Arc<Self>| visit.config.sessions.store().is_same(sessions.store());
        let find =
            |current: &Option<Arc<Self>>| current.as_ref()?.outwards().find(is_wanted).cloned();
        let Some(visit) = CURRENT.try_with(find).ok().flatten() else {
            return Ok(false);
        };
        // That failure is the request's, and must not stop the revocation.
        let Ok(mut state) = visit.loaded().await else {
            return Ok(false);
        };
        let is_ended = state.revoke(sessions, user, is_revoked).await?;
        if is_ended {
            visit.privacy.note_change();
        }
        Ok(is_ended)
    }

    pub(crate) fn fail(&self, error: &Error) {
        self.failure.get_or_init(|| error.clone());
    }

    async fn load(&self) -> Result<State> {
        if !self.has_id() {
            return Ok(State::default());
        }
        let store = self.config.sessions.store();
        store.refuse_eviction().await?;
        let own = store.span("load").run_labelled(self.fetch()).await?;
        match &self.cross_site {
            Some(side) => side.join(&self.config, own, self.began).boxed().await,
            None => Ok(own),
        }
    }

    async fn fetch(&self) -> Result<State> {
        #[cfg(feature = "tower-sessions015")]
        if let Some(old) = &self.old_session {
            return old
                .load(&self.config, &self.tokens, self.began)
                .boxed()
                .await;
        }
        State::load(&self.config, &self.tokens, self.began).await
    }

    async fn loaded(&self) -> Result<Guard<'_>> {
        let mut state = self.state.lock().await;
        if let Some(error) = self.failure.get() {
            return Err(error.clone());
        }
        if state.is_none() {
            // Boxed, so that the client's futures add neither size nor type depth to every handler.
            let loaded = self.load().boxed().await;
            let loaded = loaded.or_else(|error| match self.config.tolerates(&error) {
                true => Ok(State::unavailable(error)),
                false => Err(error),
            });
            *state = Some(self.watch(loaded)?);
        }
        Ok(MutexGuard::map(state, Option::get_or_insert_default))
    }
}
