//! The traits of axum and tonic that our types implement: extractors, responses and statuses.

#[cfg(feature = "axum08")]
mod axum;
#[cfg(feature = "tonic014")]
mod tonic;

#[cfg(feature = "axum08")]
pub(crate) use self::axum::extension;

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
                $crate::host_traits::extension(request, $missing)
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
