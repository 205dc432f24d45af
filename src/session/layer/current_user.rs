//! The axum extractor for the signed-in user.

use std::fmt;

use axum::body::Body;
use axum::extract::{FromRequestParts, OptionalFromRequestParts};
use axum::response::{IntoResponse, Response};
use http::HeaderValue;
use http::header::WWW_AUTHENTICATE;
use http::request::Parts;

use super::service::Refusing;
use super::transport::Transport;
use crate::middleware::{Rejection, RejectionKind};
use crate::session::handle::Session;
use crate::session::visit::parts::Part;

/// The user who is [signed in](Session::sign_in), as an axum extractor. Anybody else gets 401,
/// which the layer's [`on_reject_with`](crate::session::SessionLayer::on_reject_with) can turn into a redirect.
///
/// If Redis cannot say who is signed in, the answer is 503 and never 401. As an `Option` it is
/// what [`Session::user`] gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CurrentUser(String);

impl CurrentUser {
    /// The user with this ID, to call a handler without its layer.
    #[cfg(feature = "testing")]
    pub fn for_test(id: impl Into<String>) -> Self {
        Self(id.into())
    }

    /// The application's ID for the user.
    pub fn id(&self) -> &str {
        &self.0
    }

    /// The ID, owned.
    pub fn into_id(self) -> String {
        self.0
    }
}

impl fmt::Display for CurrentUser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<S: Sync> FromRequestParts<S> for CurrentUser {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Response> {
        let session = session_of(request)
            .await
            .map_err(Rejection::into_response)?;
        let user = session.0.read(Part::User).await.and_then(|state| {
            state.check_available()?;
            Ok(state.user().map(|user| Self(user.to_owned())))
        });
        let rejection = match user {
            Ok(Some(user)) => return Ok(user),
            Ok(None) => nobody(&session),
            Err(error) => error.into(),
        };
        Err(refuse(&session, request, rejection))
    }
}

impl<S: Sync> OptionalFromRequestParts<S> for CurrentUser {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Option<Self>, Response> {
        let session = session_of(request)
            .await
            .map_err(Rejection::into_response)?;
        match session.user().await {
            Ok(user) => Ok(user.map(Self)),
            Err(error) => Err(refuse(&session, request, error.into())),
        }
    }
}

async fn session_of(request: &mut Parts) -> Result<Session, Rejection> {
    <Session as FromRequestParts<()>>::from_request_parts(request, &()).await
}

fn nobody(session: &Session) -> Rejection {
    let rejection = Rejection::new(RejectionKind::Unauthenticated, "nobody is signed in");
    match session.0.config.checked {
        // HTTP has no challenge for a cookie or a header of the application's.
        Ok(Transport::Bearer) => {
            rejection.with_headers(vec![(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))])
        }
        _ => rejection,
    }
}

fn refuse(session: &Session, request: &Parts, rejection: Rejection) -> Response {
    let options = &Refusing::of(&request.extensions, &session.0).options;
    let response = options.reject::<Body>(request, rejection);
    response.map(Body::new)
}
