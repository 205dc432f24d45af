//! The session that handlers see.
//!
//! Its methods change the visit, and are saved later, unless they are `atomic` or serve a long `connection`.

mod atomic;
mod connection;
pub(super) mod sign_in;

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::sign_in::SignIn;
use super::layer::transport::Notice;
use super::visit::parts::Part;
use super::visit::shared::Visit;
use crate::codec::to_json;
use crate::error::{Error, ErrorKind, Result};

/// A visitor's session: an axum extractor, and a request extension on tonic and hyper.
///
/// It is loaded on first use. Fields hold JSON. Changes are written together when the handler has
/// answered, unless it answered with a server error or with a [`Rejection`](crate::Rejection).
/// [`get_or_insert`](Self::get_or_insert), [`increment`](Self::increment), [`take`](Self::take) and
/// [`destroy`](Self::destroy) act at once.
///
/// If Redis fails or a change cannot be saved, the layer replaces the handler's response. After a
/// value was refused, a handler may answer with its own client error, or succeed once it has set or
/// removed that field.
///
/// Clones belong to the same request. Once its response has left, as in a stream, each read first
/// asks Redis whether the session has [ended](Self::ended), and finds it empty if so.
///
/// It can no longer change fields then, but `destroy` works. Of two requests that insert the same
/// field, the later write wins. A handler that cancels a write, a sign-in or a logout midway gets
/// 503.
#[derive(Clone)]
pub struct Session(pub(crate) Arc<Visit>);

crate::host_traits::axum_extractor!(
    Session,
    "the request has no `Session`: add `SessionLayer` around this route, and check its `skip_if`"
);

impl Session {
    /// The empty session of a new visitor, to call a handler without its layer. Its clones share
    /// its fields. Only `sign_in` and the operations that act at once reach `redis`.
    #[cfg(feature = "testing")]
    pub fn for_test(redis: &crate::Redis) -> Self {
        let (request, ()) = http::Request::new(()).into_parts();
        let config = crate::session::SessionLayer::new(redis).config;
        let (tokens, privacy) = Default::default();
        Self(Arc::new(Visit::new(
            config, tokens, None, privacy, &request,
        )))
    }

