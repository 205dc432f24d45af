//! What both layers do with a request, up to its admission.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Extensions, Request, Response};
use http_body::Body;
use tower_service::Service;

use super::serve::{OnLoss, serve};
use super::taken::{Demand, Taken};
use crate::error::{BoxError, Error, Result};
use crate::lease::held::{Lease, LeaseGuard};
use crate::middleware::{Key, Options, Rejection, ResponseBody, ResponseFuture, take_ready};
use crate::naming::{Hiding, LayerKeys, StoredKey};

/// What tells one layer from the other.
pub(super) trait Admission: Sized + Send + Sync + 'static {
    /// What `admit` needs to know of the request.
    type Terms: Send;

    fn check(&self) -> Result<()>;

    fn layer_keys(&self) -> &Arc<LayerKeys>;

    /// What the request has to take. It is `None` if an outer layer has taken that for it.
    fn terms(
        &self,
        request: &mut Parts,
        note: impl FnOnce(&mut Parts, Demand) -> Option<Demand>,
    ) -> Result<Option<Self::Terms>, Rejection>;

    /// `None` lets the request through with nothing.
    fn admit(
        config: &Config<Self>,
        key: &StoredKey,
        terms: Self::Terms,
    ) -> impl Future<Output = Result<Option<LeaseGuard>, Rejection>> + Send;

    fn on_loss(options: &Options) -> OnLoss;

    /// Gives the handler what it was admitted with.
    fn hand_over(lease: Option<&Arc<Lease>>, request: &mut Extensions);
}

#[derive(Clone)]
pub(super) struct Config<A> {
    pub(super) admission: A,
    pub(super) key: Arc<Key>,
    pub(super) max_wait: Duration,
    pub(super) max_stall: Duration,
    pub(super) options: Options,
}

debug_fields!(Config<A>, |it| max_wait: it.max_wait, max_stall: it.max_stall, options: it.options);

impl<A: Admission> Config<A> {
    pub(super) fn new(admission: A, key: Key, max_stall: Duration, options: Options) -> Arc<Self> {
        Arc::new(Self {
            key: admission.layer_keys().add(key),
            admission,
            max_wait: Duration::ZERO,
            max_stall,
            options,
        })
    }

    pub(super) fn check(&self) -> Result<()> {
        self.options.check(|| {
            if self.max_stall.is_zero() {
                return Err(Error::config("`max_stall` must be more than zero"));
            }
            self.key.check()?;
            self.admission.check()
        })
    }

    fn read(&self, request: &mut Parts) -> Result<Option<(StoredKey, A::Terms)>, Rejection> {
        self.check()?;
        let key = self.key.extract_stored(request, Hiding::Named)?;
        let layers = self.admission.layer_keys();
        let note = |request: &mut Parts, demand| Taken::note(request, layers, &key.name, demand);
        let terms = self.admission.terms(request, note)?;
        Ok(terms.map(|terms| (key, terms)))
    }

    pub(super) fn call<S, ReqBody, ResBody>(
        self: &Arc<Self>,
        inner: &mut S,
        mut parts: Parts,
        body: ReqBody,
    ) -> ResponseFuture<S::Future, ResBody, S::Error>
    where
        S: Service<Request<ReqBody>, Response = Response<ResBody>, Future: Send, Error: Send>,
        S: Clone + Send + 'static,
        ReqBody: Send + 'static,
        ResBody: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (key, terms) = match self.read(&mut parts) {
            Ok(Some(wanted)) => wanted,
            Ok(None) => return ResponseFuture::inner(inner.call(Request::from_parts(parts, body))),
            Err(rejection) => return ResponseFuture::ready(self.options.reject(&parts, rejection)),
        };
        let (recipient, config) = (self.options.recipient(&parts), Arc::clone(self));
        let (mut inner, mut request) = (take_ready(inner), Request::from_parts(parts, body));
        ResponseFuture::boxed(async move {
            let options = &config.options;
            let guard = match A::admit(&config, &key, terms).await {
                Ok(guard) => guard,
                Err(rejection) => return Ok(options.reject_later(&recipient, rejection)),
            };
            A::hand_over(
                guard.as_ref().map(LeaseGuard::lease),
                request.extensions_mut(),
            );
            let Some(guard) = guard else {
                Taken::forget_last(request.extensions_mut());
                return Ok(inner.call(request).await?.map(ResponseBody::inner));
            };
            let response =
                serve(guard, A::on_loss(options), inner, request, config.max_stall).await?;
            Ok(response.unwrap_or_else(|loss| options.overrule(&recipient, loss.into())))
        })
    }
}

/// Defines the service of a layer that is an `Arc` of a [`Config`] with this [`Admission`].
macro_rules! admitting_service {
    ($(#[$docs:meta])* $service:ident, $layer:ident, $admission:ident) => {
        $crate::middleware::layer_service!($(#[$docs])* $service, $layer, check);

        impl $layer {
            fn check(&self) -> $crate::Result<()> {
                self.0.check()
            }

            fn config(&mut self) -> &mut Config<$admission> {
                let config = Arc::make_mut(&mut self.0);
                config.options.reopen();
                config
            }

            fn options_mut(&mut self) -> &mut Options {
                &mut self.config().options
            }
        }

        impl<S, ReqBody, ResBody> tower_service::Service<http::Request<ReqBody>> for $service<S>
        where
            S: tower_service::Service<http::Request<ReqBody>, Response = http::Response<ResBody>>,
            S: Clone + Send + 'static,
            S::Future: Send,
            S::Error: Send,
            ReqBody: Send + 'static,
            ResBody: http_body::Body<Data = bytes::Bytes> + Send + 'static,
            ResBody::Error: Into<$crate::BoxError>,
        {
            type Response = http::Response<$crate::ResponseBody<ResBody>>;
            type Error = S::Error;
            type Future = $crate::ResponseFuture<S::Future, ResBody, S::Error>;

            fn poll_ready(
                &mut self,
                cx: &mut std::task::Context<'_>,
            ) -> std::task::Poll<Result<(), S::Error>> {
                self.inner.poll_ready(cx)
            }

            fn call(&mut self, request: http::Request<ReqBody>) -> Self::Future {
                use $crate::middleware::{await_keys, pending_keys};

                let ((mut parts, body), config) = (request.into_parts(), &self.layer.0);
                if config.options.skips(&parts) {
                    let request = http::Request::from_parts(parts, body);
                    return $crate::ResponseFuture::inner(self.inner.call(request));
                }
                match pending_keys([&*config.key], &config.options, &mut parts) {
                    Some(keys) => await_keys(self, keys, parts, body),
                    None => config.call(&mut self.inner, parts, body),
                }
            }
        }
    };
}
pub(super) use admitting_service;
