//! What axum and tonic know about a request, each behind its feature: its peer, route and path.

#[cfg(feature = "axum08")]
mod axum;

use std::fmt::{self, Write};
use std::net::SocketAddr;

use http::request::Parts;
use http::{Extensions, Uri};

use super::protocol::grpc::Protocol;
use crate::error::{Error, Result};

#[cfg(feature = "axum08")]
pub(crate) use self::axum::path_param;

pub(crate) fn peer(request: &Parts) -> Option<SocketAddr> {
    #[cfg(feature = "axum08")]
    if let Some(peer) = axum::peer(request) {
        return Some(peer);
    }
    // tonic adds this beside its `TlsConnectInfo` too.
    #[cfg(feature = "tonic014")]
    if let Some(info) = (request.extensions).get::<tonic::transport::server::TcpConnectInfo>() {
        return info.remote_addr();
    }
    let _ = request;
    None
}

/// The axum route that matched, or the gRPC method.
pub(crate) fn route(request: &Parts) -> Option<&str> {
    let is_grpc = || Protocol::of(&request.headers).is_grpc();
    #[cfg(feature = "axum08")]
    if let Some(route) = axum::route(request) {
        // Elsewhere a client could escape its route's key by claiming to speak gRPC.
        if !(axum::is_grpc_service(route) && is_grpc()) {
            return Some(route);
        }
    }
    is_grpc().then(|| request.uri.path())
}

/// Whether the request's [`route`] is an axum router's choice. That of a gRPC method is not.
pub(crate) fn has_routed(request: &Parts) -> bool {
    #[cfg(feature = "axum08")]
    if let Some(chosen) = axum::route(request) {
        return route(request) == Some(chosen);
    }
    let _ = request;
    false
}

/// The URI that the client sent, before a nested router stripped its start.
pub(crate) fn original_uri(request: &Parts) -> &Uri {
    routed_uri(request).unwrap_or(&request.uri)
}

/// The same, but only in an axum router.
fn routed_uri(request: &Parts) -> Option<&Uri> {
    #[cfg(feature = "axum08")]
    if let Some(uri) = axum::original_uri(request) {
        return Some(uri);
    }
    let _ = request;
    None
}

/// Fails under a nested axum router if the start of the path, which that has taken off, is not known.
pub(crate) fn check_path(request: &Parts) -> Result<()> {
    let is_nesting = |name: &str| name.starts_with("axum::") && name.ends_with("::NestedPath");
    if routed_uri(request).is_none() && has_extension(&request.extensions, is_nesting) {
        return Err(Error::config(
            "under axum's `nest`, a layer sees the whole path only with the `axum08` feature: \
             enable it, or add the layer to the outermost router",
        ));
    }
    Ok(())
}

/// Looks at the names of the extensions' types, which needs no dependency on their crates.
pub(crate) fn has_extension(extensions: &Extensions, is_wanted: impl Fn(&str) -> bool) -> bool {
    struct Search<F>(F);

    impl<F: Fn(&str) -> bool> fmt::Write for Search<F> {
        fn write_str(&mut self, name: &str) -> fmt::Result {
            // The rest is punctuation.
            if name.len() > 2 && self.0(name) {
                Err(fmt::Error)
            } else {
                Ok(())
            }
        }
    }

    !extensions.is_empty() && write!(Search(is_wanted), "{extensions:?}").is_err()
}

/// Whether a tonic handler made this response of one of the crate's errors.
#[cfg(feature = "session")]
pub(crate) fn has_failed_status(response: &Extensions) -> bool {
    status_cause(response).is_some_and(|cause| cause.is::<Error>())
}

/// The error of which a tonic handler made this response.
pub(crate) fn status_cause(response: &Extensions) -> Option<&(dyn std::error::Error + 'static)> {
    #[cfg(feature = "tonic014")]
    if let Some(status) = response.get::<tonic::Status>() {
        return std::error::Error::source(status);
    }
    let _ = response;
    None
}
