//! The options that every layer has.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use http::request::Parts;
use http_body::Body;
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use serde::{Deserialize, Serialize};

use super::body::ResponseBody;
use super::rejection::{Protocol, Rejection, RejectionKind};
use crate::error::{BoxError, Error};
use crate::telemetry::LogThrottle;

/// What a layer does with a request when Redis fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnFailure {
    /// Runs the handler without the layer's protection. The default of limiters and caches.
    Allow,
    /// Answers 503, or `UNAVAILABLE` to gRPC. The default of locks, sessions and idempotency.
    Refuse,
}

type Predicate = Arc<dyn Fn(&Parts) -> bool + Send + Sync>;
type BoxBody = UnsyncBoxBody<Bytes, Error>;
type RenderAlone = dyn Fn(&Rejection) -> Response<Bytes> + Send + Sync;
type RenderWithRequest = dyn Fn(&Rejection, &Parts) -> Response<BoxBody> + Send + Sync;

#[derive(Clone)]
enum Renderer {
    Alone(Arc<RenderAlone>),
    WithRequest(Arc<RenderWithRequest>),
}

/// What it takes to refuse a request after it was handed on.
#[derive(Clone)]
pub(crate) struct Recipient {
    pub(crate) protocol: Protocol,
    /// Copied only for a layer that has `on_reject_with`.
    request: Option<Arc<Parts>>,
}

#[derive(Clone)]
pub(crate) struct Options {
    /// The layer's name, for logs and metrics.
    pub(crate) name: Arc<str>,
    pub(crate) on_failure: OnFailure,
    pub(crate) skip_if: Vec<Predicate>,
    on_reject: Option<Renderer>,
    log: Arc<LogThrottle>,
}

impl Options {
    pub(crate) fn new(name: &str, on_failure: OnFailure) -> Self {
        Self {
            name: name.into(),
            on_failure,
            skip_if: Vec::new(),
            on_reject: None,
            log: Arc::default(),
        }
    }

    pub(crate) fn skips(&self, request: &Parts) -> bool {
        self.skip_if.iter().any(|skips| skips(request))
    }

    /// Applies `on_failure` to an error from Redis: `Ok` lets the request through.
    pub(crate) fn tolerate(&self, error: Error) -> Result<(), Rejection> {
        // Otherwise a flood could switch the protection off.
        if self.on_failure == OnFailure::Refuse || !error.is_tolerable() {
            return Err(error.into());
        }
        // The handle logs an outage once, for all layers.
        if !error.is_outage() && self.log.is_due() {
            tracing::error!(layer = %self.name, %error, "letting requests through");
        }
        Ok(())
    }

    pub(crate) fn set_on_reject<T: Into<Bytes>>(
        &mut self,
        render: impl Fn(&Rejection) -> Response<T> + Send + Sync + 'static,
    ) {
        let render = move |rejection: &Rejection| render(rejection).map(Into::into);
        self.on_reject = Some(Renderer::Alone(Arc::new(render)));
    }

    pub(crate) fn set_on_reject_with<B>(
        &mut self,
        render: impl Fn(&Rejection, &Parts) -> Response<B> + Send + Sync + 'static,
    ) where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let render = move |rejection: &Rejection, request: &Parts| {
            render(rejection, request).map(|body| ResponseBody::inner(body).boxed_unsync())
        };
        self.on_reject = Some(Renderer::WithRequest(Arc::new(render)));
    }

    pub(crate) fn recipient(&self, request: &Parts) -> Recipient {
        let is_needed = matches!(self.on_reject, Some(Renderer::WithRequest(_)));
        Recipient {
            protocol: Protocol::of(&request.headers),
            request: is_needed.then(|| Arc::new(request.clone())),
        }
    }

    /// The response to a refused request. Its extensions hold the rejection.
    pub(crate) fn reject<B>(
        &self,
        request: &Parts,
        rejection: Rejection,
    ) -> Response<ResponseBody<B>> {
        self.respond(Protocol::of(&request.headers), Some(request), rejection)
    }

    /// The same as [`reject`](Self::reject), once the request is gone.
    pub(crate) fn reject_later<B>(
        &self,
        recipient: &Recipient,
        rejection: Rejection,
    ) -> Response<ResponseBody<B>> {
        self.respond(
            recipient.protocol.clone(),
            recipient.request.as_deref(),
            rejection,
        )
    }

    fn respond<B>(
        &self,
        protocol: Protocol,
        request: Option<&Parts>,
        rejection: Rejection,
    ) -> Response<ResponseBody<B>> {
        if rejection.kind() == RejectionKind::Internal && self.log.is_due() {
            let cause = rejection.error().map(tracing::field::display);
            tracing::error!(layer = %self.name, cause, "{rejection}");
        }
        let rejection = rejection.for_protocol(protocol);
        let custom = match (&self.on_reject, request) {
            (Some(Renderer::Alone(render)), _) => {
                Some(render(&rejection).map(ResponseBody::from_bytes))
            }
            (Some(Renderer::WithRequest(render)), Some(request)) => {
                Some(render(&rejection, request).map(ResponseBody::boxed))
            }
            _ => None,
        };
        rejection.finish(custom, ResponseBody::from_bytes)
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("name", &self.name)
            .field("on_failure", &self.on_failure)
            .finish_non_exhaustive()
    }
}

/// Adds `on_failure`, `skip_if` and the two `on_reject`s inside the `impl` of a layer that has a private
/// `fn options_mut(&mut self) -> &mut Options`.
macro_rules! layer_options {
    () => {
        /// Chooses what happens to a request when Redis fails.
        #[must_use]
        pub fn on_failure(mut self, on_failure: $crate::OnFailure) -> Self {
            self.options_mut().on_failure = on_failure;
            self
        }

        /// Passes requests for which `predicate` is true straight to the inner service.
        /// Each call adds a predicate.
        #[must_use]
        pub fn skip_if(
            mut self,
            predicate: impl Fn(&http::request::Parts) -> bool + Send + Sync + 'static,
        ) -> Self {
            self.options_mut()
                .skip_if
                .push(std::sync::Arc::new(predicate));
            self
        }

        /// Replaces the response to a refused request.
        ///
        /// Headers such as `Retry-After` are added unless `render` sets them. A gRPC client gets
        /// the result only if it has a `grpc-status`, and the usual refusal otherwise.
        #[must_use]
        pub fn on_reject<T: Into<bytes::Bytes>>(
            mut self,
            render: impl Fn(&$crate::Rejection) -> http::Response<T> + Send + Sync + 'static,
        ) -> Self {
            self.options_mut().set_on_reject(render);
            self
        }

        /// The same as [`on_reject`](Self::on_reject), for a `render` that looks at the request
        /// or returns the host's own response, such as that of axum's `into_response`.
        ///
        /// The later of the two calls counts.
        #[must_use]
        pub fn on_reject_with<B>(
            mut self,
            render: impl Fn(&$crate::Rejection, &http::request::Parts) -> http::Response<B>
            + Send
            + Sync
            + 'static,
        ) -> Self
        where
            B: http_body::Body<Data = bytes::Bytes> + Send + 'static,
            B::Error: Into<$crate::BoxError>,
        {
            self.options_mut().set_on_reject_with(render);
            self
        }
    };
}
pub(crate) use layer_options;
