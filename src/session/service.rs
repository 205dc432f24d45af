//! The service that [`SessionLayer`] makes.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::Either;
use http::{Request, Response};
use tower_service::Service;

use super::cache_headers::mark_private;
use super::handle::Session;
use super::layer::SessionLayer;
use super::state::count;
use super::transport::Notice;
use super::visit::{Outcome, Verdict, Visit};
use crate::error::{Error, ErrorKind};
use crate::middleware::{
    Privacy, Recipient, Rejection, RejectionKind, ResponseBody, ResponseFuture, layer_service,
    take_ready,
};

layer_service!(
    /// The service that [`SessionLayer`] makes.
    SessionService,
    SessionLayer
);

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for SessionService<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Future: Send + 'static,
    ReqBody: Send + 'static,
    ResBody: Send + 'static,
{
    type Response = Response<ResponseBody<ResBody>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, ResBody, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let config = &self.layer.config;
        config.warn_once();
        let (mut parts, body) = request.into_parts();
        if config.options.skips(&parts) {
            return ResponseFuture::inner(self.inner.call(Request::from_parts(parts, body)));
        }
        let (tokens, carrier) = match &config.checked {
            Ok(transport) => (
                transport.read(&parts.headers),
                transport.request_header().clone(),
            ),
            Err(mistake) => {
                let response = config.options.reject(&parts, mistake.clone().into());
                return ResponseFuture::ready(response);
            }
        };

        let recipient = config.options.recipient(&parts);

        // Two copies of one session would overtake each other, so the outer layer's is used.
        let outer = parts.extensions.get::<Session>();
        let outer = outer.filter(|outer| outer.0.config.options.name == config.options.name);
        let is_outermost = outer.is_none();
        let visit = outer.map(|outer| Arc::clone(&outer.0)).unwrap_or_else(|| {
            let visit = Arc::new(Visit::new(Arc::clone(config), tokens, &mut parts));
            if !visit.privacy.has_reader() {
                let visit = Arc::clone(&visit);
                let peek = move |part: &str| visit.peek(part);
                Privacy::set_reader(&mut parts.extensions, carrier, peek);
            }
            visit
        });
        parts.extensions.insert(Session(Arc::clone(&visit)));
        let request = Request::from_parts(parts, body);

        let handling = if config.preloads {
            // Boxed, so that the request does not weigh on the future of the lazy path.
            Either::Left(Box::new((take_ready(&mut self.inner), request)))
        } else {
            Either::Right(self.inner.call(request))
        };
        ResponseFuture::boxed(async move {
            let response = match handling {
                Either::Right(future) => future.await?,
                Either::Left(unsent) => {
                    if let Err(error) = visit.preload().await {
                        let rejection = rejection_for(&visit, error);
                        return Ok(visit.config.options.reject_later(&recipient, rejection));
                    }
                    let future = {
                        let (mut inner, request) = *unsent;
                        inner.call(request)
                    };
                    future.await?
                }
            };
            let response = response.map(ResponseBody::inner);
            if !is_outermost {
                return Ok(response);
            }
            let outcome = visit.finish(verdict(&response)).await;
            Ok(conclude(&visit, &recipient, outcome, response))
        })
    }
}

fn verdict<B>(response: &Response<B>) -> Verdict {
    // UNKNOWN, DEADLINE_EXCEEDED, UNIMPLEMENTED, INTERNAL, UNAVAILABLE and DATA_LOSS map to 5xx.
    // OUT_OF_RANGE is what a session over its size limit becomes.
    const GRPC_FAILURES: [&str; 7] = ["2", "4", "12", "13", "14", "15", "11"];
    let grpc_status = response.headers().get("grpc-status");
    if response.status().is_server_error()
        || grpc_status.is_some_and(|status| GRPC_FAILURES.iter().any(|code| status == code))
        || response.extensions().get::<Rejection>().is_some()
    {
        Verdict::Failure
    } else if response.status().is_client_error() || grpc_status.is_some_and(|code| code != "0") {
        Verdict::ClientError
    } else {
        Verdict::Success
    }
}

fn conclude<B>(
    visit: &Visit,
    recipient: &Recipient,
    outcome: Outcome,
    mut response: Response<ResponseBody<B>>,
) -> Response<ResponseBody<B>> {
    if let Some(error) = outcome.failure {
        response = (visit.config.options).overrule(recipient, rejection_for(visit, error));
    }
    if let Ok(transport) = &visit.config.checked
        && (outcome.is_used || outcome.notice.is_some())
    {
        let holds_id = matches!(outcome.notice, Some(Notice::Keep { .. }));
        mark_private(response.headers_mut(), transport.request_header(), holds_id);
        if let Some(notice) = &outcome.notice {
            transport.write(notice, response.headers_mut());
        }
    }
    response
}

fn rejection_for(visit: &Visit, error: Error) -> Rejection {
    if error.kind() == ErrorKind::Lost {
        count(&visit.config, "overtaken");
        Rejection::new(RejectionKind::SessionEnded, error.to_string())
    } else {
        count(&visit.config, "failed");
        error.into()
    }
}
