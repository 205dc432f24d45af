//! Cookies, headers and bearer tokens.

use http::Response;
use redis_layers::session::{SameSite, SessionCookie, SessionLayer};

use super::rig::*;

async fn is_known(layer: &SessionLayer, headers: &[(&str, &[u8])]) -> bool {
    let request = open_with(layer, headers).await;
    let is_known = request.session.get::<u8>("seed").await.unwrap().is_some();
    assert_eq!(request.close().await.status, 200);
    is_known
}

#[tokio::test]
async fn the_cookie_is_as_strict_as_its_settings_allow() {
    let (_backend, layer, _) = replicas(|layer| layer).await;
    let cookie = SessionCookie::new;
    for (settings, name, attributes) in [
        (cookie(), "__Host-session", "SameSite=Lax; Secure; Path=/"),
        (cookie().secure(false), "session", "SameSite=Lax; Path=/"),
        (
            cookie().domain("site.test").same_site(SameSite::Strict),
            "__Secure-session",
            "SameSite=Strict; Secure; Path=/; Domain=site.test",
        ),
        (
            cookie().name("sid").path("/a").same_site(SameSite::None),
            "sid",
            "SameSite=None; Secure; Path=/a",
        ),
        (
            cookie().same_site(SameSite::None).partitioned(true),
            "__Host-session",
            "SameSite=None; Partitioned; Secure; Path=/",
        ),
    ] {
        let layer = layer.clone().cookie(settings);
        let reply = put(&layer, "", "seed", 1).await;
        let pair = reply.cookie().unwrap();
        assert!(pair.starts_with(&format!("{name}=")));
        let expected = format!("{pair}; HttpOnly; {attributes}; Max-Age=1800");
        assert_eq!(reply.header("set-cookie").unwrap(), expected);

        let removal = log_out(&layer, &pair).await.header("set-cookie").unwrap();
        assert!(removal.starts_with(&format!("{name}=; HttpOnly; {attributes}; Max-Age=0")));
    }
}

#[tokio::test]
async fn the_cookie_is_found_beside_odd_ones() {
    let (_backend, layer, _) = replicas(|layer| layer).await;
    let pair = start(&layer).await;
    let (name, id) = pair.split_once('=').unwrap();
    let stale = format!("{name}={}", "A".repeat(48));
    for line in [
        format!("a=1;{pair};b=2"),
        format!(r#"json={{"a": "b, c}}; flag; =; ;; {pair} ;"#),
        format!("\t{name} = \"{id}\""),
        format!("{name}=; {name}=junk; {stale}; {pair}"),
        format!("{pair}; {stale}"),
    ] {
        let is_found = is_known(&layer, &[("cookie", line.as_bytes())]).await;
        assert!(is_found, "{line}");
    }
    let latin1 = [b"caf\xe9=\xff; ", pair.as_bytes()].concat();
    assert!(is_known(&layer, &[("cookie", b"a=1"), ("Cookie", &latin1)]).await);

    for line in [
        format!("x{pair}"),
        format!("\u{2000}{pair}"),
        format!("{name}2={id}"),
        format!("other=1,{pair}"),
        format!("{pair}A"),
        format!("{name}=é{}", &id[2..]),
        format!("{name}=\""),
        pair.to_lowercase(),
    ] {
        let is_found = is_known(&layer, &[("cookie", line.as_bytes())]).await;
        assert!(!is_found, "{line}");
    }
}

#[tokio::test]
async fn logout_ends_every_session_that_the_browser_sent() {
    let (_backend, layer, _) = replicas(|layer| layer).await;
    let both = format!("{}; {}", start(&layer).await, start(&layer).await);
    log_out(&layer, &both).await;
    assert!(names(&layer, &both).await.is_empty());
}

#[tokio::test]
async fn a_header_or_a_bearer_token_carries_the_id() {
    let (_backend, layer, _) = replicas(|layer| layer).await;
    let by_header = layer.clone().header("X-Session");
    for (layer, sent_in, scheme, issued_in) in [
        (by_header, "x-session", " ", "x-session"),
        (layer.bearer(), "authorization", "bEARER  ", "session-token"),
    ] {
        let request = open(&layer, "").await;
        request.session.insert("seed", 1).await.unwrap();
        let token = request.session.issued_token().await.unwrap().unwrap();
        let reply = request.close().await;
        assert_eq!(reply.header(issued_in).unwrap(), token);
        assert_eq!(reply.cookie(), None);
        assert_eq!(reply.header("vary").unwrap(), sent_in);

        let credentials = format!("{scheme}{token} ");
        let headers = [(sent_in, credentials.as_bytes())];
        assert!(is_known(&layer, &headers).await);
        let (basic, cookie) = (format!("Basic {token}"), format!("__Host-session={token}"));
        let misplaced = [(sent_in, basic.as_bytes()), ("cookie", cookie.as_bytes())];
        assert!(!is_known(&layer, &misplaced).await);

        let logout = open_with(&layer, &headers).await;
        assert_eq!(logout.session.issued_token().await.unwrap(), None);
        logout.session.destroy().await.unwrap();
        assert_eq!(logout.close().await.header(issued_in).unwrap(), "");
        assert!(!is_known(&layer, &headers).await);
    }
}

#[tokio::test]
async fn a_response_that_used_the_session_is_private() {
    let (_backend, layer, _) = replicas(|layer| layer).await;
    let created = put(&layer, "", "seed", 1).await;
    assert_eq!(
        created.header("cache-control").unwrap(),
        "private, no-store"
    );

    let request = open(&layer, "").await;
    request.session.user().await.unwrap();
    let response = Response::builder()
        .header("cache-control", "PUBLIC,max-age=5")
        .header("cache-control", r#"S-Maxage=9, private="a, b", no-cache"#)
        .header("cdn-cache-control", "max-age=60")
        .header("vary", "Accept");
    let reply = request.close_with(response).await;
    let cache_control = reply.header("cache-control").unwrap();
    assert_eq!(cache_control, "private, max-age=5, no-cache");
    assert_eq!(reply.header("cdn-cache-control"), None);
    assert_eq!(reply.header("vary").unwrap(), "Accept, cookie");
}
