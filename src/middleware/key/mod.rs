//! What a layer counts, locks or caches by.
//!
//! A key is read from the request's head (`head`, `client_ip`), or is `awaited` first: a lookup, or
//! the body's `content`. What may be a secret becomes a digest. `stored` finds the same name for a
//! key that the application gives as text.

mod awaited;
mod client_ip;
mod content;
mod head;
mod stored;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Write;
use std::sync::Arc;

use awaited::Awaited;
use http::HeaderValue;
use http::header::WWW_AUTHENTICATE;
use http::request::Parts;

use super::rejection::{Rejection, RejectionKind};
use crate::client::digest_bytes;
use crate::error::Error;
use crate::naming::{Hiding, StoredKey};

pub(crate) use awaited::{await_keys, pending_keys};
pub use client_ip::{ClientIp, PeerAddr};

/// The part of a request that a layer counts, locks or caches by.
///
/// A request that lacks its key is refused with 400, unless [`or`](Self::or) gives another. A key
/// that the server is not set up for, such as a missing extension, is refused with 500 and a message
/// that names the fix.
///
/// One that is ambiguous, such as `?id=1&id=2`, gets 400 even if the key has a fallback. A key may
/// be any text, and one over 96 bytes is stored as its digest.
///
/// Hooks, and a `RateLimiter`, `Locker`, `Semaphore` or `Breaker` with a layer's name, take the key
/// as the client sends it. For a key with `hashed` or `or`, or a lock or breaker on a secret, they
/// need that layer to exist on the same handle. A limiter in another program finds a secret's
/// budget by itself, within a minute.
///
/// ```
/// use redis_layers::{ClientIp, Key};
///
/// // Authenticate the header first, or a client can invent a new one for each request.
/// let address = Key::client_ip_with(ClientIp::new().trust_hops(1));
/// let caller = Key::header("x-api-key").or(address);
/// let caller_and_endpoint = caller.and(Key::route());
/// ```
#[derive(Clone)]
pub struct Key(Source);

type Extractor = Arc<dyn Fn(&mut Parts, &mut Vec<u8>) -> Result<(), NoKey> + Send + Sync>;

#[derive(Clone)]
enum Source {
    Request(Extractor, Nature),
    /// An argument that a constructor could not take.
    Mistake(Error),
    Awaited(Arc<Awaited>),
    Hashed(Arc<Key>),
    InClear(Arc<Key>),
    Both(Arc<[Key; 2]>),
    Either(Arc<[Key; 2]>),
    Credential(Arc<Key>, HeaderValue),
}

/// What kind of text a part of the request is.
#[derive(Clone)]
enum Nature {
    Any,
    /// What a closure of the application's makes of the whole head.
    Computed,
    Address(Arc<ClientIp>),
    /// A header or a parameter, which may be a secret of the client's.
    Field {
        is_credential: bool,
    },
}

/// How a key is written.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// As the application knows it: without digests, and without the marks of `or`.
    Known,
    /// With the digests that were asked for.
    Clear,
    /// Also with digests in place of what may be a secret.
    Hidden(Hiding),
}

/// A key that is being written.
struct Text {
    bytes: Vec<u8>,
    hides_secret: bool,
}

impl Text {
    fn new() -> Self {
        Self {
            bytes: Vec::with_capacity(48),
            hides_secret: false,
        }
    }

    fn digest_from(&mut self, start: usize) {
        let digest = digest_bytes(&self.bytes[start..]);
        self.bytes.truncate(start);
        self.bytes.extend_from_slice(&digest);
    }
}

/// Why a request has no key.
#[derive(Clone)]
enum NoKey {
    /// This request lacks it, so a fallback applies.
    Absent(Rejection),
    /// The request is ambiguous or the server is set up wrongly, which a fallback must not hide.
    Refused(Rejection),
    /// This part of the key has to be awaited first.
    Pending(Arc<Awaited>),
}

fn absent(detail: impl Into<Cow<'static, str>>) -> NoKey {
    NoKey::Absent(Rejection::new(RejectionKind::InvalidRequest, detail))
}

fn unidentified() -> NoKey {
    absent("the request lacks what identifies it")
}

fn invalid(detail: impl Into<Cow<'static, str>>) -> NoKey {
    NoKey::Refused(Rejection::new(RejectionKind::InvalidRequest, detail))
}

