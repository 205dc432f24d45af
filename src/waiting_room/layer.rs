//! The waiting room in front of a service. It knows a visitor by its key, or by a cookie.

use std::sync::Arc;
use std::task::{Context, Poll};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::header::SET_COOKIE;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use tower_service::Service;

use super::door::{Action, Visitor};
use super::{Entrance, WaitingRoom, page};
use crate::client::{Redis, digest};
use crate::error::Result;
use crate::middleware::{
    Key, OnFailure, Options, Privacy, Rejection, RejectionKind, ResponseBody, ResponseFuture,
    await_keys, cookie_values, layer_options, layer_service, pending_keys, take_ready,
};
use crate::random;

/// Lets a limited number of visitors use a service at a time, and keeps the others in line.
///
/// One who must wait gets 429 with its place: as a page that refreshes itself, as JSON, or as
/// `RESOURCE_EXHAUSTED`. In `on_reject_with`, [`Rejection::place`] gives it for an answer of your own.
/// When Redis fails, requests get 503.
///
/// Each answer has the headers `waiting-room-position` and `waiting-room-wait`. The layer adds the
/// cookie and `Refresh` to an answer of your own.
///
/// The cookie is `__Host-waiting-NAME`. Until it has come back once, a place lasts only 10 seconds,
/// and such clients can fill only half of the line. Their stay lasts 30 seconds, unless they are
/// browsers that navigate or call their own origin. A stay is renewed when a request begins, and not by a stream or a WebSocket.
#[derive(Clone, Debug)]
pub struct WaitingRoomLayer(Arc<Config>);

#[derive(Clone)]
struct Config {
    room: WaitingRoom,
    key: Option<Key>,
    cookie: VisitorCookie,
    options: Options,
}

debug_fields!(Config, |it| room: it.room, options: it.options);

/// A visitor's stay in the room: a request extension, and an axum extractor.
#[derive(Clone)]
pub struct Admission {
    room: WaitingRoom,
    visitor: Visitor,
}

impl Admission {
    /// Ends the stay, as after a purchase, so that the next in line need not wait for the idle timeout.
    /// Says whether the visitor was still there.
    pub async fn leave(&self) -> Result<bool> {
        self.room.remove(self.visitor).await
    }
}

debug_fields!(Admission, |it| room: it.room);

crate::host_traits::axum_extractor!(
    Admission,
    "the request has passed no waiting room: add a `WaitingRoomLayer` to this route, or extract \
     `Option<Admission>` where `skip_if` lets requests through"
);

impl WaitingRoomLayer {
    /// A room for `capacity` visitors, each known by a cookie. Layers and rooms with the same `name` are one.
    pub fn new(redis: &Redis, name: &str, capacity: u32) -> Self {
        Self::from_room(WaitingRoom::new(redis, name, capacity))
    }

    /// Has visitors wait for `room`, with its options.
    pub fn from_room(room: WaitingRoom) -> Self {
        let mut options = Options::new(&room.0.name, Some(OnFailure::Refuse));
        options.set_on_reject_with(page::render);
        Self(Arc::new(Config {
            cookie: VisitorCookie::new(&room.0.name, true),
            room,
            key: None,
            options,
        }))
    }

    /// Knows visitors by `key`. A request that lacks it gets a cookie, or 401 with
    /// [`Key::or_unauthorized`]. Somebody whose key appears or changes is a new visitor.
    #[must_use]
    pub fn key(mut self, key: Key) -> Self {
        self.config().key = Some(key);
        self
    }

    /// With `false`, the cookie also travels over plain HTTP. That is for development only.
    #[must_use]
    pub fn secure_cookie(mut self, is_secure: bool) -> Self {
        self.config().cookie = VisitorCookie::new(&self.0.options.name, is_secure);
        self
    }

    layer_options!();

    /// This layer, or the error that its options would give every request.
    pub fn validate(self) -> Result<Self> {
        self.check().map(|()| self)
    }

    /// The room, to count its visitors or change its capacity.
    pub fn room(&self) -> &WaitingRoom {
        &self.0.room
    }

    /// Takes the visitor whose cookie is in `headers` out of the room or the line, and says whether it
    /// was there. It is for a route outside the layer, which those who wait can reach too.
    pub async fn leave(&self, headers: &HeaderMap) -> Result<bool> {
        match self.0.cookie.read(headers) {
            Some(visitor) => self.0.room.remove(visitor).await,
            None => Ok(false),
        }
    }

    fn check(&self) -> Result<()> {
        let Config {
            room, key, options, ..
        } = &*self.0;
        options.check(|| key.as_ref().map_or(Ok(()), Key::check).and(room.check()))
    }

    fn config(&mut self) -> &mut Config {
        let config = Arc::make_mut(&mut self.0);
        config.options.reopen();
        config
    }

    fn options_mut(&mut self) -> &mut Options {
        &mut self.config().options
    }

