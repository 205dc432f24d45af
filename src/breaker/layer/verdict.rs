//! Whether a call has worked, has failed, or says nothing about the service.

use std::any::Any;
use std::error::Error as StdError;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, Response, response};
use http_body::Body;
use http_body_util::BodyExt;
use parking_lot::Mutex;

use super::builder::Config;
use crate::breaker::BreakerPermit;
use crate::error::{BoxError, Error, ErrorKind};
use crate::middleware::{Rejection, RejectionKind, ResponseBody, grpc, host};

const GRPC_CANCELLED: u16 = 1;

impl Config {
    /// An HTTP response is judged by its head, and a gRPC call by its status.
    pub(super) async fn judge<R>(
        self: Arc<Self>,
        response: Response<R>,
        permit: BreakerPermit,
    ) -> Response<ResponseBody<R>>
    where
        R: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (head, body) = response.into_parts();
        if !head.status.is_success() || !grpc::ends_in_trailers(&head.headers) {
            if let Some(has_failed) = self.has_failed(&head, None) {
                permit.finish(has_failed).await;
            }
            return Response::from_parts(head, ResponseBody::inner(body));
        }

        let (permit, judged) = (Arc::new(Mutex::new(Some(permit))), head.clone());
        let on_error = Arc::clone(&permit);
        let body = ResponseBody::observed(body, move |frame| {
            // A stream may never end, and must not keep its key half open.
            let ends = |permit: &mut BreakerPermit| frame.is_trailers() || permit.is_probe();
            let permit = permit.lock().take_if(ends)?;
            let has_failed = self.has_failed(&judged, frame.trailers_ref())?;
            Some(permit.finish(has_failed).boxed())
        });
        let body = body.map_err(move |error| {
            if let Some(mut permit) = on_error.lock().take() {
                permit.report(true);
            }
            error
        });
        Response::from_parts(head, ResponseBody::boxed(body))
    }

    /// `None` if the call does not count.
    fn has_failed(&self, head: &response::Parts, trailers: Option<&HeaderMap>) -> Option<bool> {
        let rejection = head.extensions.get::<Rejection>();
        let cause = rejection
            .map(|it| it as _)
            .or_else(|| host::status_cause(&head.extensions));
        let code = grpc::code(trailers.unwrap_or(&head.headers));
        if cause.is_some_and(is_own) || code == Some(GRPC_CANCELLED) {
            return None;
        }
        Some(grpc::with_outcome(head, trailers, |head| {
            match &self.failure_if[..] {
                [] => head.status.is_server_error(),
                predicates => predicates.iter().any(|is_failure| is_failure(head)),
            }
        }))
    }
}

/// Whether an inner service's error is a refusal by one of our layers.
pub(super) fn is_own_error(error: &dyn Any) -> bool {
    let boxed = error
        .downcast_ref::<BoxError>()
        .map(|it| &**it as &(dyn StdError + 'static));
    let mut causes = std::iter::successors(boxed, |&cause| cause.source());
    causes.any(|cause| cause.is::<Rejection>())
}

/// Whether a handler has passed on a refusal of ours, or a failure of Redis.
fn is_own(cause: &(dyn StdError + 'static)) -> bool {
    let error = match cause.downcast_ref::<Rejection>() {
        Some(it)
            if matches!(
                it.kind(),
                RejectionKind::Unavailable | RejectionKind::Internal
            ) =>
        {
            it.error()
        }
        Some(_) => return true,
        None => cause.downcast_ref::<Error>(),
    };
    error.is_some_and(|error| error.kind() != ErrorKind::Application)
}
