//! Requests from other sites, which lack a `SameSite` cookie.

use std::collections::BTreeMap;

use axum::Router;
use axum::extract::Path;
use axum::routing::any;
use redis_layers::session::{SameSite, Session, SessionCookie, SessionLayer};

use super::rig::*;
use crate::support::{Backend, Reply, Site};

const REAL: &str = "__Host-session";
const SIDE: &str = "__Host-session.cross-site";
const CROSS_SITE: (&str, &str) = ("sec-fetch-site", "cross-site");

struct Browser {
    site: Site,
    jar: BTreeMap<String, String>,
}

impl Browser {
    async fn new(layer: &SessionLayer, cookie: &str) -> Self {
        let handler = async |session: Session, Path(step): Path<String>| {
            match step.as_str() {
                "paid" => {
                    session.insert("flash", 2).await?;
                    session.insert("seed", 2).await?;
                }
                "login" => session.sign_in("bob").await?,
                "rotate" => {
                    session.insert("own login", 2).await?;
                    session.rotate_id().await?;
                }
                "logout" => session.destroy().await?,
                _ => {
                    let flash: Option<u8> = session.take("flash").await?;
                    let (user, seed) = (session.user().await?, session.get::<u8>("seed").await?);
                    return Ok::<_, redis_layers::Error>(format!("{user:?} {seed:?} {flash:?}"));
                }
            }
            Ok(String::new())
        };
        let app = Router::new().route("/{step}", any(handler));
        let pair = cookie
            .split_once('=')
            .map(|(name, id)| (name.to_owned(), id.to_owned()));
        Self {
            site: Site::axum(app.layer(layer.clone())).await,
            jar: BTreeMap::from_iter(pair),
        }
    }

    async fn send(&mut self, method: &str, path: &str, (name, value): (&str, &str)) -> Reply {
        let reply = self
            .site
            .request(method, path)
            .header(name, value)
            .send()
            .await;
        assert_eq!(reply.status, 200, "{reply:?}");
        for line in reply.headers.get_all("set-cookie") {
            let pair = line.to_str().unwrap().split(';').next().unwrap();
            match pair.split_once('=').unwrap() {
                (name, "") => self.jar.remove(name),
                (name, id) => self.jar.insert(name.to_owned(), id.to_owned()),
            };
        }
        reply
    }

    fn cookies(&self) -> String {
        Vec::from_iter(self.jar.iter().map(|(name, id)| format!("{name}={id}"))).join("; ")
    }

    async fn visit(&mut self, path: &str) -> String {
        let reply = self.send("GET", path, ("cookie", &self.cookies())).await;
        reply.text().to_owned()
    }

    fn names(&self) -> Vec<&str> {
        self.jar.keys().map(String::as_str).collect()
    }
}

async fn signed_in(layer: &SessionLayer) -> Browser {
    Browser::new(layer, &sign_in(layer, &start(layer).await, "ann").await).await
}

#[tokio::test]
async fn a_post_back_keeps_the_login_and_delivers_its_message_once() {
    let (_backend, layer, _) = replicas(|layer| layer).await;
    let strict = SessionCookie::new().same_site(SameSite::Strict);
    for (layer, method, header) in [
        (layer.clone(), "POST", CROSS_SITE),
        (layer.clone(), "POST", ("origin", "https://pay.test")),
        (layer.clone(), "POST", ("origin", "null")),
        (layer.cookie(strict), "GET", CROSS_SITE),
    ] {
        let mut browser = signed_in(&layer).await;
        let reply = browser.send(method, "/paid", header).await;
        assert_eq!(reply.header("cache-control").unwrap(), "private, no-store");
        assert_eq!(browser.names(), [REAL, SIDE]);
        let both = browser.cookies();
        assert_eq!(
            browser.visit("/show").await,
            r#"Some("ann") Some(1) Some(2)"#
        );
        assert_eq!(browser.names(), [REAL]);
        assert_eq!(names(&layer, &both).await, ["seed"]);
    }
}

#[tokio::test]
async fn without_a_real_session_the_side_one_becomes_it() {
    let (_backend, layer, _) = replicas(|layer| layer).await;
    for stale in [String::new(), format!("{REAL}={}", "A".repeat(48))] {
        let mut browser = Browser::new(&layer, &stale).await;
        browser.send("POST", "/paid", CROSS_SITE).await;
        let side = format!("{SIDE}={}", browser.jar[SIDE]);
        assert_eq!(browser.visit("/show").await, "None Some(2) Some(2)");
        assert_eq!(browser.names(), [REAL]);
        // A parallel request may still have the side cookie.
        assert_eq!(
            names(&layer, &format!("{side}; {}", browser.cookies())).await,
            ["seed"]
        );
        assert_eq!(browser.visit("/show").await, "None Some(2) None");
    }

    let mut browser = Browser::new(&layer, "").await;
    browser.send("POST", "/paid", CROSS_SITE).await;
    let side = browser.cookies();
    browser.visit("/login").await;
    assert_eq!(
        browser.visit("/show").await,
        r#"Some("bob") Some(2) Some(2)"#
    );
    assert_eq!(
        (browser.names(), user(&layer, &side).await),
        (vec![REAL], None)
    );
}

#[tokio::test]
async fn a_sign_in_a_rotation_and_other_requests_set_the_real_cookie() {
    let (_backend, layer, _) = replicas(|layer| layer).await;
    let mut browser = Browser::new(&layer, "").await;
    for (method, path, header) in [
        ("POST", "/login", CROSS_SITE),
        ("POST", "/rotate", CROSS_SITE),
        ("GET", "/paid", CROSS_SITE),
        ("POST", "/paid", ("sec-fetch-site", "same-site")),
        ("POST", "/paid", ("origin", "https://Site.test")),
    ] {
        browser.jar.clear();
        browser.send(method, path, header).await;
        assert_eq!(browser.names(), [REAL], "{method} {path} {header:?}");
    }
}

#[tokio::test]
async fn a_logout_ends_both_and_one_from_another_site_neither() {
    let (_backend, layer, _) = replicas(|layer| layer).await;
    let mut browser = signed_in(&layer).await;
    browser.send("POST", "/paid", CROSS_SITE).await;
    browser.send("POST", "/logout", CROSS_SITE).await;
    assert_eq!(browser.names(), [REAL, SIDE]);
    let both = browser.cookies();
    browser.visit("/logout").await;
    assert!(browser.jar.is_empty() && names(&layer, &both).await.is_empty());
}

#[tokio::test]
async fn a_full_session_takes_the_message_when_it_has_room() {
    let redis = Backend::shared().connect().await;
    let layer = SessionLayer::new(&redis).max_session_size(12);
    let mut browser = signed_in(&layer).await;
    let real = browser.cookies();
    put(&layer, &real, "large", 1).await;
    browser.send("POST", "/paid", CROSS_SITE).await;
    assert_eq!(browser.visit("/show").await, r#"Some("ann") Some(1) None"#);
    visit(&layer, &real, async |it| it.remove("large").await)
        .await
        .0
        .unwrap();
    assert_eq!(
        browser.visit("/show").await,
        r#"Some("ann") Some(1) Some(2)"#
    );
}
