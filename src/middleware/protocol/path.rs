//! A request's path, as its handler will understand it.

use http::Uri;
use http::request::Parts;

use super::grpc::Protocol;

/// The URI that the client sent, before a nested router stripped its start.
pub(crate) fn original_uri(request: &Parts) -> &Uri {
    crate::middleware::host::original_uri(request).unwrap_or(&request.uri)
}

/// The axum route that matched, or the gRPC method.
pub(crate) fn route(request: &Parts) -> Option<&str> {
    crate::middleware::host::route(request, Protocol::of(&request.headers).is_grpc())
}
