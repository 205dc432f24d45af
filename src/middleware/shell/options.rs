//! The options that every layer has.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::Response;
use http::request::Parts;
use http_body::Body;
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use serde::{Deserialize, Serialize};

use crate::error::{BoxError, Error};
use crate::middleware::body::response::ResponseBody;
use crate::middleware::protocol::grpc::Protocol;
use crate::middleware::rejection::{Rejection, RejectionKind};
use crate::middleware::signals::unhandled::Unhandled;
use crate::telemetry::LogThrottle;

/// What a layer does with a request when Redis fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnFailure {
    /// Runs the handler without the layer's protection. The default of caches.
    Allow,
    /// Answers 503, or `UNAVAILABLE` to gRPC. The default of locks, sessions and idempotency.
    Refuse,
}

type Predicate = Arc<dyn Fn(&Parts) -> bool + Send + Sync>;
type BoxBody = UnsyncBoxBody<Bytes, Error>;
type Render = dyn Fn(&Rejection, &Parts) -> Response<BoxBody> + Send + Sync;

/// What it takes to refuse a request after it was handed on.
#[derive(Clone)]
pub(crate) struct Recipient {
    pub(crate) protocol: Protocol,
    pub(crate) unhandled: Option<Unhandled>,
    /// Copied only for a layer that has `on_reject_with`.
    request: Option<Arc<Parts>>,
}

#[derive(Clone)]
pub(crate) struct Options {
    /// The layer's name, for logs and metrics.
    pub(crate) name: Arc<str>,
    /// `None` in a limiter that goes on by itself, which is its default.
    pub(crate) on_failure: Option<OnFailure>,
    pub(crate) skip_if: Vec<Predicate>,
    on_reject: Option<Arc<Render>>,
    /// Set once the layer's options have been found right.
    is_checked: OnceLock<()>,
    log: Arc<LogThrottle>,
}

impl Options {
    pub(crate) fn new(name: &str, on_failure: Option<OnFailure>) -> Self {
        Self {
            name: name.into(),
            on_failure,
            skip_if: Vec::new(),
            on_reject: None,
            is_checked: OnceLock::new(),
            log: Arc::default(),
        }
    }

    /// Fails, and logs, for as long as `find_mistake` does. Once it has passed, it is not called again.
    pub(crate) fn check(
        &self,
        find_mistake: impl FnOnce() -> crate::Result<()>,
    ) -> crate::Result<()> {
        if self.is_checked.get().is_none() {
            find_mistake().inspect_err(|error| {
                if self.log.is_due() {
                    tracing::error!(layer = %self.name, %error, "an option is wrong, so requests fail");
                }
            })?;
            self.is_checked.get_or_init(|| ());
        }
        Ok(())
    }

    /// Comes before any change to the layer.
    pub(crate) fn reopen(&mut self) {
        (self.is_checked, self.log) = Default::default();
    }

    pub(crate) fn skips(&self, request: &Parts) -> bool {
        self.skip_if.iter().any(|skips| skips(request))
    }

    /// Applies `on_failure` to an error from Redis: `Ok` lets the request through.
    pub(crate) fn tolerate(&self, error: Error) -> Result<(), Rejection> {
        // Otherwise a flood could switch the protection off.
        if self.on_failure == Some(OnFailure::Refuse) || !error.is_tolerable() {
            return Err(error.into());
        }
        // The handle logs an outage once, for all layers.
        if !error.is_outage() && self.log.is_due() {
            tracing::error!(layer = %self.name, %error, "going on without Redis");
        }
        Ok(())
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
        self.on_reject = Some(Arc::new(render));
    }

    #[cfg(feature = "session")]
    pub(crate) fn has_on_reject(&self) -> bool {
        self.on_reject.is_some()
    }

    pub(crate) fn recipient(&self, request: &Parts) -> Recipient {
        Recipient {
            protocol: Protocol::of(&request.headers),
            unhandled: Unhandled::of(&request.extensions),
            request: self.on_reject.as_ref().map(|_| Arc::new(request.clone())),
        }
    }

    /// The response to a request that is refused before its handler. Its extensions hold the rejection.
    pub(crate) fn reject<B>(
        &self,
        request: &Parts,
        rejection: Rejection,
    ) -> Response<ResponseBody<B>> {
        self.respond(Some(request), rejection.of_request(request))
    }

    /// The same as [`reject`](Self::reject), once the request is out of reach.
    pub(crate) fn reject_later<B>(
        &self,
        recipient: &Recipient,
        rejection: Rejection,
    ) -> Response<ResponseBody<B>> {
        let rejection = rejection.before_handler(recipient.unhandled.clone());
        self.overrule(recipient, rejection)
    }

    /// The response in place of that of a handler which has begun.
    pub(crate) fn overrule<B>(
        &self,
        recipient: &Recipient,
        rejection: Rejection,
    ) -> Response<ResponseBody<B>> {
        let rejection = rejection.for_protocol(recipient.protocol.clone());
        self.respond(recipient.request.as_deref(), rejection)
    }

    fn respond<B>(
        &self,
        request: Option<&Parts>,
        rejection: Rejection,
    ) -> Response<ResponseBody<B>> {
        if rejection.kind() == RejectionKind::Internal && self.log.is_due() {
            let cause = rejection.error().map(tracing::field::display);
            tracing::error!(layer = %self.name, cause, "{rejection}");
        }
        let custom = self.on_reject.as_ref().zip(request);
        let custom = custom.map(|(render, request)| render(&rejection, request));
        let custom = custom.map(|response| response.map(ResponseBody::boxed));
        rejection.finish(custom, ResponseBody::from_bytes)
    }
}

debug_fields!(Options, |it| name: it.name, on_failure: it.on_failure);

/// Adds `on_failure`, `skip_if` and `on_reject_with` inside the `impl` of a layer that has a private
/// `fn options_mut(&mut self) -> &mut Options`.
macro_rules! layer_options {
    () => {
        /// Chooses what happens to a request when Redis fails.
        #[must_use]
        pub fn on_failure(mut self, on_failure: $crate::OnFailure) -> Self {
            self.options_mut().on_failure = Some(on_failure);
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

        /// Replaces the response to a refused request. `render` may return the host's own
        /// response, such as that of axum's `into_response`.
        ///
        /// Headers such as `Retry-After` are added unless `render` sets them. A gRPC client gets
        /// the result only if it has a `grpc-status`, and the usual refusal otherwise.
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
