//! axum 0.8.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::request::Parts;

use crate::error::Error;
use crate::middleware::{Rejection, RejectionKind};

pub(crate) fn extension<T: Clone + Send + Sync + 'static>(
    request: &Parts,
    missing: &'static str,
) -> Result<T, Rejection> {
    let found = request.extensions.get::<T>().cloned();
    found.ok_or_else(|| Rejection::new(RejectionKind::Internal, missing).of_request(request))
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        if self.kind() == RejectionKind::Internal {
            let cause = self.error().map(tracing::field::display);
            tracing::error!(cause, "{self}");
        }
        self.finish(None, Body::from)
    }
}

/// Answers as its [`Rejection`] would, so that handlers can use `?`.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        Rejection::from(self).into_response()
    }
}