    /// The value of a field. A value of another type is a [`Codec`](ErrorKind::Codec) error.
    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let state = self.0.read(Part::Field(name)).await?;
        let json = state.fields.get(name);
        json.map(|json| decode(name, json)).transpose()
    }

    /// The names of all fields, sorted.
    pub async fn names(&self) -> Result<Vec<String>> {
        Ok(self.0.read(Part::Names).await?.fields.names())
    }

    /// Sets a field. Over the size limit it is a [`TooLarge`](ErrorKind::TooLarge) error, and
    /// changes nothing. So does a value that JSON cannot hold, such as NaN, as a
    /// [`Codec`](ErrorKind::Codec) error.
    pub fn insert<T: Serialize>(
        &self,
        name: &str,
        value: T,
    ) -> impl Future<Output = Result<()>> + Send {
        let json = encode(name, &value);
        async move {
            let mut state = self.0.write().await?;
            let set = json.and_then(|json| state.fields.set(name, json, self.0.config.max_size()));
            state.fields.note(name, set)
        }
    }

    /// Removes a field.
    pub async fn remove(&self, name: &str) -> Result<()> {
        self.0.write().await?.fields.remove(name);
        Ok(())
    }

    /// Removes all fields, and logs a signed-in user out as [`destroy`](Self::destroy) does. An
    /// anonymous visitor keeps the ID.
    pub async fn clear(&self) -> Result<()> {
        let unfinished = self.0.begin();
        if unfinished.finish(self.0.change().await)?.can_log_out() {
            return self.destroy().await;
        }
        self.0.write().await?.clear();
        Ok(())
    }

    /// Signs a user in: rotates the ID, starts the absolute timeout again and adds the session to
    /// the user's [`Sessions`](crate::session::Sessions).
    ///
    /// An anonymous visitor's fields stay. If another user was signed in, all fields are removed,
    /// also those that this request has set for that user. So insert the new user's afterwards.
    ///
    /// If a login form is sent twice within 10 seconds, each answer has a session with the
    /// visitor's fields.
    ///
    /// This does not know when you checked the password. If the password can change in between,
    /// sign in before the last check, and [`destroy`](Self::destroy) the session if that check
    /// fails.
    ///
    /// ```
    /// # use redis_layers::session::{Session, SignIn};
    /// # async fn run(session: Session) -> redis_layers::Result<()> {
    /// session.sign_in("alice").await?;
    ///
    /// let month = std::time::Duration::from_secs(30 * 24 * 3600);
    /// session.sign_in(SignIn::new("alice").remember_for(month)).await
    /// # }
    /// ```
    pub fn sign_in(&self, user: impl Into<SignIn>) -> impl Future<Output = Result<()>> + Send {
        let details = user.into();
        async move {
            let mut state = self.0.write().await?;
            let unfinished = self.0.begin();
            unfinished.require(state.sign_in(&self.0.config, details).await)
        }
    }

    /// The user who is signed in.
    pub async fn user(&self) -> Result<Option<String>> {
        Ok(self.0.read(Part::User).await?.user().map(str::to_owned))
    }

    /// Gives the session a new ID, as is due when its privileges change. Requests that still hold
    /// the old one can no longer read or write.
    ///
    /// For 10 seconds their writes get 409, so that they cannot replace the new cookie. For a
    /// minute, a signed-in user's previous ID can still log out. A client that misses the response
    /// is logged out, so do not rotate on a timer.
    pub async fn rotate_id(&self) -> Result<()> {
        self.0.write().await?.rotate();
        Ok(())
    }

    /// Logs out: ends the session at once, and has the client forget its ID.
    ///
    /// A write after this starts a new, anonymous session.
    pub async fn destroy(&self) -> Result<()> {
        let unfinished = self.0.begin();
        unfinished.require(match self.0.change().await {
            Ok(mut state) => state.destroy(&self.0.config, self.0.has_id()).await,
            Err(error) => Err(error),
        })
    }

    /// Saves, then ends the signed-in user's other sessions, and gives their number.
    pub async fn revoke_others(&self) -> Result<usize> {
        let mut state = self.0.write().await?;
        self.0.save(&mut state, false).await?;
        let Some((user, stored)) = state.user().zip(state.stored.as_ref()) else {
            return Ok(0);
        };
        let (sessions, unfinished) = (&self.0.config.sessions, self.0.begin());
        unfinished.require(sessions.revoke_beside(user, &stored.head.public_id).await)
    }

    /// Writes the changes so far now, whatever the response will be.
    pub async fn save(&self) -> Result<()> {
        let mut state = self.0.write().await?;
        self.0.save(&mut state, false).await
    }

    /// Saves, and gives the secret ID if this request made a new one, for an API that returns its
    /// token in a body.
    pub async fn issued_token(&self) -> Result<Option<String>> {
        let mut state = self.0.write().await?;
        self.0.save(&mut state, false).await?;
        Ok(match &state.notice {
            Some(Notice::Keep { token, .. }) => Some(token.reveal().to_owned()),
            _ => None,
        })
    }

    /// A name for the session that survives rotation and grants nothing, so it may be logged and
    /// shown. `None` until the session is saved.
    pub async fn public_id(&self) -> Result<Option<String>> {
        let state = self.0.read(Part::PublicId).await?;
        Ok(state
            .stored
            .as_ref()
            .map(|stored| stored.head.public_id.clone()))
    }
}

fn encode<T: Serialize>(name: &str, value: &T) -> Result<Vec<u8>> {
    to_json(value).map_err(|cause| {
        let message = format!("cannot encode the session field {name:?}");
        Error::caused_by(ErrorKind::Codec, message, cause)
    })
}

fn decode<T: DeserializeOwned>(name: &str, json: &[u8]) -> Result<T> {
    // The cause is left out: serde quotes the value, which may be a secret.
    serde_json::from_slice(json).map_err(|_| {
        let expected = std::any::type_name::<T>();
        let message = format!("the session field {name:?} does not hold a `{expected}`");
        Error::new(ErrorKind::Codec, message)
    })
}

debug_fields!(Session, |_it|);
