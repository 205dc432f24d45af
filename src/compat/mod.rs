//! All that knows of axum and tonic, each behind its feature.

#[cfg(feature = "axum08")]
mod axum;
#[cfg(feature = "tonic014")]
mod tonic;

use std::net::SocketAddr;

use http::request::Parts;

use crate::middleware::Protocol;

#[cfg(feature = "axum08")]
pub(crate) use self::axum::{extension, original_uri, path_param};

pub(crate) fn peer(request: &Parts) -> Option<SocketAddr> {
    #[cfg(feature = "axum08")]
    if let Some(peer) = axum::peer(request) {
        return Some(peer);
    }
    #[cfg(feature = "tonic014")]
    if let Some(peer) = tonic::peer(request) {
        return Some(peer);
    }
    let _ = request;
    None
}

pub(crate) fn route(request: &Parts) -> Option<&str> {
    let is_grpc = Protocol::of(&request.headers).is_grpc();
    #[cfg(feature = "axum08")]
    if let Some(route) = axum::route(request) {
        // Elsewhere a client could escape its route's key by claiming to speak gRPC.
        if !(is_grpc && axum::is_grpc_service(route)) {
            return Some(route);
        }
    }
    is_grpc.then(|| request.uri.path())
}

#[cfg(not(feature = "axum08"))]
pub(crate) fn original_uri(_: &Parts) -> Option<&http::Uri> {
    None
}

#[cfg(not(feature = "axum08"))]
pub(crate) fn path_param(_: &mut Parts, _: &str) -> Result<Vec<u8>, crate::Rejection> {
    let fix = "path parameters need the `axum08` feature";
    Err(crate::Rejection::new(crate::RejectionKind::Internal, fix))
}

/// Makes a request extension an axum extractor, plain and in an `Option`.
///
/// `$missing` is the text of the 500 for a handler that asks for it in vain.
macro_rules! axum_extractor {
    ($extension:ty, $missing:expr) => {
        #[cfg(feature = "axum08")]
        impl<S: Sync> ::axum::extract::FromRequestParts<S> for $extension {
            type Rejection = $crate::Rejection;

            async fn from_request_parts(
                request: &mut http::request::Parts,
                _: &S,
            ) -> ::std::result::Result<Self, $crate::Rejection> {
                $crate::compat::extension(request, $missing)
            }
        }

        #[cfg(feature = "axum08")]
        impl<S: Sync> ::axum::extract::OptionalFromRequestParts<S> for $extension {
            type Rejection = ::std::convert::Infallible;

            async fn from_request_parts(
                request: &mut http::request::Parts,
                _: &S,
            ) -> ::std::result::Result<Option<Self>, ::std::convert::Infallible> {
                Ok(request.extensions.get::<Self>().cloned())
            }
        }
    };
}
pub(crate) use axum_extractor;

/// Lets tonic's `add_service` take a service that a layer has wrapped.
macro_rules! named_service {
    ($service:ident) => {
        #[cfg(feature = "tonic014")]
        impl<S: ::tonic::server::NamedService> ::tonic::server::NamedService for $service<S> {
            const NAME: &'static str = S::NAME;
        }
    };
}
pub(crate) use named_service;
