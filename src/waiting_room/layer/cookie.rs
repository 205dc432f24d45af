//! The cookie that names a visitor without a key.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::client::digest;
use crate::error::Result;
use crate::middleware::cookie_values;
use crate::random;
use crate::waiting_room::door::Visitor;

const RANDOM_BYTES: usize = 18;

#[derive(Clone)]
pub(super) struct VisitorCookie {
    name: String,
    attributes: &'static str,
}

impl VisitorCookie {
    pub(super) fn new(room: &str, is_secure: bool) -> Self {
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

    pub(super) fn read(&self, headers: &HeaderMap) -> Option<Visitor> {
        let mut values = cookie_values(headers, &self.name);
        let value = values.find(|value| value.len() == RANDOM_BYTES / 3 * 4)?;
        Some(Visitor::with_cookie(value))
    }

    /// A new visitor, and its `Set-Cookie`. There is none if the browser may have withheld a cookie,
    /// which a new one would replace.
    pub(super) fn issue(&self, request: &Parts) -> Result<(Visitor, Option<HeaderValue>)> {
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
