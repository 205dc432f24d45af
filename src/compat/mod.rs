//! Makes our types at home in axum and tonic: extractors, responses and statuses.

#[cfg(feature = "axum08")]
mod axum;
#[cfg(all(feature = "axum08", feature = "idempotency"))]
pub(crate) mod axum_body;
#[cfg(feature = "tonic014")]
mod tonic;

use std::any::Any;

use crate::middleware::StallLimit;

#[cfg(feature = "axum08")]
pub(crate) use self::axum::extension;

/// Makes a request body of axum or tonic fail once its client stalls. Others are left as they are.
pub(crate) fn limit_stalls(body: &mut dyn Any, mut limit: impl FnMut() -> StallLimit) {
    #[cfg(feature = "axum08")]
    crate::middleware::limit_stalls(body, &mut limit, ::axum::body::Body::new);
    #[cfg(feature = "tonic014")]
    crate::middleware::limit_stalls(body, &mut limit, ::tonic::body::Body::new);
    let _ = (body, &mut limit);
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
