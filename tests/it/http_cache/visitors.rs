//! Which headers tell visitors apart, with no option set.

use std::sync::Arc;

use axum::extract::Request;
use axum::middleware::map_request;
use axum::routing::get;
use axum::{Extension, Router};
use redis_layers::cache::LocalTier;
use redis_layers::{CacheLayer, Key};

use super::rig::{Replica, Rig, TTL, status, texts};
use crate::support::{Backend, Site};

const CLIENTS: [&str; 6] = [
    // Chrome, following a link.
    "connection: keep-alive | sec-ch-ua: \"Chromium\";v=\"140\", \"Not=A?Brand\";v=\"24\" \
     | sec-ch-ua-mobile: ?0 | sec-ch-ua-platform: \"Windows\" | upgrade-insecure-requests: 1 \
     | user-agent: Mozilla/5.0 (Windows NT 10.0; Win64; x64) Chrome/140.0.0.0 Safari/537.36 \
     | accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,*/*;q=0.8 \
     | sec-fetch-site: cross-site | sec-fetch-mode: navigate | sec-fetch-user: ?1 \
     | sec-fetch-dest: document | sec-fetch-storage-access: active | referer: https://search.test/ \
     | accept-encoding: gzip, deflate, br, zstd | accept-language: en-US,en;q=0.9 | priority: u=0, i",
    // Chrome on a phone, prefetching.
    "sec-ch-ua-mobile: ?1 | sec-ch-ua-platform: \"Android\" | sec-purpose: prefetch \
     | purpose: prefetch | sec-speculation-tags: null | save-data: on \
     | user-agent: Mozilla/5.0 (Linux; Android 10; K) Chrome/140.0.0.0 Mobile Safari/537.36",
    // Firefox, reloading.
    "user-agent: Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0 \
     | accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8 \
     | accept-language: de,en-US;q=0.7,en;q=0.3 | accept-encoding: gzip, deflate, br, zstd \
     | dnt: 1 | sec-gpc: 1 | alt-used: site.test | upgrade-insecure-requests: 1 \
     | sec-fetch-dest: document | sec-fetch-mode: navigate | sec-fetch-site: none \
     | priority: u=0, i | pragma: no-cache | cache-control: no-cache | te: trailers",
    // Safari.
    "accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8 \
     | sec-fetch-site: none | sec-fetch-mode: navigate | sec-fetch-dest: document \
     | user-agent: Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) Version/26.0 Safari/605.1.15 \
     | accept-language: fr-FR,fr;q=0.9 | priority: u=0, i | accept-encoding: gzip, deflate, br",
    // curl, and curl with `--http2`.
    "user-agent: curl/8.14.1 | accept: */*",
    "user-agent: curl/8.14.1 | accept: */* | connection: Upgrade, HTTP2-Settings | upgrade: h2c \
     | http2-settings: AAMAAABkAAQAAQAAAAIAAAAA",
];

/// `#` stands for what differs between visitors.
const PROXIES: [&str; 8] = [
    "",
    // nginx with its usual `proxy_params`, and as a Kubernetes ingress.
    "x-real-ip: 203.0.113.# | x-forwarded-for: 203.0.113.# | x-forwarded-proto: https",
    "x-request-id: f3a# | x-real-ip: 203.0.113.# | x-forwarded-for: 203.0.113.# \
     | x-forwarded-host: site.test | x-forwarded-port: 443 | x-forwarded-proto: https \
     | x-forwarded-scheme: https | x-scheme: https | x-original-forwarded-for: 10.0.0.#",
    // Envoy, with tracing.
    "x-forwarded-for: 203.0.113.# | x-forwarded-proto: https | x-request-id: 5e1# \
     | x-envoy-external-address: 203.0.113.# | x-envoy-expected-rq-timeout-ms: 1500# \
     | x-envoy-attempt-count: # | x-b3-traceid: 80f# | x-b3-spanid: e45# | x-b3-sampled: 1 \
     | traceparent: 00-0af#-b7a#-01 | tracestate: a=#",
    // AWS's Application Load Balancer.
    "x-forwarded-for: 203.0.113.# | x-forwarded-proto: https | x-forwarded-port: 443 \
     | x-amzn-trace-id: Root=1-67891233-abcdef01234567891234567#",
    // CloudFront.
    "x-amz-cf-id: k2Q# | via: 2.0 a#.cloudfront.net (CloudFront) | cloudfront-is-mobile-viewer: true \
     | cloudfront-viewer-address: 203.0.113.#:4650 | cloudfront-viewer-country: D# \
     | cloudfront-viewer-ja4-fingerprint: t13d# | cloudfront-forwarded-proto: https",
    // Cloudflare.
    "cf-ray: 8f1#-FRA | cf-connecting-ip: 203.0.113.# | cf-ipcountry: D# | cdn-loop: cloudflare; loops=1 \
     | cf-visitor: {\"scheme\":\"https\"} | x-forwarded-for: 203.0.113.# | x-forwarded-proto: https",
    // RFC 7239.
    "forwarded: for=203.0.113.#;proto=https;host=site.test | via: 1.1 edge#",
];

#[tokio::test]
async fn browsers_share_a_page_behind_each_proxy() {
    let rig = Rig::new().await;
    for (page, proxy) in PROXIES.iter().enumerate() {
        for (visitor, client) in CLIENTS.iter().enumerate() {
            let proxy = proxy.replace('#', &visitor.to_string());
            let request = format!("/{page} | {client} | {proxy}");
            let expected = ["fwd=uri-miss; stored", "hit"][usize::from(visitor > 0)];
            assert_eq!(status(&rig.a.ask(&request).await), expected, "{request}");
        }
    }
}

