//! Logins, sessions and cookie jars that other middleware keeps in a request's extensions.
//!
//! Session layers add `Set-Cookie` after the cache has seen the response. A page that holds a new
//! session's token would then be stored without the cookie, and given to the next visitor.

use http::Extensions;

use crate::middleware::host::has_extension;

/// How the names of types that hold a login usually end.
const LOGIN_TYPES: [&str; 9] = [
    "Account",
    "AccountId",
    "ApiKey",
    "Caller",
    "Claims",
    "Identity",
    "Principal",
    "User",
    "UserId",
];

/// Whether outer middleware seems to have found out who is asking. It may have done so by a client
/// certificate, or by a header that it has removed.
pub(crate) fn has_login(request: &Extensions) -> bool {
    has_extension(request, |path| {
        let path = path.trim_end_matches('>');
        LOGIN_TYPES.iter().any(|name| path.ends_with(name))
    })
}

/// What a request carries of sessions and jars, as it goes to the handler.
pub(crate) struct ForeignSession {
    /// There is one that the cache cannot look into.
    is_opaque: bool,
    #[cfg(feature = "tower-sessions015")]
    session: Option<tower_sessions_core::Session>,
    /// With the cookies that the request came with.
    #[cfg(feature = "tower-sessions015")]
    jar: Option<(tower_cookies::Cookies, Vec<String>)>,
}

impl ForeignSession {
    #[cfg(not(feature = "tower-sessions015"))]
    pub(crate) fn of(request: &Extensions) -> Self {
        Self {
            is_opaque: has_foreign(request, |_| false),
        }
    }

    #[cfg(feature = "tower-sessions015")]
    pub(crate) fn of(request: &Extensions) -> Self {
        let session = request.get::<tower_sessions_core::Session>().cloned();
        let jar = request.get::<tower_cookies::Cookies>();
        let is_known = |name: &str| match name {
            "tower_sessions_core" => session.is_some(),
            "tower_cookies" => jar.is_some(),
            _ => false,
        };
        Self {
            is_opaque: has_foreign(request, is_known),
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

fn has_foreign(request: &Extensions, is_known: impl Fn(&str) -> bool) -> bool {
    has_extension(request, |path| {
        let name = path.split("::").next().unwrap_or_default();
        ["cookie", "csrf", "session"]
            .iter()
            .any(|it| name.contains(it))
            && !is_known(name)
    })
}

#[cfg(feature = "tower-sessions015")]
fn contents(jar: &tower_cookies::Cookies) -> Vec<String> {
    let mut cookies = Vec::from_iter(jar.list().iter().map(ToString::to_string));
    cookies.sort();
    cookies
}
