//! Which requests share a response.

use axum::Router;
use redis_layers::Key;
use redis_layers::cache::LocalTier;

use super::rig::{Origin, Replica, Rig, layer, status};
use crate::support::{Backend, Site};

/// Each request gets a response of its own, and gets it again from the other replica.
async fn assert_apart(rig: &Rig, requests: &[&str]) {
    let before = rig.origin.calls();
    for replica in [&rig.a, &rig.b, &rig.a] {
        for (index, request) in requests.iter().enumerate() {
            let expected = format!("call {}", before + index + 1);
            assert_eq!(replica.text(request).await, expected, "{request}");
        }
    }
}

#[tokio::test]
async fn variants_stay_apart() {
    const VARIED: &str = "> cache-control: public | > vary: X-Kind | > vary: accept-language";
    let local = Rig::with(|layer| layer.local_tier(LocalTier::new(1 << 20))).await;
    for rig in [Rig::new().await, local] {
        let requests = [
            "",
            "x-kind: a, b",
            "x-kind: a",
            "x-kind: a | accept-language: de",
        ]
        .map(|lines| format!("/ | {VARIED} | {lines}"));
        assert_apart(&rig, &requests.each_ref().map(String::as_str)).await;
        assert_eq!(
            rig.b.text("/ | x-kind: a | x-kind: b | x-other: 1").await,
            "call 2"
        );
        assert_eq!(
            status(&rig.b.ask("/ | x-kind: c").await),
            "fwd=vary-miss; stored; detail=\"x-kind\""
        );
    }
}

#[tokio::test]
async fn vary_star_never_hits() {
    let rig = Rig::new().await;
    for call in 1..=3 {
        assert_eq!(
            rig.a.text("/ | > vary: accept, *").await,
            format!("call {call}")
        );
    }
}

#[tokio::test]
async fn hosts_and_urls_stay_apart() {
    let rig = Rig::new().await;
    let requests = [
        "/ | host: one.test",
        "/ | host: two.test",
        "/ | host: one.test:8080",
        "/ | host: one.test | host: two.test",
        "http://one.test/ | host: three.test",
        "/zip/7",
        "/zip/007",
        "/zip/7?a=1",
        "/zip/7%3Fa=1",
        "/zip/7?a=2",
    ];
    assert_apart(&rig, &requests).await;
    assert_eq!(rig.a.text("/ | host: ONE.test").await, "call 1");
    assert_eq!(
        rig.a.text("http://one.test/ | host: one.test").await,
        "call 1"
    );
}

#[tokio::test]
async fn the_port_and_chosen_parameters_can_be_ignored() {
    let rig = Rig::with(|layer| {
        layer
            .ignore_port(true)
            .ignore_query_params(["utm_*", "ref"])
    })
    .await;
    assert_apart(
        &rig,
        &[
            "/?a=1 | host: [::1]",
            "/?a=1 | host: [::2]",
            "/",
            "/?referrer=1",
        ],
    )
    .await;
    assert_eq!(
        rig.b.text("/?utm_x=1&a=1&ref | host: [::1]:81").await,
        "call 1"
    );
    assert_eq!(rig.b.text("/?ref=1 | host: site.test:82").await, "call 3");
    rig.a.cache.invalidate_url("/?ref=2").await.unwrap();
    assert!(!rig.b.hits("/").await);
}

#[tokio::test]
async fn a_custom_key_adds_to_the_usual_one() {
    let rig = Rig::with(|layer| layer.key(Key::header("x-tenant"))).await;
    let requests = [
        "/ | x-tenant: a",
        "/ | x-tenant: b",
        "/other | x-tenant: a",
        "/ | x-tenant: a | host: other.test",
    ];
    assert_apart(&rig, &requests).await;
    assert!(!rig.a.hits("/ | x-tenant: a | cookie: id=1").await);
    assert_eq!(rig.a.ask("/").await.status, 400);
}

#[tokio::test]
async fn nested_routers_keep_their_prefixes() {
    let (origin, cache) = (Origin::default(), layer(&Backend::shared().connect().await));
    let nested = || origin.router().layer(cache.clone());
    let router = Router::new()
        .nest_service("/a", nested())
        .nest_service("/b", nested());
    let replica = Replica {
        site: Site::axum(router).await,
        cache: cache.handle(),
    };
    assert_eq!(replica.text("/a/x").await, "call 1");
    assert_eq!(replica.text("/b/x").await, "call 2");
    replica.cache.invalidate_url("/a/x").await.unwrap();
    assert_eq!(
        (replica.hits("/a/x").await, replica.hits("/b/x").await),
        (false, true)
    );
}

#[tokio::test]
async fn some_requests_neither_read_nor_fill() {
    let rig = Rig::new().await;
    rig.a.ask("/").await;
    let long = format!("/?{}", "a".repeat(9000));
    let requests = [
        "OPTIONS /",
        "/ | if-match: *",
        "/ | accept: Text/Event-Stream; q=1",
        "/ | connection: upgrade | upgrade: websocket",
        &long,
    ];
    for request in requests {
        assert_eq!(status(&rig.a.ask(request).await), "fwd=bypass", "{request}");
    }
    let with_content = rig.a.site.get("/").body("q=1").send().await;
    assert_eq!(status(&with_content), "fwd=bypass");
    assert_eq!(status(&rig.a.ask("/ | x-skip: 1").await), "");
    assert_eq!(rig.origin.calls(), 8);
    assert_eq!(rig.b.text("/").await, "call 1");
}