#[tokio::test]
async fn a_login_in_any_header_gets_its_own_page() {
    let local = Rig::with(|layer| layer.local_tier(LocalTier::new(1 << 20))).await;
    for rig in [Rig::new().await, local] {
        let logins = [
            "x-api-key: alice-secret",
            "x-api-key: bob-secret",
            "",
            "x-api-key: alice-secret | x-api-key: bob-secret",
            "shibboleth: alice-secret",
            "x-forwarded-user: alice",
            "cf-access-jwt-assertion: alice",
            "grpc-metadata-user: alice",
            "cloudfront-viewer-cert-subject: CN=alice",
            "x-amzn-mtls-clientcert-subject: CN=alice",
        ];
        for replica in [&rig.a, &rig.b, &rig.a] {
            for (index, login) in logins.iter().enumerate() {
                let page = replica.text(&format!("/me | {login}")).await;
                assert_eq!(page, format!("call {}", index + 1), "{login}");
            }
        }
        rig.b.cache.invalidate_url("/me").await.unwrap();
        assert!(!rig.b.hits("/me | x-api-key: bob-secret").await);
    }
}

#[tokio::test]
async fn callers_who_miss_together_share_only_with_their_like() {
    let rig = Rig::new().await;
    let alice = rig.crowd(3, "/me | x-hold: 1 | x-api-key: alice").await;
    let bob = rig.crowd(3, "/me | x-hold: 1 | x-api-key: bob").await;
    rig.origin.release();
    let (alice, bob) = (texts(alice).await, texts(bob).await);
    assert_eq!((alice.len(), bob.len(), rig.origin.calls()), (1, 1, 2));
    assert_ne!(alice, bob);
}

#[tokio::test]
async fn only_public_or_s_maxage_shares_between_logins() {
    let rig = Rig::new().await;
    for header in ["authorization", "x-api-key"] {
        for (page, (directives, is_shared)) in [
            ("max-age=60, must-revalidate", false),
            ("max-age=60, proxy-revalidate", false),
            ("public", true),
            ("s-maxage=60", true),
        ]
        .into_iter()
        .enumerate()
        {
            let page = format!("/{header}/{page} | > cache-control: {directives}");
            let alice = rig.a.text(&format!("{page} | {header}: alice")).await;
            for other in [format!("{page} | {header}: bob"), page] {
                assert_eq!(rig.b.text(&other).await == alice, is_shared, "{other}");
            }
        }
    }
}

#[tokio::test]
async fn a_miss_names_the_headers_that_caused_it_and_they_can_be_ignored() {
    let rig = Rig::new().await;
    rig.a.ask("/ | x-edge-id: 1 | x-app: a").await;
    let miss = rig.a.ask("/ | x-edge-id: 2 | x-app: a | dnt: 1").await;
    let expected = "fwd=vary-miss; stored; detail=\"x-app, x-edge-id\"";
    assert_eq!(status(&miss), expected);
    assert!(rig.b.hits("/ | x-app: a | x-edge-id: 1").await);

    let rig = Rig::with(|layer| layer.ignore_headers(["X-Edge-*", "x-app"])).await;
    rig.a.ask("/ | x-edge-id: 1 | x-app: a").await;
    assert!(rig.b.hits("/ | x-edge-id: 2").await);
    assert!(!rig.b.hits("/ | x-apple: a").await);
}

#[tokio::test]
async fn ignoring_every_header_leaves_credentials_hosts_and_vary() {
    let rig = Rig::with(|layer| layer.ignore_headers(["*"])).await;
    rig.a.ask("/ | x-any: 1 | > vary: x-kind").await;
    assert!(rig.b.hits("/ | x-any: 2").await);
    for other in ["authorization", "cookie", "x-forwarded-host", "x-kind"] {
        assert!(!rig.b.hits(&format!("/ | {other}: a")).await, "{other}");
    }
}

#[tokio::test]
async fn a_login_that_outer_middleware_has_taken_out_of_the_headers_still_counts() {
    #[derive(Clone)]
    struct User(String);

    let authenticate = async |mut request: Request| {
        if let Some(key) = request.headers_mut().remove("x-api-key") {
            let user = User(key.to_str().unwrap().to_owned());
            request.extensions_mut().insert(Arc::new(user));
        }
        request
    };
    let me = async |user: Option<Extension<Arc<User>>>| {
        user.map_or("nobody".to_owned(), |user| user.0.0.clone())
    };
    let cache = CacheLayer::new(&Backend::shared().connect().await, "pages", TTL);
    let by_user = (cache.clone()).key_by_user(Key::extension(|user: &Arc<User>| user.0.clone()));
    for (layer, hits) in [(cache, false), (by_user, true)] {
        let router = Router::new().route("/me", get(me));
        let replica = Replica {
            cache: layer.handle(),
            site: Site::axum(router.layer((map_request(authenticate), layer))).await,
        };
        // A header that all of them send says nothing of who they are.
        for shared in ["", "origin: https://app.test"].repeat(2) {
            for user in ["alice", "bob"] {
                let request = format!("/me | {shared} | x-api-key: {user}");
                assert_eq!(replica.text(&request).await, user);
            }
            assert_eq!(replica.text(&format!("/me | {shared}")).await, "nobody");
        }
        assert_eq!(replica.hits("/me | x-api-key: bob").await, hits);
    }
}

#[tokio::test]
async fn a_page_for_the_browser_alone_is_not_revalidated_for_another_user() {
    let rig = Rig::new().await;
    let page = "/me | > cache-control: max-age=60, s-maxage=0 | > etag: \"v1\"";
    rig.a.ask(&format!("{page} | cookie: user=alice")).await;
    let bob = rig.a.text(&format!("{page} | cookie: user=bob")).await;
    assert_eq!(
        (&*bob, rig.origin.last_saw("if-none-match")),
        ("call 2", None)
    );
}
