//! tower-sessions outside the cache, which sets its cookie after the cache has seen the response.

use std::sync::Arc;

use axum::extract::Request;
use axum::middleware::map_request;
use axum::routing::get;
use axum::{Extension, Router};
use redis_layers::Key;
use tower_cookies::{Cookie, CookieManagerLayer, Cookies};
use tower_sessions::{MemoryStore, Session, SessionManagerLayer};

use super::rig::{layer, status};
use crate::support::{Backend, Site};

fn new_token() -> String {
    tower_sessions::session::Id::default().to_string()
}

async fn form(session: Session) -> String {
    let token = new_token();
    session.insert("csrf", &token).await.unwrap();
    token
}

async fn site() -> Site {
    let router = Router::new()
        .route("/form", get(form))
        .route("/plain", get("plain"))
        .route("/public", get(([("cache-control", "public")], "public")));
    let sessions = SessionManagerLayer::new(MemoryStore::default());
    Site::axum(router.layer((sessions, layer(&Backend::shared().connect().await)))).await
}

#[tokio::test]
async fn each_visitor_gets_their_own_token_and_its_cookie() {
    let site = site().await;
    let first = site.get("/form").send().await;
    let second = site.get("/form").send().await;
    assert_ne!(first.text(), second.text());
    assert_ne!(first.cookie().unwrap(), second.cookie().unwrap());
    assert_eq!(status(&second), "fwd=uri-miss; detail=session");
}

#[tokio::test]
async fn a_page_that_leaves_the_session_alone_is_stored_if_that_can_be_known() {
    let site = site().await;
    let is_seen = cfg!(feature = "tower-sessions015");
    for (path, hits) in [("/plain", is_seen), ("/public", true)] {
        site.get(path).send().await;
        assert_eq!(
            status(&site.get(path).send().await) == "hit",
            hits,
            "{path}"
        );
    }
}

/// Its type stands for that of any crate that the cache cannot look into.
#[tokio::test]
async fn beside_an_unknown_session_only_public_pages_are_stored() {
    let unknown = Extension(tower_sessions::cookie::CookieJar::new());
    let router = Router::new()
        .route("/plain", get("plain"))
        .route("/public", get(([("cache-control", "public")], "public")));
    let cache = layer(&Backend::shared().connect().await);
    let site = Site::axum(router.layer((unknown, cache))).await;
    for (path, expected) in [
        ("/plain", "fwd=uri-miss; detail=session"),
        ("/public", "hit"),
    ] {
        site.get(path).send().await;
        assert_eq!(status(&site.get(path).send().await), expected);
    }
}

async fn assert_two_visitors_differ(router: Router) {
    let site = Site::axum(router).await;
    let (first, second) = (site.get("/").send().await, site.get("/").send().await);
    assert_eq!((first.status.as_u16(), second.status.as_u16()), (200, 200));
    assert_ne!(first.text(), second.text());
}

#[tokio::test]
async fn a_cookie_that_outer_middleware_has_added_is_in_nobody_elses_page() {
    let issue = async |jar: Cookies, request: Request| {
        jar.add(Cookie::new("csrf", new_token()));
        request
    };
    let form = async |jar: Cookies| jar.get("csrf").unwrap().value().to_owned();
    let cache = layer(&Backend::shared().connect().await);
    let layers = (CookieManagerLayer::new(), map_request(issue), cache);
    assert_two_visitors_differ(Router::new().route("/", get(form)).layer(layers)).await;
}

#[tokio::test]
async fn a_token_or_a_login_of_the_applications_own_is_in_nobody_elses_page() {
    #[derive(Clone)]
    struct CsrfToken(String);
    #[derive(Clone)]
    struct GuestSession(String);
    #[derive(Clone)]
    struct Claims<T>(T);
    #[derive(Clone)]
    struct UserInfo(String);

    async fn check<T: Clone + Send + Sync + 'static>(make: fn(String) -> T, show: fn(&T) -> &str) {
        let issue = move |mut request: Request| async move {
            request.extensions_mut().insert(make(new_token()));
            request
        };
        let page = move |Extension(own): Extension<T>| async move { show(&own).to_owned() };
        let layers = (
            map_request(issue),
            layer(&Backend::shared().connect().await),
        );
        assert_two_visitors_differ(Router::new().route("/", get(page)).layer(layers)).await;
    }
    check(CsrfToken, |it| &it.0).await;
    check(|id| Arc::new(GuestSession(id)), |it| &it.0).await;
    check(Claims, |it| &it.0).await;
    check(UserInfo, |it| &it.0).await;
}

#[tokio::test]
async fn a_session_of_the_applications_own_can_be_the_users_key() {
    #[derive(Clone)]
    struct LoginSession(u8);

    let by_user = Key::extension(|session: &LoginSession| session.0);
    let cache = layer(&Backend::shared().connect().await).key_by_user(by_user);
    let router = Router::new().route("/", get("mine"));
    let site = Site::axum(router.layer((Extension(LoginSession(7)), cache))).await;
    site.get("/").send().await;
    assert_eq!(status(&site.get("/").send().await), "hit");
}
