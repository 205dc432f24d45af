//! tower-sessions outside the cache, which sets its cookie after the cache has seen the response.

use axum::Router;
use axum::routing::get;
use tower_sessions::{MemoryStore, Session, SessionManagerLayer};

use super::rig::{layer, status};
use crate::support::{Backend, Site};

async fn form(session: Session) -> String {
    let token = tower_sessions::session::Id::default().to_string();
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
    let unknown = axum::Extension(tower_sessions::cookie::CookieJar::new());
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
