//! Logins, sessions and cookie jars that other middleware keeps in a request's extensions.
//!
//! Session layers add `Set-Cookie` after the cache has seen the response. A page that holds a new
//! session's token would then be stored without the cookie, and given to the next visitor.

use http::Extensions;
use http::request::Parts;

use crate::middleware::host::has_extension;

/// How the names of types that hold a login usually end.
const LOGIN_TYPES: [&str; 11] = [
    "Account",
    "AccountId",
    "ApiKey",
    "Caller",
    "Claims",
    "Identity",
    "Principal",
    "User",
    "UserContext",
    "UserId",
    "UserInfo",
];

/// The same for a token that must match a header which is yet to be set.
const TOKEN_TYPES: [&str; 5] = ["CookieJar", "Cookies", "Csrf", "CsrfToken", "Nonce"];

/// And for a session, which may also be how the application names its login.
const SESSION_TYPES: [&str; 2] = ["Session", "SessionId"];

/// Crates whose `Session` is a connection or a model, and belongs to no visitor.
const CLIENT_CRATES: [&str; 5] = ["cassandra_cpp", "cdrs_tokio", "ort", "scylla", "zenoh"];

/// The types in a name such as `Arc<User<Admin>>`. Of several parameters, only the last is one.
fn types_in(name: &str) -> impl Iterator<Item = &str> {
    name.split(['<', '>'])
        .filter_map(|parameters| parameters.rsplit(' ').next())
}

/// Whether outer middleware seems to have found out who is asking. It may have done so by a client
/// certificate, or by a header that it has removed.
pub(crate) fn has_login(request: &Extensions) -> bool {
    let is_login = |path: &str| LOGIN_TYPES.iter().any(|end| path.ends_with(end));
    has_extension(request, |name| {
        match memchr::memchr(b'<', name.as_bytes()) {
            Some(_) => types_in(name).any(is_login),
            None => is_login(name),
        }
    })
}

/// What a request carries of sessions and jars, as it goes to the handler.
pub(crate) struct ForeignSession {
    /// There is one that the cache cannot look into.
    is_opaque: bool,
    #[cfg(feature = "tower-sessions015")]
    session: Option<tower_sessions_core::Session>,
    /// With the cookies that it had before the handler ran.
    #[cfg(feature = "tower-sessions015")]
    jar: Option<(tower_cookies::Cookies, Vec<String>)>,
}

impl ForeignSession {
    #[cfg(not(feature = "tower-sessions015"))]
    pub(crate) fn of(request: &Parts, is_keyed_by_user: bool) -> Self {
        Self {
            is_opaque: has_foreign(&request.extensions, is_keyed_by_user, |_| false),
        }
    }

    #[cfg(feature = "tower-sessions015")]
    pub(crate) fn of(request: &Parts, is_keyed_by_user: bool) -> Self {
        let session = request
            .extensions
            .get::<tower_sessions_core::Session>()
            .cloned();
        let jar = request.extensions.get::<tower_cookies::Cookies>();
        let is_known = |name: &str| match name {
            "tower_sessions_core" | "axum_login" => session.is_some(),
            "tower_cookies" => jar.is_some_and(|jar| is_as_sent(jar, &request.headers)),
            _ => false,
        };
        Self {
            is_opaque: has_foreign(&request.extensions, is_keyed_by_user, is_known),
            jar: jar.map(|jar| (jar.clone(), contents(jar))),
            session,
        }
    }

    /// Whether a cookie may yet be set on the response. Of one that `is_public`, that is only
    /// believed if it can be seen.
    pub(crate) fn may_set_cookie(&self, is_public: bool) -> bool {
        #[cfg(feature = "tower-sessions015")]
        if self.session.as_ref().is_some_and(|it| it.is_modified())
            || (self.jar.as_ref()).is_some_and(|(jar, before)| contents(jar) != *before)
        {
            return true;
        }
        self.is_opaque && !is_public
    }
}

/// `is_known` is asked about the name of a crate.
fn has_foreign(
    request: &Extensions,
    is_keyed_by_user: bool,
    is_known: impl Fn(&str) -> bool,
) -> bool {
    let is_foreign = |path: &str| {
        let origin = path.split("::").next().unwrap_or_default();
        let ends_in = |ends: &[&str]| ends.iter().any(|end| path.ends_with(end));
        let is_session = ["cookie", "csrf", "session"]
            .iter()
            .any(|it| origin.contains(it))
            || ends_in(&TOKEN_TYPES)
            || (ends_in(&SESSION_TYPES) && !is_keyed_by_user && !CLIENT_CRATES.contains(&origin));
        is_session && origin != env!("CARGO_CRATE_NAME") && !is_known(origin)
    };
    has_extension(request, |name| types_in(name).any(is_foreign))
}

/// False if outer middleware has added a cookie, which the handler could put in its page.
#[cfg(feature = "tower-sessions015")]
fn is_as_sent(jar: &tower_cookies::Cookies, request: &http::HeaderMap) -> bool {
    jar.list().iter().all(|cookie| {
        let mut sent = crate::middleware::cookie_values(request, cookie.name());
        sent.any(|value| percent_encoding::percent_decode(value).eq(cookie.value_trimmed().bytes()))
    })
}

#[cfg(feature = "tower-sessions015")]
fn contents(jar: &tower_cookies::Cookies) -> Vec<String> {
    let mut cookies = Vec::from_iter(jar.list().iter().map(ToString::to_string));
    cookies.sort();
    cookies
}
