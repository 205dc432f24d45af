//! Nobody gets what was meant for someone else.

use redis_layers::Key;

use super::rig::Rig;

#[tokio::test]
async fn a_cookie_or_a_private_response_is_never_stored() {
    let by_user = Rig::with(|layer| layer.key_by_user(Key::global())).await;
    for rig in [Rig::new().await, by_user] {
        let cases = [
            "> set-cookie: id=1 | > cache-control: public, max-age=600",
            "> cache-control: max-age=600 | > cache-control: PRIVATE",
            "> cache-control: private=\"x-user\"",
        ];
        for (index, lines) in cases.into_iter().enumerate() {
            let own = rig.a.ask(&format!("/{index} | {lines}")).await;
            let other = rig.b.ask(&format!("/{index}")).await;
            assert_ne!(other.text(), own.text(), "{lines}");
            assert_eq!(other.cookie(), None);
        }
    }
}

#[tokio::test]
async fn a_cookie_on_a_304_reaches_only_its_client() {
    let rig = Rig::new().await;
    rig.a
        .ask("/ | > etag: \"1\" | > cache-control: max-age=0")
        .await;
    let renewal = "/ | x-status: 304 | > set-cookie: id=1 | > cache-control: max-age=600";
    let own = rig.a.ask(renewal).await;
    assert_eq!((own.text(), own.cookie()), ("call 1", Some("id=1".into())));
    let other = rig.b.ask("/").await;
    assert_eq!((other.text(), other.cookie()), ("call 3", None));
}

#[tokio::test]
async fn credentials_neither_fill_nor_read_the_shared_entry() {
    for credentials in ["authorization: Bearer a", "cookie: id=a"] {
        let rig = Rig::new().await;
        let signed_in = format!("/ | {credentials} | > cache-control: max-age=600");
        assert_eq!(rig.a.text(&signed_in).await, "call 1");
        assert_eq!(rig.a.text("/").await, "call 2");
        assert_eq!(rig.b.text(&signed_in).await, "call 3");
        assert_eq!(rig.b.text("/").await, "call 2");
    }
}

#[tokio::test]
async fn a_public_response_is_shared_with_credentials() {
    let rig = Rig::new().await;
    rig.a
        .ask("/ | cookie: id=a | > cache-control: public")
        .await;
    for request in ["/", "/ | cookie: id=b", "/ | authorization: Bearer c"] {
        assert_eq!(rig.b.text(request).await, "call 1");
    }
}

#[tokio::test]
async fn an_anonymous_401_is_never_served_to_a_signed_in_user() {
    let rig = Rig::new().await;
    rig.a
        .ask("/ | x-status: 401 | > cache-control: public, max-age=600")
        .await;
    assert!(rig.b.hits("/").await);
    for request in ["/ | authorization: Bearer a", "/ | cookie: id=a"] {
        assert_eq!(rig.b.ask(request).await.status, 200);
    }
}

#[tokio::test]
async fn a_route_keyed_by_user_keeps_each_users_own() {
    let rig = Rig::with(|layer| layer.key_by_user(Key::header("authorization"))).await;
    for replica in [&rig.a, &rig.b] {
        assert_eq!(
            replica.text("/ | authorization: Bearer secret-a").await,
            "call 1"
        );
        assert_eq!(
            replica.text("/ | authorization: Bearer secret-b").await,
            "call 2"
        );
    }
    assert_eq!(rig.a.text("/ | cookie: id=a").await, "call 3");
    assert_eq!(rig.a.text("/ | cookie: id=b").await, "call 4");
    assert!(!rig.backend.keys().concat().contains("secret"));
    rig.a.cache.invalidate_url("/").await.unwrap();
    assert_eq!(
        rig.b.text("/ | authorization: Bearer secret-b").await,
        "call 5"
    );
}

#[cfg(feature = "session")]
mod sessions {
    use axum::Router;
    use axum::routing::{get, post};
    use http::HeaderMap;
    use redis_layers::session::{Session, SessionLayer};

    use super::super::rig::{layer, status};
    use crate::support::{Backend, Site};

    /// Its handlers wrongly call everything public.
    fn router() -> Router {
        const PUBLIC: [(&str, &str); 1] = [("cache-control", "public, max-age=600")];
        let sign_in = async |session: Session, user: String| session.sign_in(user).await;
        let me =
            async |session: Session| (PUBLIC, session.user().await.unwrap().unwrap_or_default());
        let visit =
            async |session: Session| (PUBLIC, session.increment("n", 1).await.unwrap().to_string());
        let echo = async |request: HeaderMap| request["x-echo"].as_bytes().to_vec();
        Router::new()
            .route("/sign-in", post(sign_in))
            .route("/me", get(me))
            .route("/visit", get(visit))
            .route("/plain", get(async || (PUBLIC, "plain")))
            .route("/echo", get(echo))
    }

    async fn sign_in(site: &Site, user: &'static str) -> String {
        site.post("/sign-in")
            .body(user)
            .send()
            .await
            .cookie()
            .unwrap()
    }

    #[tokio::test]
    async fn what_used_the_session_is_private_however_the_layers_are_stacked() {
        for is_cache_outside in [true, false] {
            let redis = Backend::shared().connect().await;
            let (cache, session) = (layer(&redis), SessionLayer::new(&redis));
            let site = Site::axum(match is_cache_outside {
                true => router().layer((cache, session)),
                false => router().layer((session, cache)),
            })
            .await;
            let (ann, bob) = (sign_in(&site, "ann").await, sign_in(&site, "bob").await);
            assert_eq!(site.get("/me").send().await.text(), "");
            for (cookie, user) in [(&ann, "ann"), (&bob, "bob")] {
                assert_eq!(
                    site.get("/me").header("cookie", cookie).send().await.text(),
                    user
                );
            }
            assert_eq!(site.get("/me").send().await.text(), "");

            let (first, second) = (
                site.get("/visit").send().await,
                site.get("/visit").send().await,
            );
            assert_ne!(first.cookie().unwrap(), second.cookie().unwrap());

            site.get("/plain").header("cookie", &ann).send().await;
            let shared = site.get("/plain").header("cookie", &bob).send().await;
            assert_eq!((status(&shared), shared.cookie()), ("hit".into(), None));
        }
    }

    #[tokio::test]
    async fn the_sessions_user_can_key_the_cache() {
        let redis = Backend::shared().connect().await;
        let cache = layer(&redis).ignore_headers(["x-echo"]);
        let cache = cache.key_by_user(Session::user_key());
        let session = SessionLayer::new(&redis).preload();
        let site = Site::axum(router().layer((session, cache.clone()))).await;
        let (ann, bob) = (sign_in(&site, "ann").await, sign_in(&site, "bob").await);
        for (cookie, sent, expected) in [(&ann, "1", "1"), (&bob, "2", "2"), (&ann, "3", "1")] {
            let request = site
                .get("/echo")
                .header("cookie", cookie)
                .header("x-echo", sent);
            assert_eq!(request.send().await.text(), expected);
        }
        let without_sessions = Site::axum(router().layer(cache)).await;
        assert_eq!(without_sessions.get("/plain").send().await.status, 500);
    }
}
