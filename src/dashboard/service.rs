//! The tower service: who may ask, what is asked, and the headers of the answer.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Ready, ready};
use http::header::{self, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use http_body_util::Full;
use tower_http::csrf::CsrfLayer;
use tower_layer::Layer;
use tower_service::Service;

use super::access::{Access, Denial};
use super::address::Target;
use super::census::Census;
use super::reply::{Format, Reply, Site};
use super::view::assets::Asset;
use crate::client::Redis;
use crate::inspect::Inspector;

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, a browser would not name the origin of an action.
    ("referrer-policy", "same-origin"),
    ("vary", "accept"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// Shows every pattern under a handle's prefix. It is a tower `Service` that ignores the path, so
/// it can be mounted anywhere. Clones share what they have found.
#[derive(Clone)]
pub struct Dashboard {
    site: Site,
    access: Access,
}

impl Dashboard {
    /// A read-only dashboard, for those whom `access` lets in.
    pub fn new(redis: &Redis, access: Access) -> Self {
        let inspector = Inspector::new(redis);
        let site = Site {
            census: Arc::new(Census::new(inspector.clone())),
            inspector,
            has_actions: false,
        };
        Self { site, access }
    }

    /// Whether those who enter may also retry and cancel jobs, reset limits, purge caches and revoke
    /// sessions. The default is false.
    #[must_use]
    pub fn actions(mut self, are_allowed: bool) -> Self {
        self.site.has_actions = are_allowed;
        self
    }

    async fn reply(&self, request: &Parts) -> Reply {
        match self.access.check(request).await {
            Ok(()) => {}
            Err(Denial::Forbidden(why)) => return Reply::refusal(StatusCode::FORBIDDEN, why),
            Err(Denial::NeedsPassword) => {
                let challenge = "Basic realm=\"redis-layers\", charset=\"UTF-8\"";
                return Reply::refusal(
                    StatusCode::UNAUTHORIZED,
                    "This dashboard needs a password.",
                )
                .with(header::WWW_AUTHENTICATE, challenge);
            }
        }
        let (site, format) = (&self.site, Format::wanted_by(&request.headers));
        let target = Target::parse(request.uri.query().unwrap_or_default());
        match (target, &request.method) {
            (Err(error), _) => site.failure("No such page", &error, format),
            (Ok(Target::Asset(name)), &Method::GET | &Method::HEAD) => match Asset::named(&name) {
                Some(asset) => Reply::asset(&asset),
                None => Reply::refusal(StatusCode::NOT_FOUND, "There is no such file."),
            },
            (Ok(Target::Page(visit)), &Method::GET | &Method::HEAD) => {
                site.show(&visit, format).await
            }
            (Ok(Target::Action(_)), _) if !site.has_actions => {
                Reply::refusal(StatusCode::FORBIDDEN, "This dashboard is read-only.")
            }
            (Ok(Target::Action(action)), &Method::GET | &Method::HEAD) => site.ask(action, format),
            (Ok(Target::Action(action)), &Method::POST) if is_same_origin(request).await => {
                site.act(action, format).await
            }
            (Ok(Target::Action(_)), &Method::POST) => Reply::refusal(
                StatusCode::FORBIDDEN,
                "Nothing was done, because the request came from another site.",
            ),
            (Ok(target), _) => {
                let is_action = matches!(target, Target::Action(_));
                let allowed = if is_action {
                    "GET, HEAD, POST"
                } else {
                    "GET, HEAD"
                };
                Reply::refusal(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "This method is not allowed here.",
                )
                .with(header::ALLOW, allowed)
            }
        }
    }
}

impl<B> Service<Request<B>> for Dashboard {
    type Response = Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (dashboard, (request, _)) = (self.clone(), request.into_parts());
        let respond = async move {
            let Reply(mut response) = dashboard.reply(&request).await;
            for (name, value) in HEADERS {
                let (name, value) = (
                    HeaderName::from_static(name),
                    HeaderValue::from_static(value),
                );
                response.headers_mut().insert(name, value);
            }
            Ok(response.map(Full::new))
        };
        respond.boxed()
    }
}

debug_fields!(Dashboard, |it| access: it.access, actions: it.site.has_actions);

/// tower-http offers its check only as a layer, so the request goes through one.
async fn is_same_origin(request: &Parts) -> bool {
    let request = Request::from_parts(request.clone(), ());
    let Ok(response) = CsrfLayer::new().layer(Accept).call(request).await;
    response.status().is_success()
}

struct Accept;

impl Service<Request<()>> for Accept {
    type Response = Response<()>;
    type Error = Infallible;
    type Future = Ready<Result<Response<()>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<()>) -> Self::Future {
        ready(Ok(Response::default()))
    }
}
