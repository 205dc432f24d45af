//! Tells a failure of the client's upload from one of the service that was reading it.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use http_body::Body;
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;

use super::request::find;
use crate::error::BoxError;

#[derive(Clone, Default)]
pub(crate) struct Upload(Option<Arc<AtomicBool>>);

impl Upload {
    /// Only the bodies of axum and tonic can be watched.
    pub(crate) fn watch(body: &mut dyn Any) -> Self {
        // Wrapped twice, the error of a length limit would no longer give 413.
        #[cfg(feature = "axum08")]
        if let Some(upload) = Self::watch_as(body, axum::Error::into_inner, axum::body::Body::new) {
            return upload;
        }
        #[cfg(feature = "tonic014")]
        if let Some(upload) = Self::watch_as(body, Into::into, tonic::body::Body::new) {
            return upload;
        }
        let _ = body;
        Self::default()
    }

    fn watch_as<B>(
        body: &mut dyn Any,
        cause_of: fn(B::Error) -> BoxError,
        wrap: fn(UnsyncBoxBody<Bytes, BoxError>) -> B,
    ) -> Option<Self>
    where
        B: Body<Data = Bytes> + Default + Send + Unpin + 'static,
    {
        let body = find::<B>(body).filter(|body| !body.is_end_stream())?;
        let has_failed = Arc::<AtomicBool>::default();
        let upload = Self(Some(Arc::clone(&has_failed)));
        let watched = std::mem::take(body).map_err(move |error| {
            has_failed.store(true, Relaxed);
            cause_of(error)
        });
        *body = wrap(watched.boxed_unsync());
        Some(upload)
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|has_failed| has_failed.load(Relaxed))
    }
}