fn set_up_wrongly(fix: impl Into<Cow<'static, str>>) -> NoKey {
    NoKey::Refused(Rejection::new(RejectionKind::Internal, fix))
}

/// Writing to a `Vec` cannot fail.
fn push_text(out: &mut Vec<u8>, text: impl Display) {
    let _ = write!(out, "{text}");
}

impl Key {
    fn from_request(
        extract: impl Fn(&mut Parts, &mut Vec<u8>) -> Result<(), NoKey> + Send + Sync + 'static,
    ) -> Self {
        Self(Source::Request(Arc::new(extract), Nature::Any))
    }

    fn of_nature(mut self, nature: Nature) -> Self {
        if let Source::Request(_, own) = &mut self.0 {
            *own = nature;
        }
        self
    }

    fn mistake(fix: String) -> Self {
        Self(Source::Mistake(Error::config(fix)))
    }

    /// Both keys together, as `first|second`, with `|` and `\` inside them escaped by `\`.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self(Source::Both(Arc::new([self, other])))
    }

    /// This key, or `fallback` for a request that lacks it. The two are counted apart, so that a
    /// client cannot choose a header that equals someone else's address.
    #[must_use]
    pub fn or(self, fallback: Self) -> Self {
        Self(Source::Either(Arc::new([self, fallback])))
    }

    /// Refuses a request that lacks this key with 401 (`UNAUTHENTICATED`) in place of 400.
    ///
    /// `challenge` is the `WWW-Authenticate` header that a 401 must have, such as `Bearer`.
    #[must_use]
    pub fn or_unauthorized(self, challenge: impl AsRef<str>) -> Self {
        let challenge = challenge.as_ref().trim();
        match HeaderValue::from_str(challenge) {
            Ok(value) if !value.is_empty() => Self(Source::Credential(Arc::new(self), value)),
            _ => Self::mistake(format!(
                "`Key::or_unauthorized` was given {challenge:?}, which is not a challenge such as `Bearer`"
            )),
        }
    }

    /// Stores a SHA-256 digest in place of this key, which keeps it out of Redis. A header or a
    /// parameter that may be a secret is stored so without this.
    #[must_use]
    pub fn hashed(self) -> Self {
        Self(Source::Hashed(Arc::new(self)))
    }

    /// Stores a header or a parameter as it is, although it looks like a secret.
    #[must_use]
    pub fn in_clear(self) -> Self {
        Self(Source::InClear(Arc::new(self)))
    }

    /// Fails for a key that no request can have.
    pub(crate) fn check(&self) -> crate::Result<()> {
        match &self.0 {
            Source::Mistake(mistake) => Err(mistake.clone()),
            _ => self.parts().iter().try_for_each(Self::check),
        }
    }

    /// The request's key, for a caller that stores only a digest of it. [`await_keys`] comes first.
    pub(crate) fn extract(&self, request: &mut Parts) -> Result<Vec<u8>, Rejection> {
        Ok(self.text(request, Form::Clear)?.bytes)
    }

    /// The request's key as the application knows it.
    pub(crate) fn extract_known(&self, request: &mut Parts) -> Result<Vec<u8>, Rejection> {
        Ok(self.text(request, Form::Known)?.bytes)
    }

    /// The request's key for a name in Redis. It has any length and content: `Keyspace::key`
    /// makes it safe.
    pub(crate) fn extract_stored(
        &self,
        request: &mut Parts,
        hiding: Hiding,
    ) -> Result<StoredKey, Rejection> {
        let text = self.text(request, Form::Hidden(hiding))?;
        let clear = text.hides_secret.then(|| self.extract(request));
        Ok(StoredKey {
            name: text.bytes,
            other_name: clear.transpose()?,
        })
    }

    /// As [`extract_stored`](Self::extract_stored), but `None` for a request that lacks the key.
    pub(crate) fn extract_if_present(
        &self,
        request: &mut Parts,
    ) -> Result<Option<Vec<u8>>, Rejection> {
        match self.text(request, Form::Hidden(Hiding::Possible)) {
            Err(NoKey::Absent(_)) => Ok(None),
            text => Ok(Some(text?.bytes)),
        }
    }

    fn parts(&self) -> &[Self] {
        match &self.0 {
            Source::Request(..) | Source::Mistake(_) | Source::Awaited(_) => &[],
            Source::Hashed(key) | Source::InClear(key) | Source::Credential(key, _) => {
                std::slice::from_ref(key)
            }
            Source::Both(keys) | Source::Either(keys) => &**keys,
        }
    }

    /// Whether reading it shows the request to a closure of the application's.
    pub(crate) fn has_closure(&self) -> bool {
        matches!(self.0, Source::Request(_, Nature::Computed))
            || self.parts().iter().any(Self::has_closure)
    }

    fn may_wait(&self) -> bool {
        matches!(self.0, Source::Awaited(_)) || self.parts().iter().any(Self::may_wait)
    }

    /// The next part that has to be awaited. A fallback is awaited only if it is needed.
    fn pending(&self, request: &mut Parts) -> Option<Arc<Awaited>> {
        match self.may_wait().then(|| self.text(request, Form::Known)) {
            Some(Err(NoKey::Pending(part))) => Some(part),
            _ => None,
        }
    }

    fn text(&self, request: &mut Parts, form: Form) -> Result<Text, NoKey> {
        let mut text = Text::new();
        self.write(request, form, &mut text).map(|()| text)
    }

    fn write(&self, request: &mut Parts, form: Form, out: &mut Text) -> Result<(), NoKey> {
        let start = out.bytes.len();
        match &self.0 {
            Source::Request(extract, nature) => {
                extract(request, &mut out.bytes)?;
                if form.hides(nature, &out.bytes[start..]) {
                    out.digest_from(start);
                    out.hides_secret = true;
                }
            }
            Source::Mistake(mistake) => return Err(set_up_wrongly(mistake.to_string())),
            Source::Awaited(part) => out.bytes.extend_from_slice(part.value(request)?),
            Source::Hashed(key) | Source::InClear(key) if form == Form::Known => {
                key.write(request, form, out)?;
            }
            Source::Hashed(key) => {
                key.write(request, Form::Clear, out)?;
                out.digest_from(start);
            }
            Source::InClear(key) => key.write(request, Form::Clear, out)?,
            Source::Both(keys) => {
                for (index, key) in keys.iter().enumerate() {
                    out.bytes.extend((index > 0).then_some(b'|'));
                    let start = out.bytes.len();
                    key.write(request, form, out)?;
                    if !matches!(key.0, Source::Both(_)) {
                        stored::escape_from(&mut out.bytes, start);
                    }
                }
            }
            Source::Either(keys) => {
                out.bytes.extend_from_slice(form.mark(0));
                match keys[0].write(request, form, out) {
                    Err(NoKey::Absent(_)) => {
                        out.bytes.truncate(start);
                        out.bytes.extend_from_slice(form.mark(1));
                        keys[1].write(request, form, out)?;
                    }
                    written => written?,
                }
            }
            Source::Credential(key, challenge) => match key.write(request, form, out) {
                Err(NoKey::Absent(lack)) => return Err(unauthorized(&lack, challenge)),
                written => written?,
            },
        }
        Ok(())
    }
}