    /// Who asks and how, and the cookie for one who has none.
    fn identify(
        &self,
        request: &mut Parts,
    ) -> Result<(Visitor, Action, Option<HeaderValue>), Rejection> {
        self.check()?;
        if let Some(key) = &self.0.key {
            match key.extract(request) {
                Ok(key) => return Ok((Visitor::with_key(&key), Action::Ask, None)),
                Err(rejection) if rejection.kind() == RejectionKind::Unauthenticated => {
                    return Err(rejection);
                }
                // This fails for any cause but a key that is absent.
                Err(_) => drop(key.extract_if_present(request)?),
            }
        }
        let [with_cookie, without] = match is_browser(request) {
            true => [
                Action::AskAsBrowserWithCookie,
                Action::AskAsBrowserWithoutCookie,
            ],
            false => [Action::AskWithCookie, Action::AskWithoutCookie],
        };
        if let Some(visitor) = self.0.cookie.read(&request.headers) {
            return Ok((visitor, with_cookie, None));
        }
        let (visitor, cookie) = self.0.cookie.issue(request)?;
        Ok((visitor, without, cookie))
    }
}

/// Whether it comes from a browser that will keep a cookie. Crawlers and HTTP libraries do not say
/// from which site they ask.
fn is_browser(request: &Parts) -> bool {
    let header = |name| request.headers.get(name).map(HeaderValue::as_bytes);
    match (header("sec-fetch-site"), header("sec-fetch-dest")) {
        (None, _) | (_, Some(b"manifest")) => false,
        (Some(b"same-origin"), _) | (Some(b"same-site"), Some(b"document")) => true,
        (_, destination) => request.method.is_safe() && destination == Some(b"document"),
    }
}

layer_service!(
    /// The service of a [`WaitingRoomLayer`].
    WaitingRoomService,
    WaitingRoomLayer,
    check
);

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for WaitingRoomService<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Future: Send,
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
        let ((mut parts, body), config) = (request.into_parts(), &self.layer.0);
        let outer = parts.extensions.get::<Admission>();
        let is_inside = outer.is_some_and(|it| it.room.0.keys().is_same(config.room.0.keys()));
        if is_inside || config.options.skips(&parts) {
            return ResponseFuture::inner(self.inner.call(Request::from_parts(parts, body)));
        }
        if let Some(keys) = pending_keys(&config.key, &config.options, &mut parts) {
            return await_keys(self, keys, parts, body);
        }
        let (visitor, action, cookie) = match self.layer.identify(&mut parts) {
            Ok(identified) => identified,
            Err(rejection) => {
                return ResponseFuture::ready(config.options.reject(&parts, rejection));
            }
        };
        let (config, mut inner) = (Arc::clone(config), take_ready(&mut self.inner));
        ResponseFuture::boxed(async move {
            let refusal = match config.room.ask(action, visitor).await {
                Ok(Entrance::Inside) => None,
                Ok(Entrance::Waiting(place)) => Some(Ok(place)),
                Err(error) => config.options.tolerate(error).err().map(Err),
            };
            if let Some(refusal) = refusal {
                let headers = Vec::from_iter(cookie.map(|cookie| (SET_COOKIE, cookie)));
                return Ok(config
                    .options
                    .reject(&parts, page::refusal(refusal, headers, &parts)));
            }
            let room = config.room.clone();
            parts.extensions.insert(Admission { room, visitor });
            let mut response = inner.call(Request::from_parts(parts, body)).await?;
            if let Some(cookie) = cookie {
                // A shared cache would hand one place to everybody.
                Privacy::make_private(response.headers_mut(), true);
                response.headers_mut().append(SET_COOKIE, cookie);
            }
            Ok(response.map(ResponseBody::inner))
        })
    }
}

const RANDOM_BYTES: usize = 18;

#[derive(Clone)]
struct VisitorCookie {
    name: String,
    attributes: &'static str,
}

impl VisitorCookie {
    fn new(room: &str, is_secure: bool) -> Self {
        // Cookie names and header names are both HTTP tokens.
        let is_token = room.len() <= 64 && HeaderName::try_from(room).is_ok();
        let room = if is_token {
            room.to_owned()
        } else {
            digest(room)
        };
        let (prefix, attributes) = match is_secure {
            true => ("__Host-", "Path=/; HttpOnly; SameSite=Lax; Secure"),
            false => ("", "Path=/; HttpOnly; SameSite=Lax"),
        };
        Self {
            name: format!("{prefix}waiting-{room}"),
            attributes,
        }
    }

    fn read(&self, headers: &HeaderMap) -> Option<Visitor> {
        let mut values = cookie_values(headers, &self.name);
        let value = values.find(|value| value.len() == RANDOM_BYTES / 3 * 4)?;
        Some(Visitor::with_cookie(value))
    }

    /// A new visitor, and its `Set-Cookie`. There is none if the browser may have withheld a cookie,
    /// which a new one would replace.
    fn issue(&self, request: &Parts) -> Result<(Visitor, Option<HeaderValue>)> {
        let value = URL_SAFE_NO_PAD.encode(random::bytes::<RANDOM_BYTES>()?);
        let is_cross_site =
            (request.headers.get("sec-fetch-site")).is_some_and(|it| it == "cross-site");
        let line = format!("{}={value}; {}", self.name, self.attributes);
        let mut line = HeaderValue::try_from(line).ok();
        line.iter_mut().for_each(|line| line.set_sensitive(true));
        let line = line.filter(|_| !is_cross_site || request.method.is_safe());
        Ok((Visitor::with_cookie(value.as_bytes()), line))
    }
}
