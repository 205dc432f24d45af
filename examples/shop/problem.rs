//! How a handler fails.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use redis_layers::ErrorKind;
use serde_json::json;

use crate::database::DatabaseError;

const MAX_NAME_SIZE: usize = 256;

pub(crate) type Answer<T> = Result<T, Problem>;

pub(crate) enum Problem {
    Refused(StatusCode, &'static str),
    Redis(redis_layers::Error),
}

pub(crate) const NO_SUCH_PRODUCT: Problem =
    Problem::Refused(StatusCode::NOT_FOUND, "there is no such product");

/// The name of a user, an item, a player or a customer, without the space around it.
pub(crate) fn name(text: &str) -> Answer<&str> {
    let why = match text.trim() {
        "" => "a name cannot be blank",
        name if name.len() > MAX_NAME_SIZE => "that name is too long",
        name if name.contains('\0') => "a name cannot have the byte 0",
        name => return Ok(name),
    };
    Err(Problem::Refused(StatusCode::BAD_REQUEST, why))
}

impl From<redis_layers::Error> for Problem {
    fn from(error: redis_layers::Error) -> Self {
        match error.kind() {
            // The library's own text names its options, which mean nothing to a customer.
            ErrorKind::TooLarge => Self::Refused(
                StatusCode::PAYLOAD_TOO_LARGE,
                "that is more than the shop can keep",
            ),
            _ => Self::Redis(error),
        }
    }
}

impl From<DatabaseError> for Problem {
    fn from(error: DatabaseError) -> Self {
        tracing::error!(%error, "the database failed");
        Self::Refused(StatusCode::INTERNAL_SERVER_ERROR, "the database failed")
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        match self {
            Self::Refused(status, detail) => {
                let body = Json(json!({ "status": status.as_u16(), "detail": detail }));
                (status, [(CONTENT_TYPE, "application/problem+json")], body).into_response()
            }
            Self::Redis(error) => error.into_response(),
        }
    }
}