impl Form {
    /// What tells the two sides of an `or` apart.
    fn mark(self, side: usize) -> &'static [u8] {
        match (self, side) {
            (Self::Known, _) => b"",
            (_, 0) => b"1:",
            _ => b"2:",
        }
    }

    fn hides(self, nature: &Nature, text: &[u8]) -> bool {
        match (self, nature) {
            (Self::Hidden(hiding), &Nature::Field { is_credential }) => {
                hiding.hides(is_credential, text)
            }
            _ => false,
        }
    }
}

impl From<NoKey> for Rejection {
    fn from(no_key: NoKey) -> Self {
        match no_key {
            NoKey::Absent(rejection) | NoKey::Refused(rejection) => rejection,
            NoKey::Pending(_) => {
                let fix = "a key from a body or from `Key::from_async` cannot be used here";
                Self::new(RejectionKind::Internal, fix)
            }
        }
    }
}

fn unauthorized(lack: &Rejection, challenge: &HeaderValue) -> NoKey {
    // The other texts are for the server's developer.
    let detail = match lack.kind() {
        RejectionKind::InvalidRequest => lack.detail(),
        _ => "the request is not authenticated",
    };
    let rejection = Rejection::new(RejectionKind::Unauthenticated, detail.to_owned());
    NoKey::Refused(rejection.with_headers(vec![(WWW_AUTHENTICATE, challenge.clone())]))
}

debug_fields!(Key, |_it|);
