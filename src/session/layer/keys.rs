//! Keys that other layers take from the session.

use crate::middleware::Key;
use crate::session::Session;
use crate::session::visit::shared::{Caller, Visit};

impl Session {
    /// The [public ID](Self::public_id) as a key for other layers, which a
    /// [preloading](crate::session::SessionLayer::preload) `SessionLayer` must be outside of.
    ///
    /// A request without a live session lacks the key; see [`Key::or`].
    pub fn key() -> Key {
        Key::from_layer("a session is required", |request| {
            key_from(request, |_, caller| Ok(caller.public_id.as_deref()))
        })
    }

    /// The signed-in [user](Self::user) as a key for other layers, which a
    /// [preloading](crate::session::SessionLayer::preload) `SessionLayer` must be outside of.
    ///
    /// An anonymous request lacks the key; see [`Key::or`].
    pub fn user_key() -> Key {
        Key::from_layer("a signed-in user is required", |request| {
            key_from(request, |_, caller| Ok(caller.user.as_deref()))
        })
    }

    /// A field, such as the tenant, as a key for other layers, which a
    /// [preloading](crate::session::SessionLayer::preload) `SessionLayer` must be outside of.
    ///
    /// The key is the field's JSON, without the quotes around a string. A request whose session
    /// has no such field, or `null` in it, lacks the key; see [`Key::or`].
    pub fn field_key(name: impl Into<String>) -> Key {
        let name = name.into();
        Key::from_layer("the session lacks a required field", move |request| {
            key_from(request, |visit, _| {
                let fields = visit.preloaded_fields();
                let fields = fields
                    .ok_or("`Session::field_key` found the session in use by another task")?;
                let json = fields.get(&name).filter(|json| *json != "null");
                Ok(json.map(|json| unquoted(json).unwrap_or(json)))
            })
        })
    }
}

/// Tells a cache that asks for the key that it comes from the session.
fn key_from<'a>(
    request: &'a http::request::Parts,
    read: impl FnOnce(&'a Visit, &'a Caller) -> Result<Option<&'a str>, &'static str>,
) -> Result<Option<&'a str>, &'static str> {
    let visit = request
        .extensions
        .get::<Session>()
        .map(|session| &*session.0);
    let (visit, caller) = visit.zip(visit.and_then(|visit| visit.preloaded.get())).ok_or(
        "`Session::key`, `user_key` and `field_key` need a `SessionLayer` with `preload()` outside the layer that uses them",
    )?;
    Ok(read(visit, caller)?.inspect(|_| visit.privacy.note_key()))
}

fn unquoted(json: &str) -> Option<&str> {
    json.strip_prefix('"')?.strip_suffix('"')
}
