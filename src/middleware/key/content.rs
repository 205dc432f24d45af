//! Keys that stand in a request's body.
//!
//! They are read with the handler's own types, so escapes, repeated fields and the spellings of a
//! number come out as the handler will see them.

use std::fmt::Display;

use http::Method;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use serde::de::DeserializeOwned;

use super::awaited::{Awaited, Found, text_of};
use super::{Key, absent, invalid};
use crate::middleware::body::buffer::Content;

impl Key {
    fn from_content(read: impl Fn(&Parts, &Content) -> Found + Send + Sync + 'static) -> Self {
        Awaited::Content(Box::new(read)).into_key()
    }

    /// Whatever `read` takes from a JSON body. `None` means that the request has no key.
    ///
    /// The handler still gets the whole body. One of over 2 MiB is refused with 413, and a compressed
    /// one with 400. Outside axum and tonic, or for another limit, add a
    /// [`BufferBodyLayer`](crate::BufferBodyLayer).
    ///
    /// A body that is not JSON lacks the key. JSON that does not fit `T` is refused with 400 even if
    /// the key has a fallback, so make a field that may be absent an `Option`.
    ///
    /// The body is read before the layer decides, so put a limiter by address outside that layer.
    ///
    /// ```
    /// # use redis_layers::Key;
    /// #[derive(serde::Deserialize)]
    /// struct Login { email: String }
    ///
    /// let account = Key::json(|login: Login| Some(login.email.to_lowercase()));
    /// ```
    pub fn json<T, K>(read: impl Fn(T) -> Option<K> + Send + Sync + 'static) -> Self
    where
        T: DeserializeOwned,
        K: Display,
    {
        Self::from_content(move |_, content| {
            let Content::Body(body) = content else {
                return Err(absent("a JSON body is required"));
            };
            // What follows the value is ignored, as some handlers ignore it.
            match T::deserialize(&mut serde_json::Deserializer::from_slice(body)) {
                Ok(value) => text_of(read(value)),
                Err(error) if starts_like_json(body) => {
                    // serde's own text can quote the value, which may be a password.
                    let (line, column) = (error.line(), error.column());
                    let place = format!("line {line}, column {column}");
                    Err(invalid(format!("the JSON body is not valid at {place}")))
                }
                Err(_) => Err(absent("a JSON body is required")),
            }
        })
    }

    /// Whatever `read` takes from a URL-encoded form, on the terms of [`json`](Self::json).
    ///
    /// The form of a `GET` or `HEAD` is its query. A multipart form is refused.
    pub fn form<T, K>(read: impl Fn(T) -> Option<K> + Send + Sync + 'static) -> Self
    where
        T: DeserializeOwned,
        K: Display,
    {
        Self::from_content(move |request, content| {
            let form = match (&request.method, content) {
                // axum's `Form` would read this body, and other handlers the query.
                (&Method::HEAD, Content::Body(body)) if !body.is_empty() => {
                    return Err(invalid("a HEAD request must not have a form in its body"));
                }
                (&Method::GET | &Method::HEAD, _) => request.uri.query().unwrap_or("").as_bytes(),
                _ if has_type(request, "multipart/") => {
                    return Err(invalid("the form must be URL-encoded, not multipart"));
                }
                (_, Content::Body(body)) => body,
                _ => &[],
            };
            match serde_urlencoded::from_bytes(form) {
                Ok(value) => text_of(read(value)),
                Err(_) if form.is_empty() => Err(absent("a form is required")),
                Err(_) => Err(invalid(
                    "the form lacks a field, repeats one or has one of a wrong type",
                )),
            }
        })
    }

    /// Whatever `read` takes from the first message of a gRPC request, which it is given encoded.
    /// `None` means that the request has no key.
    ///
    /// The rest of a stream is not waited for. The limits are those of [`json`](Self::json).
    ///
    /// To count or lock by later messages, use a `RateLimiter` or a `Locker` inside the method.
    ///
    /// ```
    /// # use redis_layers::Key;
    /// use prost::Message;
    ///
    /// #[derive(Message)]
    /// struct Payment {
    ///     #[prost(uint64, tag = "1")]
    ///     order: u64,
    /// }
    ///
    /// let order = Key::grpc_message(|message| Some(Payment::decode(message).ok()?.order));
    /// ```
    pub fn grpc_message<K: Display>(
        read: impl Fn(&[u8]) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        Self::from_content(move |_, content| match content {
            Content::Message(Some(message)) => text_of(read(message)),
            _ => Err(absent("a gRPC request message is required")),
        })
    }
}

/// Another parser may accept such a body, so it must not pass for one without a key.
fn starts_like_json(body: &[u8]) -> bool {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    matches!(body.trim_ascii_start(), [b'{' | b'[', ..])
}

fn has_type(request: &Parts, start: &str) -> bool {
    request.headers.get_all(CONTENT_TYPE).iter().any(|line| {
        let line = line.as_bytes().trim_ascii_start().get(..start.len());
        line.is_some_and(|line| line.eq_ignore_ascii_case(start.as_bytes()))
    })
}
